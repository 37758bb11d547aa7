"""Convolutions, matrix products, pools and resizing, in integers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.allowance import spend
from onnx_ferry.graphs.decompositions.steps import as_image
from onnx_ferry.graphs.decompositions.windows import Axis, weighted_taps, with_counted_padding
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.sampling import Sampling, listed_samplings
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool
from onnx_ferry.ops.integer_resize import IntegerResize, tables_for
from onnx_ferry.ops.windows import channels_first, channels_last, flat_pads
from onnx_ferry.passes.quantized.fixed import Fixed
from onnx_ferry.passes.quantized.movement import movable, moved
from onnx_ferry.passes.quantized.tracing import Rule, Tracer

_INT16: Final = np.dtype(np.int16)


def integer_convolution(node: Node) -> FerryOperator:
    """The layer with the window of a standard convolution, transposed or not."""
    axes = node.window_axes()
    strides, dilations = tuple(x.stride for x in axes), tuple(x.dilation for x in axes)
    if node.op_type == "ConvTranspose":
        return IntegerConvTranspose(strides=strides, pads=flat_pads([x.cuts for x in axes]))
    pads, groups = flat_pads([x.pads for x in axes]), node.attributes["group"]
    return IntegerConv(strides=strides, dilations=dilations, pads=pads, groups=groups)


def convolution(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    x, w = (_bytes(tracer, item) for item in node.operands[:2])
    if node.op_type == "Conv":
        weights = w.transposed([0, *range(2, y.ndim), 1])
    else:
        w = _undilated(w, node.attributes.get("dilations") or [1])
        weights = _ungrouped(w, node.attributes["group"]).transposed([*range(1, y.ndim), 0])
    image = x.transposed([0, *range(2, y.ndim), 1])
    sums = _sums(integer_convolution(node), image, weights, 0)
    result = sums.transposed([0, y.ndim - 1, *range(1, y.ndim - 1)])
    for bias in node.operands[2:]:
        result += Fixed.constant(y.builder, tracer.real(bias).reshape(-1, *[1] * (y.ndim - 2)))
    return result


def _undilated(w: Fixed, dilations: Sequence[int]) -> Fixed:
    """A transposed convolution's weights, with zeros between the taps."""
    if max(dilations) == 1:
        return w
    inputs, outputs, *kernel = w.values.static_shape
    if w.values.constant is None or math.prod(np.shape(w.zero)[-len(kernel) :]) > 1:
        raise FerryError("a dilation needs constant weights with one zero point a channel")
    spans = (np.array(kernel) - 1) * dilations + 1
    spend(w.values, "dilated weights", entries=inputs * outputs * math.prod(spans.tolist()))
    dense = np.full((inputs, outputs, *spans), w.zero, w.values.dtype)
    dense[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = w.values.constant
    return w.holding(w.values.builder.constant(dense))


def _ungrouped(w: Fixed, groups: int) -> Fixed:
    """A transposed convolution's weights, with zeros between the groups."""
    if groups == 1:
        return w
    if w.values.constant is None or np.size(w.zero) > 1:
        raise FerryError("groups need constant weights with one zero point")
    inputs, outputs, *kernel = w.values.static_shape
    spend(w.values, "ungrouped weights", entries=groups * w.values.constant.size)
    dense = np.full((groups, inputs // groups, groups, outputs, *kernel), w.zero, w.values.dtype)
    dense[range(groups), :, range(groups)] = w.values.constant.reshape(groups, -1, outputs, *kernel)
    scale = np.broadcast_to(w.scale, (inputs, outputs, *[1] * len(kernel)))
    scale = scale.reshape(groups, -1, outputs)
    if (scale != scale[:, :1]).any():
        raise FerryError("the weights' scale varies along an axis that is summed")
    values = w.values.builder.constant(dense.reshape(inputs, -1, *kernel))
    return w.holding(values, scale=scale[:, 0].reshape(-1, *[1] * len(kernel)))


def product(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    (a, b), settings = (_bytes(tracer, item) for item in node.operands[:2]), node.attributes
    a, b = (
        x.transposed([1, 0]) if settings.get(f"trans{name}") else x
        for name, x in zip("AB", (a, b), strict=True)
    )
    if min(a.values.ndim, b.values.ndim) < 2 or settings.get("alpha", 1) <= 0:
        raise FerryError("only matrices and a positive alpha have an integer form")
    result = _sums(IntegerMatMul(), a, b, b.values.ndim - 1).scaled(settings.get("alpha", 1))
    for bias in node.operands[2:]:
        result += Fixed.constant(y.builder, tracer.real(bias) * settings["beta"])
    return result


def _bytes(tracer: Tracer, operand: Value) -> Fixed:
    x = tracer.fixed(operand)
    if x.values.dtype.itemsize > 1:
        raise FerryError("an operand is not quantized to 8 bits")
    return x


def _sums(operator: FerryOperator, x: Fixed, w: Fixed, axis: int) -> Fixed:
    """The layer, whose channels come last. They are `axis` of the weights."""
    builder, shape = x.values.builder, w.values.static_shape
    if not w.is_uniform and w.grid.axis % len(shape) != axis:
        raise FerryError("the weights' scale varies along an axis that is summed")
    zero = w.grid.zero_points

    def layer(weights: Value, zero: int) -> Value:
        zeros = np.array(x.grid.zero, x.values.dtype), np.array(zero, weights.dtype)
        return builder.apply(operator, [x.values, weights, *map(builder.constant, zeros)])[0]

    sums = layer(w.values, zero[0])
    if zero.size > 1:  # The layer takes one zero point; the others differ by the sum of `x`.
        spend(w.values, "zero points", entries=math.prod(shape) * (w.values.constant is None))
        ones = builder.constant(np.ones(shape, np.int8))
        sums -= layer(ones, 0) * (zero - zero[0]).astype(np.int32)
    scales = w.grid.scales
    if (real := w.real) is not None and scales.size > 1:
        # A channel without weights fits any scale, and quantizers give it a huge one.
        is_used = np.moveaxis(real, axis, 0).reshape(scales.size, -1).any(1)
        scales = np.where(is_used, scales, scales.min())
    return Fixed.centred(sums, x.grid.step * scales)


def _window(axes: Sequence[Axis]) -> dict[str, Any]:
    """The pads include what ceil_mode adds."""
    if any(axis.dilation > 1 for axis in axes):
        raise FerryError("a dilated pool has no integer form")
    kernel, strides = tuple(x.kernel for x in axes), tuple(x.stride for x in axes)
    return {"kernel_shape": kernel, "strides": strides, "pads": flat_pads([x.pads for x in axes])}


def max_pool(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    x = movable(tracer, node.operands[0], grid)
    x = x if x.values.dtype in (np.int8, np.uint8, _INT16) else x.within(2**15 - 1, _INT16)
    (pooled,) = IntegerMaxPool(**_window(node.window_axes()))(channels_last(x.values))
    return x.holding(channels_first(pooled))


def average_pool(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    x, axes = tracer.fixed(node.operands[0]), node.window_axes()
    has_ties = any(axis.kernel % 2 == 0 for axis in axes)
    if has_ties or not (x.is_uniform and x.grid == grid and x.values.dtype.itemsize == 1):
        x = x.filling(2**15 - 1, _INT16)  # Rounding twice to 8 bits would often be a step off.
    zero = y.builder.constant(np.array(x.grid.zero, x.values.dtype))
    image, axes = with_counted_padding(channels_last(x.values), axes, node.attributes, zero)
    reciprocal = int(tracer.target.averages_by_reciprocal)
    (pooled,) = IntegerAveragePool(**_window(axes), reciprocal=reciprocal)(image, zero, zero)
    return x.holding(channels_first(pooled), error=x.error + x.grid.step / 2)


def resize(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    if node.attributes["mode"] == "nearest":
        return moved(tracer, node, y, grid)
    x, axes = tracer.fixed(node.operands[0]), listed_samplings(node)
    unit = math.prod(item.unit for item in axes.values())
    is_bilinear = node.attributes["mode"] == "linear" and not node.attributes["antialias"]
    is_bilinear &= len(axes) <= 2 and all(map(tracer.target.has_bilinear, axes.values()))
    if is_bilinear and 1 < unit <= 2**20 and x.values.dtype.itemsize == 1:
        zero = x.grid.zero - 128 * (x.values.dtype == np.uint8)
        x = x.on(Quantization.of(np.int8, x.grid.step, zero))
        sums = as_image(x.values, list(axes), lambda image: _interpolated(image, axes.values()))
        return x.holding(sums, scale=x.grid.step / unit, zero=zero * unit)
    for axis, item in axes.items():
        x = _weighted(x.within(2**15), axis, *item.taps(node.attributes))
    return x


def _interpolated(image: Value, axes: Iterable[Sampling]) -> Value:
    """In each axis's unit every share is whole."""
    tables = [tables_for(axis.in_parts(axis.unit), axis.unit, axis.size) for axis in axes]
    rows, columns = [tables_for(np.arange(1), 1, 1), *tables][-2:]
    operands = rows[0], rows[1].astype(np.int32), columns[0], columns[1].astype(np.int32)
    sums: Value = IntegerResize()(image.astype(np.int32), *operands)[0]
    return sums


def _weighted(x: Fixed, axis: int, pixels: Array, weights: Array) -> Fixed:
    sums = weighted_taps(x.values, axis, pixels, np.rint(weights * 2**14))
    gain = float(np.abs(weights).sum(1).max())
    error = x.error * gain + x.limit * weights.shape[1] / 2**15
    return Fixed.centred(sums, x.scale / 2**14, error).bounded(x.limit * gain)


RULES: Final[dict[str | None, Rule]] = {
    "AveragePool": average_pool,
    "Conv": convolution,
    "ConvTranspose": convolution,
    "Gemm": product,
    "MatMul": product,
    "MaxPool": max_pool,
    "Resize": resize,
}
