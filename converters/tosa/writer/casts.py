"""Changes of element type, and computing in a type that TOSA's operator takes."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.converters.tosa.writer.instructions import (
    INT32,
    Lowerings,
    is_int48,
    low_bits,
    made_by,
    tosa,
)
from onnx_ferry.converters.tosa.writer.rescaling import to_int32
from onnx_ferry.converters.tosa.writer.unsigned import OFFSETS, signed, widened
from onnx_ferry.graphs.decompositions.formulas import truncated
from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.targets import types_by_operator, widen
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

ARRANGE, FUSE, SELECT = Lowerings(), Lowerings(), Lowerings()

_TYPES: Final = types_by_operator({
    "bf2 f2 f4 i4 i8": "Abs Greater GreaterOrEqual Max Min Neg",
    "bf2 f2 f4 i4 i8 u4": "Add Equal Mul Sub",
    # In 16-bit floats their steps would round too much.
    "f4 i4 i8": "Div Mod Pow ReduceProd ReduceSum Round Sqrt",
})  # fmt: skip
_LARGEST_FRACTIONAL: Final = 2**23


@SELECT.add(*_TYPES)
def in_a_wider_type(node: Node) -> Sequence[Value] | None:
    return widen(node, _TYPES[node.ir.op_type])


@SELECT.add("Cast")
def cast(node: Node, x: Value) -> Value:
    dtype = node.output.dtype
    if x.dtype == dtype:
        return x
    for source in made_by(x, "CAST") if x.dtype.kind == "i" else ():
        if source.dtype == dtype == np.int32 and range_of(source).fits(x.dtype):
            return source  # There and back, with nothing lost.
    if is_int48(x):
        return to_int32(x).astype(dtype)
    if x.dtype in OFFSETS and (dtype.kind not in "iu" or dtype.itemsize > x.dtype.itemsize):
        return widened(x).astype(dtype)
    if x.dtype == np.uint32 and dtype in FLOATS:
        halves = node.op.BitShift(x, 16, direction="RIGHT"), node.op.BitwiseAnd(x, 2**16 - 1)
        high, low = (half.astype(np.int32).astype(np.float32) for half in halves)
        return (high * 2**16 + low).astype(dtype)
    if x.dtype in FLOATS and dtype.kind == "b":
        return x != 0
    if x.dtype in FLOATS and dtype.kind in "iu":  # TOSA's CAST rounds, and saturates.
        whole = truncated(node.op, x)
        if range_of(node.output) not in INT32:
            whole = _low_word(whole.astype(np.float32))
        return low_bits(tosa("CAST", whole, dtype=np.int32), dtype)
    if x.dtype.kind == "b" and dtype in FLOATS:
        return x.astype(np.int8).astype(dtype)
    if x.dtype in FLOATS and x.dtype.itemsize == dtype.itemsize:
        return x.astype(np.float32).astype(dtype)
    return tosa("CAST", x, dtype=dtype)


def _low_word(whole: Value) -> Value:
    """The int32 with the same low bits. No step rounds."""
    op = whole.builder.op
    rest = whole - truncated(op, whole * 2**-32) * 2**32
    return op.Where(rest >= 2**31, rest - 2**32, op.Where(rest < -(2**31), rest + 2**32, rest))


@ARRANGE.add("Resize")
def interpolate_in_float32(node: Node, *, mode: str) -> Sequence[Value] | None:
    return None if mode == "nearest" else widen(node, [np.dtype(np.float32)])


@SELECT.add("Round")
def round_to_even(node: Node, x: Value) -> Value:
    rounded = tosa("CAST", x, dtype=np.int32).astype(x.dtype)
    return node.op.Where(node.op.Abs(x) < _LARGEST_FRACTIONAL, rounded, x)


_ROUNDED = like.Round("x")


@FUSE.add(like.Cast(like.Clip(_ROUNDED | like.Cast(_ROUNDED), constant("low"), constant("high"))))
def saturating_cast(node: Node, x: Value, low: Value, high: Value) -> Value | None:
    dtype = node.output.dtype
    if dtype.kind != "i" or dtype.itemsize > 4 or low.dtype.itemsize < x.dtype.itemsize:
        return None
    bounds, limits = [known(end, "a bound").item() for end in (low, high)], np.iinfo(dtype)
    return tosa("CAST", x, dtype=dtype) if bounds == [limits.min, limits.max] else None


@ARRANGE.add("QuantizeLinear")
def quantize_to_bytes(node: Node, x: Value, scale: Value, *zeros: Value) -> Value | None:
    """RESCALE adds the zero point and clamps, as an NPU expects."""
    op, dtype, zero = node.op, node.output.dtype, zeros[0].constant if zeros else np.zeros(1, int)
    if dtype not in (np.int8, np.uint8) or scale.type.size != 1 or zero is None or zero.size != 1:
        return None
    steps = op.Round(x.astype(np.float32) / scale.astype(np.float32).reshape([]))
    whole = op.Clip(steps, -(2**15), 2**15 - 1).astype(np.int16)
    return rescale(whole, 1, 0, dtype, output_zero_point=zero.item())


@ARRANGE.add(like.DequantizeLinear("x", "scale", "zero"))
def dequantize_signed(node: Node, x: Value, scale: Value, zero: Value) -> Sequence[Value] | None:
    return node.again(signed(x), scale, signed(zero)) if x.dtype in OFFSETS else None
