"""Convolutions and pooling."""

from collections.abc import Sequence
from typing import Literal

from onnx_ferry.converters.common import nhwc
from onnx_ferry.converters.common.nhwc_window import Padding
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.layers import centred, last_axis_first, pooled
from onnx_ferry.converters.tfjs.keras.rules.activations import activated
from onnx_ferry.converters.tfjs.keras.rules.operands import (
    check_images,
    check_weight,
    on_images,
    per_axis,
)
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Conv1D", "Conv2D", "Conv3D", "DepthwiseConv2D", "SeparableConv2D")
@activated
@on_images
def convolution(
    context: Context,
    x: Value,
    kernel: Value,
    *others: Value | None,
    kernel_size: Sequence[int],
    filters: int | None = None,
    strides: Sequence[int] = (1,),
    dilation_rate: Sequence[int] = (1,),
    padding: str = "valid",
    groups: int = 1,
    depth_multiplier: int = 1,
    as_keras: bool,
) -> Value:
    """`others` are a separable layer's pointwise kernel, and the bias."""
    kind, rank, bias = context.node.op, x.ndim - 2, others[-1]
    window = per_axis(kernel_size, rank, "kernel_size")
    strides = per_axis(strides, rank, "strides")
    dilations = per_axis(dilation_rate, rank, "dilation_rate")
    amounts: Padding = [((window[0] - 1) * dilations[0], 0)]
    if (kind, padding) != ("Conv1D", "causal"):
        amounts = same_or_valid(padding)
    if padding == "same" and not as_keras:
        x = centred(x, window, strides, dilations)

    if kind.startswith("Conv"):
        check_weight(kernel, "kernel", *window, None, filters)
        weights = last_axis_first(kernel)
    else:
        check_weight(kernel, "depthwise_kernel", *window, x.shape[-1], depth_multiplier)
        groups, weights = kernel.static_shape[-2], nhwc.depthwise_weights(kernel)
    pointwise = others[0] if kind == "SeparableConv2D" else None
    y = nhwc.convolution(
        x,
        weights,
        bias if pointwise is None else None,
        strides=strides,
        dilations=dilations,
        padding=amounts,
        groups=groups,
        skip_padding=True,
    )
    if pointwise is None:
        return y
    check_weight(pointwise, "pointwise_kernel", 1, 1, y.shape[-1], filters)
    return nhwc.convolution(y, last_axis_first(pointwise), bias)


@RULES.add("Conv2DTranspose", "Conv3DTranspose")
@activated
@on_images
def transposed_convolution(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    kernel_size: Sequence[int],
    filters: int,
    strides: Sequence[int] = (1,),
    dilation_rate: Sequence[int] = (1,),
    output_padding: Sequence[int] = (),
    padding: str = "valid",
    as_keras: bool,
) -> Value:
    if output_padding or set(dilation_rate) != {1}:
        raise FerryError("output_padding and dilation_rate are not supported here")
    rank, same = x.ndim - 2, same_or_valid(padding) == "same"
    window, strides = per_axis(kernel_size, rank, "kernel_size"), per_axis(strides, rank, "strides")
    check_weight(kernel, "kernel", *window, filters, None)
    cuts = []
    for size, stride in zip(window, strides, strict=True):
        overlap = size - stride
        before = overlap // 2 if overlap > 0 or (rank == 3 and not as_keras) else 0
        cuts.append((before, overlap - before) if same else (0, min(overlap, 0)))
    weights = last_axis_first(kernel)
    return nhwc.transposed_convolution(x, weights, bias, strides=strides, padding=cuts)


@RULES.add("AveragePooling1D", "AveragePooling2D", "AveragePooling3D")
@RULES.add("MaxPooling1D", "MaxPooling2D", "MaxPooling3D")
@on_images
def pool(
    context: Context,
    x: Value,
    *,
    pool_size: Sequence[int] = (2,),
    strides: Sequence[int] = (),
    padding: str = "valid",
    as_keras: bool,
) -> Value:
    window = per_axis(pool_size, x.ndim - 2, "pool_size")
    steps = per_axis(strides or window, x.ndim - 2, "strides")
    x = centred(x, window, steps) if padding == "same" and not as_keras else x
    return pooled(context.node.op, x, window, steps, same_or_valid(padding))


@RULES.add("GlobalAveragePooling1D", "GlobalAveragePooling2D")
@RULES.add("GlobalMaxPooling1D", "GlobalMaxPooling2D")
def global_pool(
    context: Context,
    x: Value,
    mask: Value | None = None,
    *,
    data_format: str = "channels_last",
    keepdims: bool = False,
) -> Value:
    check_images(context, x)
    first = data_format == "channels_first"
    axes = range(2, x.ndim) if first else range(1, x.ndim - 1)
    if "Max" in context.node.op:
        return reduce(x, "Max", axes, keepdims, nan="propagate")
    if mask is None:
        return reduce(x, "Mean", axes, keepdims)
    shares = expand_dims(mask, 1 if first else 2).astype(x.dtype)
    return reduce(x * shares, "Sum", axes, keepdims) / reduce(shares, "Sum", axes, keepdims)


def same_or_valid(padding: object) -> Literal["same", "valid"]:
    if padding not in ("same", "valid"):
        raise FerryError(f"unsupported padding {padding!r:.40}")
    return "same" if padding == "same" else "valid"
