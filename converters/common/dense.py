"""Matrix products and normalization over a last axis of channels."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import nhwc
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.common.shaping import as_rows, shaped_like
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The product over the last two axes. The axes before them broadcast."""
    return a.builder.op.MatMul(swapped(a) if transpose_a else a, swapped(b) if transpose_b else b)


def batch_norm(
    x: Value,
    scale: Value | None,
    offset: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
) -> Value:
    """(x - mean) * scale / sqrt(variance + epsilon) + offset, each broadcast from the last axis."""
    factor = (1 if scale is None else scale) / x.builder.op.Sqrt(variance + epsilon)
    # Folding the mean into the offset would cancel digits where the mean dwarfs the deviation.
    y = (x - mean) * factor
    return y if offset is None else y + offset


def unit_length(x: Value, axes: Sequence[int] | None, least_square: float) -> Value:
    op = x.builder.op
    return x / op.Sqrt(op.Max(reduce(x, "SumSquare", axes, keep_dims=True), least_square))


def local_response_norm(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    """ONNX's LRN keeps a running sum, which loses small squares behind large ones."""
    if x.ndim != 4 or not 0 <= radius < 2**16:
        raise FerryError(f"needs rank 4 and a radius from 0 up, got {x.type} and {radius}")
    op, window = x.builder.op, x.builder.constant(np.ones((1, 2 * radius + 1, 1), x.dtype))
    sums = nhwc.convolution(op.Unsqueeze(as_rows(x * x), [2]), window, padding="same")
    return x * op.Pow(shaped_like(x, sums) * alpha + bias, np.array(-beta, x.dtype))


def swapped(x: Value) -> Value:
    if x.ndim < 2:
        raise FerryError(f"can't transpose {x.type} as a matrix")
    return x.builder.op.Transpose(x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
