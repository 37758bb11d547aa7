"""Shifts, and the operators on signed bits that ONNX spells with unsigned ones."""

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, elementwise, tosa
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import Operand, Pattern, constant, like
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value

FUSE, SELECT = Lowerings(), Lowerings()


@SELECT.add("BitShift")
def shift(node: Node, x: Value, bits: Value, *, direction: str) -> Value:
    return _shifted(f"LOGICAL_{direction}_SHIFT", x, bits)


def _shifted(name: str, x: Value, bits: Value) -> Value:
    """A shift by the type's width or more gives 0 in ONNX, and is unpredictable in TOSA."""
    op, width = x.builder.op, 8 * x.dtype.itemsize
    if range_of(bits) in Range(0, width - 1):
        return elementwise(name, x, bits.astype(x.dtype))
    y = elementwise(name, x, op.BitwiseAnd(bits.astype(x.dtype), width - 1))
    return op.Where(op.BitwiseAnd(bits.astype(np.int32), -width) == 0, y, 0)


@SELECT.add("LeadingZeros")
def count_leading_zeros(node: Node) -> Value:
    return tosa("CLZ", *node.operands, dtype=np.int32)


def _cast(x: Operand) -> Pattern:
    """`x`, in whichever types a runtime needed it."""
    return like.Cast(like.Cast(x)) | like.Cast(x) | x


def _right(x: Operand, bits: Operand) -> Pattern:
    return like.BitShift(_cast(x), _cast(bits), direction="RIGHT")


_FLIPPED = like.BitwiseXor(like.Cast("x"), constant("sign"))
_LIFT = constant("lift") | _cast(_right(constant("high"), "again"))


@FUSE.add(like.Sub(_cast(_right(_FLIPPED, "bits")), _LIFT), shared=True)
def arithmetic_right_shift(
    node: Node,
    x: Value,
    sign: Value,
    bits: Value,
    lift: Value | None = None,
    high: Value | None = None,
    again: Value | None = None,
) -> Value | None:
    """`((x ^ sign) >> bits) - (sign >> bits)`."""
    top = 1 << (8 * x.dtype.itemsize - 1)
    if x.dtype.kind != "i" or sign.dtype != f"u{x.dtype.itemsize}" or sign.constant != top:
        return None
    if lift is not None:
        fits = bits.constant is not None and bool(np.all(lift.constant == top >> bits.constant))
    else:
        fits = high is not None and high.constant == top and again is bits
    if not fits or node.output.dtype.itemsize < x.dtype.itemsize:
        return None
    y = _shifted("ARITHMETIC_RIGHT_SHIFT", x, bits)
    assume(y, Range.hull([range_of(x) >> range_of(bits), 0]))
    return y.astype(node.output.dtype)
