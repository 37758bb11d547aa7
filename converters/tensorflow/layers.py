"""Rules for convolutions, matrix products, their fused forms, pooling and normalization."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from onnx_ferry.converters.common import dense, nhwc
from onnx_ferry.converters.common.elementwise import promote
from onnx_ferry.converters.common.nhwc_window import Padding, Window
from onnx_ferry.converters.common.operands import entries, known
from onnx_ferry.converters.common.slicing import slice_by_size
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.activations import fused
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Conv2D", "Conv3D", "_FusedConv2D")
@RULES.add("DepthwiseConv2d", "DepthwiseConv2dNative", "FusedDepthwiseConv2dNative")
def convolution(
    context: Context,
    x: Value,
    weights: Value,
    *extras: Value,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    data_format: str = "nhwc",
    fused_ops: Sequence[str] = (),
    leakyrelu_alpha: float = 0.2,
    as_tensorflow: bool = False,
) -> Value:
    if weights.ndim != x.ndim or x.ndim < 4:
        raise FerryError(f"weights {weights.type} do not fit the input {x.type}")
    depthwise = "Depthwise" in context.node.op
    # TensorFlow.js reads strides and dilations as if channels were last, whatever the format.
    channels_first = data_format == "nchw" and not depthwise and {*strides, *dilations} == {1}
    if channels_first:
        x = nhwc.channels_last(x)
        explicit_paddings = [*explicit_paddings[2:], 0, 0] if explicit_paddings else ()
    else:
        require_channels_last(data_format)
    if depthwise:
        groups, weights = weights.static_shape[-2], nhwc.depthwise_weights(weights)
    else:
        groups, weights = None, last_axis_first(weights)

    bias, activate = fused(extras, fused_ops, leakyrelu_alpha, channels_first)
    per_channel = bias is not None and bias.shape == weights.shape[:1]
    strides, dilations = _image_entries(strides, "strides"), _image_entries(dilations, "dilations")
    if padding == "same":
        x = centred(x, weights.static_shape[1:-1], strides, dilations, as_tensorflow)
    y = nhwc.convolution(
        x,
        weights,
        bias if per_channel else None,
        strides=strides,
        dilations=dilations,
        padding=_padding(padding, explicit_paddings),
        groups=groups,
        skip_padding=True,
    )
    y = nhwc.channels_first(y) if channels_first else y
    return activate(y if bias is None or per_channel else y + bias)


@RULES.add("Conv2DBackpropInput")
def transposed_convolution(
    shape: Value,
    weights: Value,
    x: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    data_format: str = "nhwc",
) -> Value:
    require_channels_last(data_format)
    if set(dilations) - {1}:
        raise FerryError(f"the dilations {list(dilations)} are not converted here")
    return nhwc.transposed_convolution(
        x,
        last_axis_first(weights),
        strides=_image_entries(strides, "strides"),
        padding=_padding(padding, explicit_paddings),
        size=entries(shape, "the output's shape", 4)[1:3],
    )


def pooled(
    op_type: str, x: Value, kernel: Sequence[int], strides: Sequence[int], padding: Padding
) -> Value:
    """A max or average pool, of a graph model or a Layers model."""
    op, pool = x.builder.op, nhwc.average_pool
    if op_type.startswith("Max"):  # TensorFlow.js starts at -infinity, which a NaN never beats.
        x, pool = op.Where(op.IsNaN(x), -np.inf, x), partial(nhwc.max_pool, nan="propagate")
    windows = "whole" if padding != "same" and static(x.shape[1:-1]) is None else None
    return pool(x, kernel, strides=strides, padding=padding, windows=windows)


@RULES.add("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")
def pool(
    context: Context,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "nhwc",
    as_tensorflow: bool = False,
) -> Value:
    require_channels_last(data_format)
    if x.dtype.kind != "f":
        raise FerryError(f"pools only floats, got {x.type}")
    kernel, strides = _image_entries(ksize, "ksize"), _image_entries(strides, "strides")
    x = centred(x, kernel, strides, (), as_tensorflow) if padding == "same" else x
    return pooled(context.node.op, x, kernel, strides, _padding(padding, ()))


@RULES.add("MatMul", "_FusedMatMul")
def matmul(
    a: Value,
    b: Value,
    *extras: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Sequence[str] = (),
    leakyrelu_alpha: float = 0.2,
) -> Value:
    bias, activate = fused(extras, fused_ops, leakyrelu_alpha)
    y = batch_matmul(a, b, adj_x=transpose_a, adj_y=transpose_b)
    return activate(y if bias is None else y + bias)


@RULES.add("BatchMatMul", "BatchMatMulV2")
def batch_matmul(a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    a, b = promote(a, b)
    return dense.matmul(a, b, adj_x, adj_y)


@RULES.add("BiasAdd")
def bias_add(
    context: Context,
    x: Value,
    bias: Value,
    *,
    data_format: str = "nhwc",
    as_tensorflow: bool = False,
) -> Value:
    if as_tensorflow and data_format == "nchw":
        bias = along(bias, 1, x.ndim)
    elif x.type.shape is None or x.ndim > 2:
        require_channels_last(data_format)
    return context.op.Add(*promote(x, bias))


@RULES.add("LRN")
def local_response_norm(
    x: Value, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Value:
    return dense.local_response_norm(x, radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


def centred(
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int] = (),
    as_tensorflow: bool = False,
) -> Value:
    """In three dimensions, SAME skips the first half of what its last window doesn't reach.

    TensorFlow.js rounds that half up, and TensorFlow's cpu kernels down.
    """
    if x.ndim != 5:
        return x
    op, window = x.builder.op, Window.of(x, kernel, strides, dilations)
    for axis, span, stride in zip((1, 2, 3), window.span, window.strides, strict=True):
        if span < stride:
            unreached = op.Mod(axis_size(x, axis) - 1, stride) + 1 - span
            x = slice_by_size(
                x, [known(op.Max(unreached + int(not as_tensorflow), 0) / 2)], [-1], [axis]
            )
    return x


def require_channels_last(data_format: str) -> None:
    if data_format not in ("nhwc", "ndhwc"):
        raise FerryError(f"the data_format {data_format.upper()} is not converted here")


def last_axis_first(weights: Value) -> Value:
    return weights.builder.op.Transpose(weights, perm=[weights.ndim - 1, *range(weights.ndim - 1)])


def _image_entries(sizes: Sequence[int], role: str) -> Sequence[int]:
    if sizes and (len(sizes) < 3 or (sizes[0], sizes[-1]) != (1, 1)):
        raise FerryError(f"{role} must be 1 for the batch and the channels, got {list(sizes)}")
    return sizes[1:-1]


def _padding(padding: str, amounts: Sequence[int]) -> Padding:
    match padding:
        case "same" | "valid":
            return padding
        case "explicit" if len(amounts) == 8 and max(map(abs, amounts)) < 2**31:
            return [(amounts[2], amounts[3]), (amounts[4], amounts[5])]
    raise FerryError(f"unsupported padding {padding.upper()} {list(amounts) or ''}".rstrip())
