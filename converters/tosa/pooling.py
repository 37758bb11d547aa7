"""AVG_POOL2D and MAX_POOL2D."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from onnx_ferry.converters.common import nhwc
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.nans import ignores_nan, skipping_nan
from onnx_ferry.converters.tosa.operands import as_declared, widened, zero_point
from onnx_ferry.converters.tosa.windows import check_accumulator, window_padding
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool, has_short_sums
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool
from onnx_ferry.ops.windows import flat_pads

RULES = RuleTable()

Sizes = Sequence[int]
_LARGEST = float(np.finfo(np.float32).max)
_MOST_WEIGHTS = 2**14


@RULES.add("MAX_POOL2D")
def max_pool2d(
    context: Context, x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes, nan_mode: str
) -> Value:
    op, padding = context.op, _padding(x, kernel, stride, pad)
    if x.dtype not in FLOATS:
        return context.builder.apply(IntegerMaxPool(**_window(x, kernel, stride, padding)), [x])[0]
    pool = partial(nhwc.max_pool, kernel=kernel, strides=stride, padding=padding)

    def exact_pool(x: Value) -> Value:
        # onnxruntime may skip a NaN, and gives the least finite number for a window of -inf.
        # This divisor is NaN in the first case, 0 in the second and otherwise 1.
        marks = op.HardSigmoid(x, alpha=0.5, beta=_LARGEST)
        return pool(x) / op.Ceil(_window_means(marks, kernel, stride, padding))

    if ignores_nan(nan_mode, x):
        y = skipping_nan(widened(x), -np.inf, exact_pool)
    else:
        y = exact_pool(widened(x))
    return as_declared(context, y)


@RULES.add("AVG_POOL2D")
def avg_pool2d(
    context: Context,
    x: Value,
    input_zp: Value,
    output_zp: Value,
    *,
    kernel: Sizes,
    stride: Sizes,
    pad: Sizes,
    acc_type: str,
) -> Value:
    check_accumulator(context, acc_type, for_int16="INT32")
    padding = _padding(x, kernel, stride, pad)
    before = zero_point(context, input_zp, 1, "input_zp")
    after = zero_point(context, output_zp, 2, "output_zp")
    if x.dtype in FLOATS:
        y = nhwc.average_pool(widened(x), kernel, strides=stride, padding=padding)
        return as_declared(context, y)
    operator = IntegerAveragePool(
        **_window(x, kernel, stride, padding), reciprocal=int(not has_short_sums(kernel, x.dtype))
    )
    return context.builder.apply(operator, [x, before, after])[0]


def _window(
    x: Value, kernel: Sizes, stride: Sizes, padding: Sequence[tuple[int, int]]
) -> dict[str, Any]:
    """An integer pool's attributes. One over the whole image needs none."""
    pads = flat_pads(padding)
    if x.shape[1:-1] == tuple(kernel) and not any(pads):
        return {}
    return {"kernel_shape": tuple(kernel), "strides": tuple(stride), "pads": pads}


def _padding(x: Value, kernel: Sizes, stride: Sizes, pad: Sizes) -> list[tuple[int, int]]:
    padding = window_padding(x, kernel, stride, [1, 1], pad)
    if any(max(amounts) >= size for amounts, size in zip(padding, kernel, strict=True)):
        raise FerryError(f"pad {list(pad)} must be less than the kernel {list(kernel)}")
    return padding


def _window_means(
    x: Value, kernel: Sizes, stride: Sizes, padding: Sequence[tuple[int, int]]
) -> Value:
    """At most each window's mean. onnxruntime convolves several times as fast as it averages."""
    channels, area = x.shape[-1], math.prod(kernel)
    if not isinstance(channels, int) or channels * area > _MOST_WEIGHTS:
        return nhwc.average_pool(x, kernel, strides=stride, padding=padding)
    weights = x.builder.constant(np.full((channels, *kernel, 1), 0.5 / area, np.float32))
    return nhwc.convolution(x, weights, strides=stride, padding=padding)
