"""Changes of element type, and computing in a type that TOSA's operator takes."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.converters.tosa.writer.arithmetic import truncated
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, is_int48, known, tosa
from onnx_ferry.converters.tosa.writer.rescaling import to_int32
from onnx_ferry.converters.tosa.writer.unsigned import OFFSETS, signed
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.types.tensor_type import FLOATS, DType
from onnx_ferry.graphs.value import Value

ARRANGE, FUSE, SELECT = Lowerings(), Lowerings(), Lowerings()

_NEED_32_BITS: Final = """
    Abs Add CumSum Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg ReduceProd
    ReduceSum Sub
""".split()
_SEVERAL_STEPS: Final = (
    "Div Mod Pow ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean Round Sqrt".split()
)
"""In 16-bit floats, their steps would round and overflow too much."""
_BLIND_TO_SIGN: Final = {"Add", "Equal", "Mul", "Sub"}
_LARGEST_FRACTIONAL: Final = 2**23


@SELECT.add(*{*_NEED_32_BITS, *_SEVERAL_STEPS})
def widen(node: Node) -> Sequence[Value] | None:
    narrow = node.operands[0].dtype
    if narrow in FLOATS:
        if narrow.itemsize > 2 or node.op_type not in _SEVERAL_STEPS:
            return None
        wide: DType = np.dtype(np.float32)
    elif narrow.itemsize < 4 or (narrow == np.uint32 and node.op_type not in _BLIND_TO_SIGN):
        wide = np.dtype(np.int32 if narrow.itemsize < 4 else np.int64)
    else:
        return None
    (y,) = node.again(*(x.astype(wide) if x.dtype == narrow else x for x in node.operands))
    return [y.astype(node.output.dtype)]


@SELECT.add("Cast", "CastLike")
def cast(node: Node) -> Value:
    x, dtype = node.operands[0], node.output.dtype
    if x.dtype == dtype:
        return x
    if is_int48(x):
        return to_int32(x).astype(dtype)
    if x.dtype in OFFSETS and (dtype.kind not in "iu" or dtype.itemsize > x.dtype.itemsize):
        bits = tosa("CAST", x, dtype=np.int32)
        return node.op.BitwiseAnd(bits, np.iinfo(x.dtype).max).astype(dtype)
    if x.dtype == np.uint32 and dtype in FLOATS:
        halves = node.op.BitShift(x, 16, direction="RIGHT"), node.op.BitwiseAnd(x, 2**16 - 1)
        high, low = (half.astype(np.int32).astype(np.float32) for half in halves)
        return (high * 2**16 + low).astype(dtype)
    if x.dtype in FLOATS and dtype.kind == "b":
        return x != 0
    if x.dtype in FLOATS and dtype.kind in "iu":  # TOSA's CAST rounds, and saturates.
        if dtype == np.uint32:
            x = x.astype(np.float32)
            x = node.op.Where(x < 2**31, x, x - 2**32)
        whole = np.int32 if dtype.itemsize <= 4 else np.int64
        return tosa("CAST", truncated(x), dtype=whole).astype(dtype)
    if x.dtype.kind == "b" and dtype in FLOATS:
        return x.astype(np.int8).astype(dtype)
    if x.dtype in FLOATS and x.dtype.itemsize == dtype.itemsize:
        return x.astype(np.float32).astype(dtype)
    return tosa("CAST", x, dtype=dtype)


@SELECT.add("Round")
def round_to_even(node: Node) -> Value:
    (x,) = node.operands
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
def quantize(node: Node) -> Value:
    op, (x, *parameters), dtype = node.op, node.operands, node.output.dtype
    if dtype.kind not in "iu":
        raise FerryError(f"TOSA has no {dtype}")
    scale, *zero = (_spread(node, item, x) for item in parameters)
    steps = op.Round(x.astype(np.float32) * op.Reciprocal(scale.astype(np.float32)))
    if dtype.itemsize > 1 or any(z.constant is None or z.type.size != 1 for z in zero):
        limits = np.iinfo(dtype)
        moved = steps + zero[0].astype(np.float32) if zero else steps
        return op.Clip(moved, limits.min, limits.max).astype(dtype)
    whole = op.Clip(steps, -(2**15), 2**15 - 1).astype(np.int16)
    offset = zero[0].constant.item() if zero and zero[0].constant is not None else 0
    return rescale(whole, 1, 0, dtype, output_zero_point=offset)


@ARRANGE.add("DequantizeLinear")
def dequantize(node: Node) -> Value:
    x, *parameters = node.operands
    scale, *zero = (_spread(node, item, x) for item in parameters)
    if zero:
        x, zero = signed(x), [signed(zero[0])]
    y = x.astype(np.float32)
    if zero and (zero[0].constant is None or zero[0].constant.any()):
        y -= zero[0].astype(np.float32)
    return (y * scale.astype(np.float32)).astype(node.output.dtype)


@ARRANGE.add("DynamicQuantizeLinear")
def quantize_dynamically(node: Node) -> Sequence[Value]:
    op, (x,) = node.op, node.operands
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0), op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Where(high > low, (high - low) / 255, 1)
    zero = op.Round(-low / scale).astype(np.uint8)
    return op.QuantizeLinear(x, scale, zero), scale, zero


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    """A scale or zero point, in a shape that broadcasts against `x`."""
    if parameter.type.size == 1:
        return parameter.reshape([])
    axis = node.attributes["axis"] % x.ndim
    if block := node.attributes["block_size"]:
        return node.op.Gather(parameter, np.arange(x.static_shape[axis]) // block, axis=axis)
    return parameter.reshape([-1, *[1] * (x.ndim - 1 - axis)])
