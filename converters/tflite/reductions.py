"""Rules that reduce, rank or accumulate along axes."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common import gemmlowp, reductions
from onnx_ferry.converters.common.integer_arithmetic import centred
from onnx_ferry.converters.common.operands import (
    distinct_axes,
    entries,
    integer,
    integers,
    size_of,
    sizes_of,
)
from onnx_ferry.converters.common.quantization import requantize, rescale, short_multiplier
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tflite.operands import as_output
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

RULES = RuleTable()

_EXTREMES: Final[dict[str, reductions.Reduction]] = {
    "REDUCE_ALL": "All",
    "REDUCE_ANY": "Any",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
}


@RULES.add(*_EXTREMES)
def extreme(context: Context, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    nan = "ignore" if x.dtype in FLOATS else None
    return reductions.reduce(x, _EXTREMES[context.node.op], _axes(x, axes), keep_dims, nan=nan)


@RULES.add("MEAN", "SUM")
def mean_or_sum(context: Context, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    builder, op, mean, over = context.builder, context.op, context.node.op == "MEAN", _axes(x, axes)
    if x.dtype in FLOATS:
        return reductions.reduce(x, "Mean" if mean else "Sum", over, keep_dims)
    count = builder.vector(math.prod(size_of(x, axis) for axis in over))
    if not context.is_quantized():
        total = reductions.reduce(x.astype(np.int64), "Sum", over, keep_dims)
        return (total / op.Max(count, 1).reshape([]) if mean else total).astype(x.dtype)
    source, target = context.input_quantization(), context.output_quantization()
    total = reductions.reduce(x.astype(np.int32), "Sum", over, keep_dims)
    if source.zero:
        total = total + (count * -source.zero).astype(np.int32).reshape([])
    if not mean:
        return as_output(context, total, source.step)
    multiplier, shift = map(int, fixed_point(source.step / target.step))
    count = op.Max(count, 1)
    extra = op.Min(gemmlowp.bit_length(count.astype(np.int32)) - 1, 62 - shift)
    raised = op.Gather(multiplier << np.arange(32), extra)
    return rescale(
        total,
        raised / count,
        extra + shift,
        target.dtype,
        output_zero_point=target.zero,
        double_round=1,
    )


@RULES.add("REDUCE_PROD")
def product(context: Context, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    """Quantized factors are multiplied in order, and each product is scaled and rounded."""
    op, over = context.op, _axes(x, axes)
    if not context.is_quantized():
        wraps = "wrap" if x.dtype == np.int32 else None
        return reductions.reduce(x, "Prod", over, keep_dims, overflow=wraps)
    source, target = context.input_quantization(), context.output_quantization()
    count = math.prod(size_of(x, axis) for axis in over)
    if not isinstance(count, int) or not count:
        raise FerryError(f"the reduced axes of {x.type} must have fixed sizes above 0")
    kept = [axis for axis in range(x.ndim) if axis not in over]
    factors = op.Transpose(centred(x, source.zero), perm=[*over, *kept]).reshape([count, -1])
    factor = source.step / target.step ** (1 / count)
    step = short_multiplier(*fixed_point(factor))

    def multiply(index: Value, total: Value) -> Value:
        following = op.Gather(factors, index + 1)
        return rescale(total.astype(np.int64) * following.astype(np.int64), *step)

    (total,) = loop(context.builder, multiply, [op.Gather(factors, 0)], count - 1)
    sizes = sizes_of(x)
    shape = [sizes[axis] if axis in kept else 1 for axis in (range(x.ndim) if keep_dims else kept)]
    return requantize(total, factor, target, rounding="short").reshape(shape)


@RULES.add("ARG_MAX", "ARG_MIN")
def arg_extreme(context: Context, x: Value, axis: Value) -> Value:
    y = reductions.arg_extreme(
        x.astype(np.uint8) if x.dtype == bool else x,
        "Max" if context.node.op == "ARG_MAX" else "Min",
        integer(axis, "axis"),
        nan="first" if x.dtype in FLOATS else None,
    )
    return y.astype(context.output_dtype())


@RULES.add("TOPK_V2")
def top_k(context: Context, x: Value, k: Value) -> Sequence[Value]:
    values, positions = reductions.top_k(x, entries(k, "k", 1)[0])
    return values, positions.astype(context.output_dtype(1))


@RULES.add("BUCKETIZE")
def bucketize(context: Context, x: Value, *, boundaries: Sequence[float]) -> Value:
    real = x if x.dtype == np.float64 else x.astype(np.float32)
    below = context.op.Unsqueeze(real, [-1]) < np.array([*boundaries, np.nan], real.dtype)
    return len(boundaries) - reductions.reduce(below.astype(np.int32), "Sum", [-1])


def _axes(x: Value, axes: Value) -> list[int]:
    """A scalar takes any axis."""
    return distinct_axes(integers(axes, "axes"), x.ndim) if x.ndim else []
