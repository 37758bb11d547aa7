"""Convolution, pooling and matrix products."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onnx_ferry.converters.common import dense, integer_layers, nhwc
from onnx_ferry.converters.common.lookups import tabulated
from onnx_ferry.converters.common.operands import sizes_of
from onnx_ferry.converters.common.quantization import requantize, round_away
from onnx_ferry.converters.common.shaping import as_vector
from onnx_ferry.converters.nnacl import windows
from onnx_ferry.converters.nnacl.int8.operands import (
    INT8,
    activation_bounds,
    alike,
    int8_scales,
    require,
    scales_of,
)
from onnx_ferry.converters.nnacl.layers import check_images, on_rows
from onnx_ferry.converters.nnacl.tensor import declared
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import pad_image
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool

RULES = RuleTable()


@RULES.add("Conv2DFusion")
def convolution(context: Context, x: Value, weights: Value, bias: Value | None = None) -> Value:
    require(x.dtype == weights.dtype == INT8)
    check_images(x, weights, dtype=INT8)
    sums = functools.partial(integer_layers.convolution, **windows.of_convolution(context.node))
    return _layer(context, sums, x, weights, bias)


@RULES.add("Conv2dTransposeFusion")
def transposed_convolution(
    context: Context, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    require(x.dtype == weights.dtype == INT8)
    check_images(x, weights, dtype=INT8)
    window = windows.of_transposed_convolution(context.node, weights)
    if window.pop("groups") == 1:
        weights = context.op.Transpose(weights, perm=[3, 1, 2, 0])
        if window["dilations"] == [1, 1]:
            del window["dilations"]
            sums = functools.partial(integer_layers.transposed_convolution, **window)
            return _layer(context, sums, x, weights, bias)
    return _layer(context, functools.partial(_over_spread_image, **window), x, weights, bias)


@RULES.add("FullConnection")
def full_connection(context: Context, x: Value, weights: Value, bias: Value | None = None) -> Value:
    def layer(rows: Value) -> Value:
        return _layer(context, integer_layers.matmul, rows, dense.swapped(weights), bias)

    require(x.dtype == weights.dtype == INT8)
    return on_rows(context, x, weights, layer)


@RULES.add("MatMulFusion")
def matmul(
    context: Context,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    transpose_a: bool,
    transpose_b: bool,
) -> Value:
    require(a.dtype == b.dtype == INT8 and min(a.ndim, b.ndim) >= 2)
    a, b = dense.swapped(a) if transpose_a else a, dense.swapped(b) if transpose_b else b
    return _layer(context, integer_layers.matmul, a, b, bias)


@RULES.add("AvgPoolFusion", "MaxPoolFusion")
def pool(context: Context, x: Value) -> Value:
    """The kernels ignore the fused activation, and don't saturate."""
    source, target = scales_of(context, x)
    check_images(x, dtype=INT8)
    placement = {}
    if window := windows.of_pool(context.node, x):
        placement = integer_layers.pooling(x, *window)
    if largest := context.node.op == "MaxPoolFusion":
        (y,) = context.builder.apply(IntegerMaxPool(**placement), [x])
    else:  # Counted from the least number, ties round up.
        least = context.builder.constant(np.int8(-128))
        (y,) = context.builder.apply(IntegerAveragePool(**placement), [x, least, least])

    def rescaled(q: Array) -> Array:
        steps = round_away((q - source.zero) * float(source.scale / target.scale))
        return np.asarray(steps.astype(np.int64) + target.zero).astype(INT8)

    return y if largest and alike(source, target) else tabulated(y, rescaled, INT8)


def _layer(
    context: Context,
    add_up: Callable[[Value, Value, Sequence[int]], Value],
    x: Value,
    weights: Value,
    bias: Value | None,
) -> Value:
    """The result's channels are last, and the weights may have a scale and zero point for each."""
    require(bias is None or bias.dtype == np.int32)
    source, target = scales_of(context, x)
    encoding = declared(context.declared_input()).quantization
    if "Conv" in context.node.op and encoding and encoding.multiplier_type != 1:
        raise FerryError(
            "its input asks for a single-precision multiplier, with which the runtime's results "
            "are corrupt; --qdq converts what the layer means"
        )
    stored = int8_scales(context.declared_input(1))
    zeros = stored.zero_points
    sums = add_up(x, weights, (source.zero, 0 if np.ptp(zeros) else stored.zero))
    for count in (zeros.size, 1 if bias is None else bias.type.size):
        if count not in (1, None, sums.shape[-1]):
            raise FerryError(f"has {count} scales or biases for the channels of {sums.type}")
    if np.ptp(zeros):
        ones = context.builder.constant(np.ones(weights.static_shape, INT8))
        sums = sums - add_up(x, ones, (source.zero, 0)) * zeros.astype(np.int32)
    if bias is not None:
        sums = sums + as_vector(bias)
    factors = (source.scale * stored.scales.astype(np.float32)).astype(np.float64) / target.scale
    bounds = activation_bounds(target, context.node.attributes["activation_type"])
    return requantize(sums, factors, target, bounds)


def _over_spread_image(
    x: Value,
    weights: Value,
    zeros: Sequence[int],
    *,
    strides: list[int],
    dilations: list[int],
    padding: list[tuple[int, int]],
) -> Value:
    """A transposed convolution as a plain one, over an image with gaps behind its pixels."""
    op, (batch, height, width, channels) = x.builder.op, sizes_of(x)
    if min(strides) < 1:
        raise FerryError(f"strides must be positive, got {strides}")
    gaps = np.array(strides) - 1
    spread = op.Pad(op.Unsqueeze(x, [2, 4]), [0, 0, *gaps.tolist()], np.int8(zeros[0]), [2, 4])
    spread = spread.reshape([batch, height * strides[0], width * strides[1], channels])
    flipped = op.Slice(weights, [-1, -1], [np.iinfo(np.int64).min] * 2, [1, 2], [-1, -1])
    kernel = weights.static_shape[1:3]
    full = [((size - 1) * step,) * 2 for size, step in zip(kernel, dilations, strict=True)]
    sums = integer_layers.convolution(spread, flipped, zeros, dilations=dilations, padding=full)
    before, after = np.array(padding).T
    cuts = map(x.builder.constant, (-before, -after - gaps))
    return nhwc.channels_last(pad_image(nhwc.channels_first(sums), *cuts))
