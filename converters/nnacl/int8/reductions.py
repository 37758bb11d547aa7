"""Reductions and Softmax."""

import math
from dataclasses import replace

import numpy as np

from onnx_ferry.converters.common import gemmlowp, integer_softmax, reductions
from onnx_ferry.converters.common.integer_arithmetic import centred
from onnx_ferry.converters.common.lookups import looked_up
from onnx_ferry.converters.common.operands import distinct_axes
from onnx_ferry.converters.common.quantization import requantize, rescale
from onnx_ferry.converters.nnacl.int8.movers import in_fixed_point
from onnx_ferry.converters.nnacl.int8.operands import INT8, require, scales_of
from onnx_ferry.converters.nnacl.reductions import reduced_axes
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array, normalize_axis
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

RULES = RuleTable()


@RULES.add("ReduceFusion")
def reduce(
    context: Context,
    x: Value,
    given: Value | None = None,
    *,
    reduce_mode: reductions.Reduction,
    keep_dims: bool,
    reduce_to_end: bool,
) -> Value:
    source, target = scales_of(context, x)
    axes = reduced_axes(x, given)
    require(reduce_mode in ("Max", "Mean", "Min", "Sum") and axes and not reduce_to_end)
    if reduce_mode == "Min":
        least = reductions.reduce(x, "Min", axes, keep_dims)
        return looked_up(in_fixed_point, least, source, target)
    if reduce_mode == "Max":
        y = centred(reductions.reduce(x, "Max", axes, keep_dims), source.zero)
    elif reduce_mode == "Sum":
        y = reductions.reduce(centred(x, source.zero), "Sum", axes, keep_dims)
    elif x.ndim == 4 and sorted(axes) == [1, 2]:
        return _mean_of_image(x, keep_dims, source, target)
    else:
        y = centred(x, source.zero)
        for axis in axes:  # The kernel rounds after each.
            total = reductions.reduce(y, "Sum", [axis], keep_dims=True)
            y = rescale(total, *fixed_point(1 / _size(y, axis)), double_round=1)
        y = y if keep_dims else context.op.Squeeze(y, distinct_axes(axes, x.ndim))
    return requantize(y, source.step / target.step, target)


@RULES.add("Softmax")
def softmax(context: Context, x: Value, *, axes: list[int]) -> Value:
    """The result counts in 256ths from -128, whatever the file says of it."""
    source, _ = scales_of(context, x)
    multiplier, shift = fixed_point(float(source.scale) * 2**26)
    require(len(axes) == 1)

    def exponential(below: Array) -> Array:
        """From a scale of 1/8 on, a long way below the largest wraps around."""
        raised = (below << max(31 - int(shift), 0)).astype(np.int32).astype(np.int64)
        return gemmlowp.exp_of_negative(gemmlowp.product(raised, multiplier), 5)

    axis, swap = normalize_axis(axes[0], x.ndim), list(range(x.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    y = integer_softmax.softmax(context.op.Transpose(x, perm=swap), exponential, INT8)
    return context.op.Transpose(y, perm=swap)


def _mean_of_image(x: Value, keep_dims: bool, source: Quantization, target: Quantization) -> Value:
    """The kernel scales the raw sum, and makes up for both zero points with one whole number."""
    total = reductions.reduce(x.astype(np.int32), "Sum", [1, 2], keep_dims)
    factor = source.step / (target.step * _size(x, 1) * _size(x, 2))
    offset = np.clip(target.zero - source.zero * source.step / target.step, -(2**30), 2**30)
    return requantize(total, factor, replace(target, zero_points=np.array([math.trunc(offset)])))


def _size(x: Value, axis: int) -> int:
    size = x.shape[normalize_axis(axis, x.ndim)]
    require(isinstance(size, int) and size)
    return int(size or 0)
