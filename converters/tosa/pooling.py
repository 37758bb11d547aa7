"""AVG_POOL2D and MAX_POOL2D."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from onnx_ferry.converters.common import nhwc, shaping
from onnx_ferry.converters.common.operands import size_of, sizes_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa import fixed_point
from onnx_ferry.converters.tosa.nans import ignores_nan, skipping_nan
from onnx_ferry.converters.tosa.operands import as_declared, centred, widened, zero_point
from onnx_ferry.converters.tosa.windows import check_accumulator, window_padding
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

Sizes = Sequence[int]
_LARGEST = float(np.finfo(np.float32).max)
_MOST_WEIGHTS = 2**14


@RULES.add("MAX_POOL2D")
def max_pool2d(
    context: Context, x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes, nan_mode: str
) -> Value:
    op, padding = context.op, _padding(x, kernel, stride, pad)
    pool = partial(nhwc.max_pool, kernel=kernel, strides=stride, padding=padding)

    def exact_pool(x: Value) -> Value:
        # onnxruntime may skip a NaN, and gives the least finite number for a window of -inf.
        # This divisor is NaN in the first case, 0 in the second and otherwise 1.
        marks = op.HardSigmoid(x, alpha=0.5, beta=_LARGEST)
        return pool(x) / op.Ceil(_window_means(marks, kernel, stride, padding))

    if x.dtype not in FLOATS:
        y = pool(x.astype(np.float32))  # Exact, and onnxruntime's only vectorized pooling.
    elif ignores_nan(nan_mode, x):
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
    add_up = partial(_window_sums, kernel=kernel, stride=stride, padding=padding)
    sums = add_up(centred(x, before, np.int32))
    if not any(pad):
        count = context.builder.vector(math.prod(kernel))
        return fixed_point.scale(sums, *_reciprocal(count), x.dtype, output_zero=after)
    # Padding isn't counted, so each pixel has a divisor of its own.
    image = context.builder.vector(1, size_of(x, 1), size_of(x, 2), 1)
    counts = add_up(context.op.ConstantOfShape(image, value=np.ones(1, np.int64))).reshape([-1])
    batch, height, width, channels = sizes = sizes_of(sums)
    pixels = sums.reshape([batch, height * width, channels])
    y = fixed_point.scale(pixels, *_reciprocal(counts), x.dtype, output_zero=after, axis=1)
    return y.reshape(sizes)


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


def _window_sums(
    x: Value, kernel: Sizes, stride: Sizes, padding: Sequence[tuple[int, int]]
) -> Value:
    """onnxruntime pools no integers, but a window's sum is the difference of two running sums."""
    op = x.builder.op
    for axis, size, step, (before, after) in zip((1, 2), kernel, stride, padding, strict=True):
        if x.shape[axis] == size - before - after:
            x = op.ReduceSum(x, [axis])
            continue
        amounts = [0] * 8
        amounts[2 * axis : 2 * axis + 2] = before + 1, after
        running = op.CumSum(shaping.pad(x, amounts), axis)
        ends = op.Slice(running, [size], [np.iinfo(np.int64).max], [axis], [step])
        x = ends - op.Slice(running, [0], [-size], [axis], [step])
    return x


def _reciprocal(counts: Value) -> tuple[Value, Value]:
    """The multipliers and shifts with which TOSA divides by the int64 vector `counts`."""
    op, powers = counts.builder.op, 2 ** np.arange(32)
    bits = op.ReduceSum((op.Unsqueeze(counts, [1]) > powers).astype(np.int64), [1], keepdims=0)
    return op.Gather(powers, bits) * (2**30 + 1) / counts, bits + 30
