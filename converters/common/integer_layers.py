"""Our integer layers, with the arguments that `nhwc` takes for the float ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.converters.common.nhwc import channels_first, channels_last, group_count
from onnx_ferry.converters.common.nhwc_window import Padding, Window
from onnx_ferry.converters.common.operands import Int
from onnx_ferry.graphs.building.idioms import pad_image
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool


def matmul(a: Value, b: Value, zeros: Sequence[Int] = (0, 0)) -> Value:
    """The raw sums. `zeros` holds the two zero points, here and below."""
    return _sums(IntegerMatMul(), a, b, zeros)


def convolution(
    x: Value,
    weights: Value,
    zeros: Sequence[Int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int | None = None,
) -> Value:
    """The raw sums, for `weights` of [O, *kernel, C / groups]."""
    window = Window.of(x, weights.static_shape[1:-1], strides, dilations)
    operator = IntegerConv(
        dilations=tuple(window.dilations.tolist()),
        groups=group_count(x, weights, groups),
        **_placement(window, x, padding),
    )
    return _sums(operator, x, weights, zeros)


def transposed_convolution(
    x: Value,
    weights: Value,
    zeros: Sequence[Int],
    *,
    strides: Sequence[int] | None = None,
    padding: Padding = "valid",
    size: Sequence[Int] | None = None,
) -> Value:
    """The raw sums, for `weights` of [O, *kernel, C]."""
    window = Window.of(x, weights.static_shape[1:-1], strides, None)
    before, after = window.transposed_padding(channels_first(x), padding, size)
    pads = x.builder.vector(before, after).constant
    operator = IntegerConvTranspose(
        strides=tuple(window.strides.tolist()), pads=None if pads is None else tuple(pads.tolist())
    )
    sums = _sums(operator, x, weights, zeros)
    return channels_last(pad_image(channels_first(sums), -before, -after)) if pads is None else sums


def max_pool(x: Value, kernel: Sequence[int], *, strides: Sequence[int], padding: Padding) -> Value:
    return x.builder.apply(IntegerMaxPool(**pooling(x, kernel, strides, padding)), [x])[0]


def average_pool(
    x: Value, kernel: Sequence[int], *, strides: Sequence[int], padding: Padding
) -> Value:
    """The mean of the raw integers, with ties away from zero."""
    zero = _zero_point(x, 0)
    operator = IntegerAveragePool(**pooling(x, kernel, strides, padding))
    return x.builder.apply(operator, [x, zero, zero])[0]


def _sums(operator: FerryOperator, x: Value, weights: Value, zeros: Sequence[Int]) -> Value:
    return x.builder.apply(operator, [x, weights, *map(_zero_point, (x, weights), zeros)])[0]


def _zero_point(x: Value, zero: Int) -> Value:
    return zero if isinstance(zero, Value) else x.builder.constant(np.array(zero).astype(x.dtype))


def _placement(window: Window, x: Value, padding: Padding) -> dict[str, Any]:
    pads = window.over(x, padding).get("pads")
    margins = {"same_padding": 1} if pads is None else {"pads": tuple(pads)}
    return {"strides": tuple(window.strides.tolist()), **margins}


def pooling(
    x: Value, kernel: Sequence[int], strides: Sequence[int], padding: Padding
) -> dict[str, Any]:
    placement = _placement(Window.of(x, kernel, strides, None), x, padding)
    whole = x.shape[1:-1] == tuple(kernel) and not any(placement["pads"])
    return {} if whole else {"kernel_shape": tuple(kernel), **placement}
