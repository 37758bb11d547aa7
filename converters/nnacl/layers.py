"""Rules for convolution, pooling and matrix products."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from onnx_ferry.converters.common import dense, nhwc
from onnx_ferry.converters.common.operands import size_of, sizes_of
from onnx_ferry.converters.common.shaping import as_vector
from onnx_ferry.converters.nnacl import windows
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


def check_images(*images: Value, dtype: npt.DTypeLike = np.float32) -> None:
    for image in images:
        if image.ndim != 4 or image.dtype != dtype:
            raise FerryError(f"needs real numbers of rank 4, got {image.type}")


@RULES.add("Conv2DFusion")
def convolution(
    context: Context, x: Value, weights: Value, bias: Value | None = None, *, group: int
) -> Value:
    check_images(x, weights)
    bias = None if bias is None else as_vector(bias)
    groups = None if isinstance(x.shape[3], int) else group or weights.static_shape[0]
    return nhwc.convolution(x, weights, bias, groups=groups, **windows.of_convolution(context.node))


@RULES.add("Conv2dTransposeFusion")
def transposed_convolution(
    context: Context, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    check_images(x, weights)
    bias = None if bias is None else as_vector(bias)
    window = windows.of_transposed_convolution(context.node, weights)
    return nhwc.transposed_convolution(x, weights, bias, **window)


@RULES.add("AvgPoolFusion", "MaxPoolFusion")
def pool(context: Context, x: Value) -> Value:
    check_images(x)
    average, window = context.node.op == "AvgPoolFusion", windows.of_pool(context.node, x)
    if window is None:
        operator = context.op["GlobalAveragePool" if average else "GlobalMaxPool"]
        return nhwc.channels_last(operator(nhwc.channels_first(x)))
    kernel, strides, padding = window
    if average:
        return nhwc.average_pool(x, kernel, strides=strides, padding=padding)
    y, lowest = nhwc.max_pool(x, kernel, strides=strides, padding=padding), np.finfo(np.float32).min
    return context.op.Max(y, lowest) if windows.may_miss_image(kernel, padding) else y


@RULES.add("FullConnection")
def full_connection(context: Context, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return on_rows(context, x, weights, lambda rows: context.op.Gemm(rows, weights, bias, transB=1))


def on_rows(context: Context, x: Value, weights: Value, layer: Callable[[Value], Value]) -> Value:
    """A FullConnection's `layer`, which takes and gives a matrix, in the node's own shapes."""
    use_axis, axis = context.node.attributes["use_axis"], context.node.attributes["axis"]
    if weights.ndim != 2 or (use_axis and not 1 <= axis <= x.ndim):
        raise FerryError(f"cannot multiply {x.type}, from axis {axis}, by {weights.type}")
    if not use_axis:
        depth = size_of(weights, 1)
        return layer(x if x.shape[1:] == (depth,) else x.reshape([-1, depth]))
    y = layer(x if (x.ndim, axis) == (2, 1) else context.op.Flatten(x, axis=axis))
    return y.reshape([*sizes_of(x)[:axis], size_of(weights, 0)]) if axis > 1 else y


@RULES.add("MatMulFusion")
def matmul(
    a: Value, b: Value, bias: Value | None = None, *, transpose_a: bool, transpose_b: bool
) -> Value:
    if a.ndim != b.ndim:  # The runtime then takes a vector for a row, on either side.
        a, b = (x[None] if x.ndim == 1 else x for x in (a, b))
    y = dense.matmul(a, b, transpose_a, transpose_b)
    return y if bias is None else y + as_vector(bias)
