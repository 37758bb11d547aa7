"""Pools, of floats and of integers."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_ferry.converters.tosa.writer.convolutions import covered, zero_points
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, nan_mode, tosa
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.windows import (
    Axis,
    average_by_taps,
    axis_by_axis,
    by_taps,
    with_counted_padding,
)
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool, has_short_sums
from onnx_ferry.ops.windows import channels_first, channels_last

ARRANGE = Lowerings()


@ARRANGE.add("MaxPool")
def max_pool(node: Node, x: Value) -> Sequence[Value | None]:
    if any(y.ir.uses() or y.ir.is_graph_output() for y in node.outputs[1:]):
        raise FerryError("TOSA's pool gives no indices")
    y = max_pool_channels_last(node, channels_last(x))
    return [channels_first(y), None][: len(node.outputs)]


@ARRANGE.add("IntegerMaxPool")
def max_pool_channels_last(node: Node, x: Value) -> Value:
    return axis_by_axis(functools.partial(_maximum, node), x, node.window_axes())


@ARRANGE.add("AveragePool")
def average_pool(node: Node, x: Value) -> Value:
    x, axes = with_counted_padding(channels_last(x), node.window_axes(), node.attributes)
    if any(axis.dilation > 1 for axis in axes):
        return channels_first(average_by_taps(x, axes))
    zeros = [np.zeros(1, x.dtype)] * 2
    return channels_first(axis_by_axis(functools.partial(_average, zeros), x, axes))


@ARRANGE.add("IntegerAveragePool")
def integer_average_pool(node: Node, x: Value, *zeros: Value) -> Value:
    """TOSA averages two axes at most, adds in 32 bits, and multiplies by a reciprocal."""
    operator, axes = node.operator, node.window_axes()
    assert isinstance(operator, IntegerAveragePool)
    kernel = [axis.kernel for axis in axes]
    is_short = has_short_sums(kernel, x.dtype)
    fits = operator.reciprocal and math.prod(kernel) << 8 * x.dtype.itemsize <= 2**31
    if len(axes) > 2 or not (is_short or fits):
        spelled = replace(operator, reciprocal=0) if is_short else operator
        return spelled.body(node.operands)[0]
    return axis_by_axis(functools.partial(_average, zero_points(zeros)), x, axes)


def _maximum(node: Node, x: Value, axes: Sequence[Axis]) -> Value:
    if all(axis.dilation == 1 and max(axis.pads) < axis.kernel for axis in axes):
        return _pool("MAX_POOL2D", x, axes, nan_mode=nan_mode(node))
    least = -np.inf if x.dtype in FLOATS else np.iinfo(x.dtype).min
    nan = node.attributes.get("nan")
    return by_taps(lambda *taps: node.op.Max(*taps, nan=nan), x, axes, least)


def _average(zeros: Sequence[Operand], x: Value, axes: Sequence[Axis]) -> Value:
    if any(max(axis.pads) >= axis.kernel for axis in axes):
        raise FerryError("a window lies wholly in the padding")
    return _pool("AVG_POOL2D", x, axes, *zeros, acc_type="FP32" if x.dtype in FLOATS else "INT32")


def _pool(name: str, x: Value, axes: Sequence[Axis], *zeros: Operand, **settings: str) -> Value:
    batch, *_, channels = x.static_shape
    x, window = covered(x, axes)
    shape, kernel = [batch, *(axis.count for axis in axes), channels], [a.kernel for a in axes]
    return tosa(name, x, *zeros, shape=shape, kernel=kernel, **window, **settings)
