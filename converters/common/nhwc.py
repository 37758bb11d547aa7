"""Convolution and pooling of channels-last tensors, [N, *image, C], of any image rank.

Each layer is the standard channels-first node between two Transposes. Those between neighbouring
layers cancel later.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.converters.common.nhwc_window import Padding, Window
from onnx_ferry.converters.common.operands import dim_of, is_finite_constant
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import pad_image
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.windows import channels_first as channels_first
from onnx_ferry.ops.windows import channels_last as channels_last


def depthwise_weights(weights: Value) -> Value:
    """[*kernel, C, multiplier] as the [C * multiplier, *kernel, 1] that `convolution` takes."""
    *kernel, channels, multiplier = weights.static_shape
    merged = weights.reshape([1, *kernel, channels * multiplier])
    return weights.builder.op.Transpose(
        merged, perm=[merged.ndim - 1, *range(1, merged.ndim - 1), 0]
    )


def convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int | None = None,
    skip_padding: bool = False,
) -> Value:
    """Convolve with `weights` of [O, *kernel, C / groups]. By default the shapes give `groups`.

    With `skip_padding`, a weight that isn't finite does no harm where it meets the padding.
    """
    window = Window.of(x, weights.static_shape[1:-1], strides, dilations)
    groups = group_count(x, weights, groups)
    _check_bias(bias, weights.static_shape[0])
    attributes = window.over(x, padding)
    padded = any(attributes.get("pads", [True]))
    if skip_padding and padded and not is_finite_constant(weights):
        attributes["padding"] = "skipped"
    x, weights = channels_first(x), channels_first(weights)
    return channels_last(x.builder.op.Conv(x, weights, bias, group=groups, **attributes))


def transposed_convolution(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int = 1,
    size: Sequence[int | Value] | None = None,
) -> Value:
    """The transpose of a convolution whose `weights` are [C, *kernel, O / groups].

    Padding is cut off the result; a negative amount extends it. `size` is the result's image size,
    which then decides how much is cut off each end. Without it, "same" multiplies by the stride.
    """
    op = x.builder.op
    window = Window.of(x, weights.static_shape[1:-1], strides, dilations)
    channels, *_, outputs = weights.static_shape
    if groups < 1 or channels % groups or static(x.shape[-1:]) not in (None, (channels,)):
        raise FerryError(f"weights {weights.type} in {groups} groups do not fit the input {x.type}")
    _check_bias(bias, outputs * groups)
    x, weights = channels_first(x), channels_first(weights)
    before, after = window.transposed_padding(x, padding, size)
    attributes: dict[str, Any] = {**window.attributes, "group": groups}
    start, end = before.constant, after.constant
    if start is not None and end is not None and min(start) >= 0 and all(-end < window.strides):
        attributes["pads"] = [*start.tolist(), *np.maximum(end, 0).tolist()]
        attributes["output_padding"] = np.maximum(-end, 0).tolist()
        return channels_last(op.ConvTranspose(x, weights, bias, **attributes))
    y = channels_last(pad_image(op.ConvTranspose(x, weights, **attributes), -before, -after))
    sizes = [None] * (x.ndim - 2) if size is None else [dim_of(item) for item in size]
    x.builder.refine(y, (x.shape[0], *sizes, outputs * groups))
    return y if bias is None else y + bias


def max_pool(
    x: Value,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    **semantics: Any,
) -> Value:
    """The largest element of each window. Padding never wins."""
    attributes = Window.of(x, kernel, strides, dilations).over(x, padding)
    return channels_last(x.builder.op.MaxPool(channels_first(x), **attributes, **semantics))


def average_pool(
    x: Value,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    padding: Padding = "valid",
    **semantics: Any,
) -> Value:
    """The mean of each window. Padding is not counted."""
    attributes = Window.of(x, kernel, strides, None).over(x, padding)
    return channels_last(x.builder.op.AveragePool(channels_first(x), **attributes, **semantics))


def group_count(x: Value, weights: Value, groups: int | None) -> int:
    outputs, *_, per_group = weights.static_shape
    channels = x.shape[-1]
    if groups is None:
        groups = channels // per_group if isinstance(channels, int) and per_group else 1
    if groups < 1 or outputs % groups or static([channels]) not in (None, (groups * per_group,)):
        raise FerryError(f"weights {weights.type} in {groups} groups do not fit the input {x.type}")
    return groups


def _check_bias(bias: Value | None, channels: int) -> None:
    if bias is not None and (bias.ndim != 1 or bias.type.size not in (None, channels)):
        raise FerryError(f"the bias must have the shape [{channels}], got {bias.type}")
