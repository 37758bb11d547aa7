"""Rules for convolution, pooling and matrix products."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import dense, nhwc
from onnx_ferry.converters.common.nhwc_window import Padding
from onnx_ferry.converters.common.operands import sizes_of
from onnx_ferry.converters.nnacl.activations import fused, per_channel
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


def check_images(*images: Value) -> None:
    for image in images:
        if image.ndim != 4 or image.dtype != np.float32:
            raise FerryError(f"needs real numbers of rank 4, got {image.type}")


@RULES.add("Conv2DFusion")
def convolution(
    context: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: list[int],
    dilation: list[int],
    pad_mode: str,
    pad_list: list[int],
    group: int,
    activation_type: str,
) -> Value:
    check_images(x, weights)
    y = nhwc.convolution(
        x,
        weights,
        None if bias is None else per_channel(bias),
        strides=_pair(stride, "stride"),
        dilations=_pair(dilation, "dilation"),
        padding="same" if pad_mode == "same" else _pads(pad_list),
        groups=None if isinstance(x.shape[3], int) else group or weights.static_shape[0],
    )
    return fused(y, activation_type)


@RULES.add("Conv2dTransposeFusion")
def transposed_convolution(
    context: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    stride: list[int],
    dilation: list[int],
    pad_mode: str,
    pad_list: list[int],
    group: int,
    activation_type: str,
    output_paddings: list[int],
) -> Value:
    check_images(x, weights)
    channels, *kernel, outputs = weights.static_shape
    if group != 1 and (group not in (0, channels) or outputs != 1):
        raise FerryError(f"the runtime takes one group or one a channel, not {group}")
    strides, dilations = _pair(stride, "stride"), _pair(dilation, "dilation")
    extras = _pair(output_paddings or [0, 0], "output_paddings")
    padding = []
    for axis, (before, after) in enumerate(_pads(pad_list)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if pad_mode == "same":
            before = int((span - strides[axis] - extras[axis]) / 2)
            after = span - strides[axis] - before
        elif pad_mode == "valid":  # The runtime sizes this result as if there were no dilation.
            before, after = 0, span - kernel[axis]
        padding.append((before, after - extras[axis]))
    y = nhwc.transposed_convolution(
        x,
        weights,
        None if bias is None else per_channel(bias),
        strides=strides,
        dilations=dilations,
        padding=padding,
        groups=group or channels,
    )
    return fused(y, activation_type)


@RULES.add("AvgPoolFusion", "MaxPoolFusion")
def pool(
    context: Context,
    x: Value,
    *,
    kernel_size: list[int],
    strides: list[int],
    pad: list[int],
    pad_mode: str,
    round_mode: str,
    whole: bool,
    activation_type: str,
) -> Value:
    check_images(x)
    average = context.node.op == "AvgPoolFusion"
    if whole:
        if average and (pad_mode == "same" or any(pad)):
            raise FerryError("a global average cannot be padded")
        operator = context.op["GlobalAveragePool" if average else "GlobalMaxPool"]
        return fused(nhwc.channels_last(operator(nhwc.channels_first(x))), activation_type)
    kernel, strides = _pair(kernel_size, "kernel_size"), _pair(strides, "strides")
    padding: Padding = "same"
    may_miss_image = False
    if pad_mode != "same":
        pads = _pads(pad)
        for axis, (before, after) in enumerate(pads):
            size = x.shape[axis + 1]
            after += strides[axis] - 1 if round_mode == "ceil" else 0
            if isinstance(size, int):  # There is always one window, however small the image.
                after = max(after, kernel[axis] - size - before)
            pads[axis] = before, after
            may_miss_image |= max(before, after) >= kernel[axis]
        padding = pads
    y = (nhwc.average_pool if average else nhwc.max_pool)(
        x, kernel, strides=strides, padding=padding
    )
    if may_miss_image and not average:
        y = context.op.Max(y, np.finfo(np.float32).min)
    return fused(y, activation_type)


@RULES.add("FullConnection")
def full_connection(
    context: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    use_axis: bool,
    axis: int,
    activation_type: str,
) -> Value:
    if weights.ndim != 2 or (use_axis and not 1 <= axis <= x.ndim):
        raise FerryError(f"cannot multiply {x.type}, from axis {axis}, by {weights.type}")
    outputs, depth = sizes_of(weights)
    if use_axis:
        rows = x if (x.ndim, axis) == (2, 1) else context.op.Flatten(x, axis=axis)
    else:
        rows = x if x.shape[1:] == (depth,) else x.reshape([-1, depth])
    y = fused(context.op.Gemm(rows, weights, bias, transB=1), activation_type)
    return y.reshape([*sizes_of(x)[:axis], outputs]) if use_axis and axis > 1 else y


@RULES.add("MatMulFusion")
def matmul(
    context: Context,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    transpose_a: bool,
    transpose_b: bool,
    activation_type: str,
) -> Value:
    if a.ndim != b.ndim:  # The runtime then takes a vector for a row, on either side.
        a, b = (context.op.Unsqueeze(x, [0]) if x.ndim == 1 else x for x in (a, b))
    y = dense.matmul(a, b, transpose_a, transpose_b)
    return fused(y if bias is None else y + per_channel(bias), activation_type)


def _pair(numbers: list[int], role: str) -> list[int]:
    if len(numbers) < 2:
        raise FerryError(f"{role} needs a height and a width, got {numbers}")
    return numbers[:2]


def _pads(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """The runtime applies these in the mode "valid" too."""
    top, bottom, left, right = numbers[:4] if len(numbers) >= 4 else [0] * 4
    return [(top, bottom), (left, right)]
