"""Rules that change the element type or the scale."""

from functools import reduce

import numpy as np

from onnx_ferry.converters.common import quantization
from onnx_ferry.converters.common.creation import full_like
from onnx_ferry.converters.common.elementwise import has_minus_sign
from onnx_ferry.converters.common.quantization import nearest_int32, round_away
from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tflite.hybrid import real_blocks
from onnx_ferry.converters.tflite.operands import as_output
from onnx_ferry.converters.tflite.tensors import Tensor, block_scales
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, DType
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

RULES.add("DENSIFY")(lambda x: x)  # The reader has done it.


@RULES.add("CAST")
def cast(context: Context, x: Value, imaginary: Value | None = None) -> list[Value]:
    """A complex result has two parts."""
    dtype = context.output_dtype()
    if STRING in (dtype, x.dtype):
        raise FerryError("can't cast strings")
    if len(context.node.outputs) == 1:
        truncates = x.dtype in FLOATS and dtype.kind in "iu"
        return [_saturated(context, _truncated(x, dtype) if truncates else x).astype(dtype)]
    return [x.astype(dtype), (full_like(x, 0) if imaginary is None else imaginary).astype(dtype)]


@RULES.add("QUANTIZE")
def quantize(context: Context, x: Value, *, standard: bool = False) -> Value:
    target = context.output_quantization()
    if standard:
        return _saturated(context, _standard("QuantizeLinear", x, target))
    if x.dtype in FLOATS:
        return _saturated(context, quantization.quantize(x.astype(np.float32), target))
    source = context.input_quantization()
    return as_output(context, x, source.step, zero=source.zero)


@RULES.add("DEQUANTIZE")
def dequantize(context: Context, x: Value, *, standard: bool = False) -> Value:
    if x.dtype in FLOATS:
        return x.astype(np.float32)
    if (blocks := block_scales(context.declared_input())) is not None:
        return real_blocks(x, blocks)
    if standard and x.dtype != np.int64:
        return _standard("DequantizeLinear", x, context.input_quantization())
    return quantization.dequantize(x, context.input_quantization())


def _saturated(context: Context, x: Value) -> Value:
    """Within the result's type, if that is packed. No other operator computes such numbers."""
    result = context.declared_output()
    limits = result.packed_limits if isinstance(result, Tensor) else None
    return x if limits is None else context.op.Clip(x, *limits)


def _truncated(x: Value, dtype: DType) -> Value:
    """It saturates, and a NaN gives the largest integer."""
    op, limits = x.builder.op, np.iinfo(dtype)
    x = x if x.dtype == np.float64 else x.astype(np.float32)
    integers = op.Max(x, float(limits.min)).astype(dtype)
    return op.Where(x < float(limits.max + 1), integers, np.array(limits.max, dtype))


def _standard(op_type: str, x: Value, given: Quantization) -> Value:
    if given.scales.size > 1 and x.ndim == 1:  # Older files give a bias the axis of its weights.
        given = Quantization(given.dtype, given.scales, given.zero_points)
    return quantization.standard_node(op_type, x, given)


@RULES.add("FAKE_QUANT")
def fake_quantize(
    context: Context, x: Value, *, low: float, high: float, bits: int, narrow: bool
) -> Value:
    """Rounds to a grid that is nudged to hold 0."""
    if narrow or not (2 <= bits <= 16 and low < high):
        raise FerryError("needs 2 to 16 bits, min below max, and no narrow_range")
    steps = np.float32(2**bits - 1)
    scale = (np.float32(high) - low) / steps
    zero = round_away(np.clip(-low / scale, 0, steps))
    least, most = -zero * scale, (steps - zero) * scale
    levels = nearest_int32((context.op.Clip(x, least, most) - least) * (1 / scale))
    return levels.astype(np.float32) * scale + least


@RULES.add("BITCAST")
def bitcast(context: Context, x: Value) -> Value:
    """A wider type takes up the last axis, and a narrower one adds it."""
    op, dtype = context.op, context.output_dtype()
    if x.dtype == dtype:
        return x
    if not all(item.kind in "iu" or item == np.float32 for item in (x.dtype, dtype)):
        raise FerryError(f"converts only between integers and float32, not {x.dtype} and {dtype}")
    old, new = x.dtype.itemsize, dtype.itemsize
    bits = (
        (_bits_of(x) if x.dtype == np.float32 else x).astype(np.dtype(f"u{old}")).astype(np.uint64)
    )
    places = np.arange(0, 8 * max(old, new), 8 * min(old, new), dtype=np.uint64)
    if old > new:
        bits = op.BitShift(expand_dims(bits, -1), places, direction="RIGHT")
    elif old < new:
        if not x.ndim or x.shape[-1] != places.size:
            raise FerryError(f"the last axis of {x.type} must have the size {places.size}")
        raised = op.BitShift(bits, places, direction="LEFT").astype(np.int64)
        bits = reduce(op.Add, (op.Gather(raised, i, axis=-1) for i in range(places.size)))
    bits = bits.astype(np.dtype(f"u{new}"))
    return _float_of(bits.astype(np.int64)) if dtype == np.float32 else bits.astype(dtype)


_UNITS = 2.0 ** (np.maximum(np.arange(256), 1) - 150)
"""What the last bit of a float32 is worth, by its exponent's bits."""


def _bits_of(x: Value) -> Value:
    """Every NaN becomes the usual one."""
    op = x.builder.op
    size = op.Min(op.Abs(x).astype(np.float64), 2.0**128)
    size = op.Where(op.IsNaN(x), 1.5 * 2.0**128, size)
    exponent = op.ReduceSum((expand_dims(size, -1) >= _UNITS[2:] * 2**23).astype(np.int64), [-1])
    exponent = op.Squeeze(exponent, [-1])
    steps = (size / op.Gather(_UNITS, exponent + 1)).astype(np.int64)
    return has_minus_sign(x).astype(np.int64) * 2**31 + exponent * 2**23 + steps


def _float_of(bits: Value) -> Value:
    op = bits.builder.op
    rest = op.Mod(bits, 2**31)
    exponent = op.Max(rest / 2**23, 1)
    size = (rest - (exponent - 1) * 2**23).astype(np.float64) * op.Gather(_UNITS, exponent)
    size = op.Where(rest > 255 * 2**23, np.nan, size).astype(np.float32)
    return size * (1 - bits / 2**31 * 2).astype(np.float32)
