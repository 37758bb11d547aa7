"""Pools, of floats and of integers."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx_ferry.converters.tosa.writer.convolutions import covered, zero_points
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, nan_mode, tosa
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import padded, reshaped
from onnx_ferry.graphs.decompositions.windows import Axis, by_taps
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool, has_short_sums
from onnx_ferry.ops.windows import channels_first, channels_last

ARRANGE = Lowerings()


@ARRANGE.add("MaxPool")
def max_pool(node: Node) -> Sequence[Value | None]:
    if any(y.ir.uses() or y.ir.is_graph_output() for y in node.outputs[1:]):
        raise FerryError("TOSA's pool gives no indices")
    x = channels_last(node.operands[0])
    axes = _axes(node, x, node.output.static_shape[2:])
    y = _axis_by_axis(functools.partial(_maximum, node), x, axes)
    return [channels_first(y), None][: len(node.outputs)]


@ARRANGE.add("IntegerMaxPool")
def integer_max_pool(node: Node) -> Value:
    (x,) = node.operands
    axes = _axes(node, x, node.output.static_shape[1:-1])
    return _axis_by_axis(functools.partial(_maximum, node), x, axes)


@ARRANGE.add("AveragePool")
def average_pool(node: Node) -> Value:
    x = channels_last(node.operands[0])
    axes = _axes(node, x, node.output.static_shape[2:])
    if node.attributes["count_include_pad"]:  # What ceil_mode adds is still not counted.
        stated = node.attributes.get("pads")
        for index, axis in enumerate(axes):
            after = max(axis.after(x.static_shape[index + 1]), 0)
            after = min(after, stated[len(axes) + index]) if stated else after * _is_same(node)
            x, axes[index] = padded(x, index + 1, axis.before, after), replace(axis, before=0)
    if any(axis.dilation > 1 for axis in axes):
        ones = node.op.Expand(np.float32(1), [1, *x.static_shape[1:-1], 1])
        sums, counts = (by_taps(node.op.Sum, y, axes, 0) for y in (x.astype(np.float32), ones))
        return channels_first((sums / counts).astype(x.dtype))
    zeros = [np.zeros(1, x.dtype)] * 2
    return channels_first(_axis_by_axis(functools.partial(_average, zeros), x, axes))


def _is_same(node: Node) -> bool:
    return bool(node.attributes["auto_pad"].startswith("SAME"))


@ARRANGE.add("IntegerAveragePool")
def integer_average_pool(node: Node) -> Value:
    """TOSA averages two axes at most, adds in 32 bits, and multiplies by a reciprocal."""
    (x, *zeros), operator = node.operands, node.operator
    assert isinstance(operator, IntegerAveragePool)
    axes = _axes(node, x, node.output.static_shape[1:-1])
    kernel = [axis.kernel for axis in axes]
    is_short = has_short_sums(kernel, x.dtype)
    fits = operator.reciprocal and math.prod(kernel) << 8 * x.dtype.itemsize <= 2**31
    if len(axes) > 2 or not (is_short or fits):
        return replace(operator, reciprocal=operator.reciprocal * (not is_short)).body(
            node.operands
        )[0]
    return _axis_by_axis(functools.partial(_average, zero_points(zeros)), x, axes)


def _axes(node: Node, x: Value, counts: Sequence[int]) -> list[Axis]:
    image = x.static_shape[1:-1]
    return Axis.all_of(node.attributes, image, node.attributes.get("kernel_shape") or image, counts)


def _axis_by_axis(
    pool: Callable[[Value, Sequence[Axis]], Value], x: Value, axes: Sequence[Axis]
) -> Value:
    if len(axes) <= 2:
        return pool(x, axes)
    for index, axis in enumerate(axes, 1):
        before, (size, *after) = x.static_shape[:index], x.static_shape[index:]
        pooled = pool(x.reshape([math.prod(before), size, math.prod(after)]), [axis])
        x = pooled.reshape([*before, axis.count, *after])
    return x


def _maximum(node: Node, x: Value, axes: Sequence[Axis]) -> Value:
    if all(a.dilation == 1 and max(a.before, a.after(n)) < a.kernel for a, n in _sized(x, axes)):
        return _pool("MAX_POOL2D", x, axes, nan_mode=nan_mode(node))
    least = -np.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min
    nan = node.attributes.get("nan")
    return by_taps(lambda *taps: node.op.Max(*taps, nan=nan), x, axes, least)


def _average(zeros: Sequence[Operand], x: Value, axes: Sequence[Axis]) -> Value:
    if any(max(axis.before, axis.after(size)) >= axis.kernel for axis, size in _sized(x, axes)):
        raise FerryError("a window lies wholly in the padding")
    return _pool("AVG_POOL2D", x, axes, *zeros, acc_type="FP32" if x.dtype in FLOATS else "INT32")


def _sized(x: Value, axes: Sequence[Axis]) -> list[tuple[Axis, int]]:
    return list(zip(axes, x.static_shape[1:-1], strict=True))


def _pool(name: str, x: Value, axes: Sequence[Axis], *zeros: Operand, **settings: str) -> Value:
    batch, *_, channels = x.static_shape
    x, both, window = covered(x, axes)
    shape, kernel = [batch, *(axis.count for axis in both), channels], [a.kernel for a in both]
    y = tosa(name, x, *zeros, shape=shape, dtype=x.dtype, kernel=kernel, **window, **settings)
    return reshaped(y, [batch, *(axis.count for axis in axes), channels])
