"""Reductions. TOSA reduces one axis at a time, and keeps it."""

import functools
import math
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.convolutions import Operands, convolve
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, nan_mode, tosa
from onnx_ferry.converters.tosa.writer.integers import as_bytes
from onnx_ferry.graphs.decompositions.reductions import reduced_axes
from onnx_ferry.graphs.decompositions.steps import positions, reshaped, sliced
from onnx_ferry.graphs.decompositions.windows import Axis
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

FUSE, SELECT = Lowerings(), Lowerings()

_NAMES: Final = {"Max": "MAX", "Min": "MIN", "Prod": "PRODUCT", "Sum": "SUM"}
_LOGICAL: Final = {"Max": "ANY", "Min": "ALL"}
_MOST_ROWS, _MOST_TAPS = 64, 4096
"""Of a kernel on an Ethos-U."""
_MOST_BANDS, _MOST_WEIGHTS = 64, 2**21


@FUSE.add("ReduceSum")
def sum_by_convolution(node: Node, x: Value, *_: Value, noop_with_empty_axes: int) -> Value | None:
    """An NPU sums only along channels, so an image of bytes meets a depthwise kernel of ones."""
    shape, found = x.static_shape, as_bytes(node, x)
    axes = sorted(reduced_axes(x, node.input(1), noop_with_empty_axes))
    if not found or not axes or axes[-1] - axes[0] >= len(axes):
        return None
    outer, channels = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    rows, width = math.prod(shape[axes[0] : axes[-1]]), shape[axes[-1]]
    height = min(rows, _MOST_ROWS, _MOST_TAPS // max(width, 1))
    is_small = rows <= height * _MOST_BANDS and height * width * channels <= _MOST_WEIGHTS
    if not outer or channels < 2 or rows * width < 2 or not is_small:
        return None
    image = reshaped(found[0], [*([outer, rows] if rows > 1 else [1, outer]), width, channels])
    zeros = [node.builder.constant(np.int8(zero)) for zero in (found[1], 0)]

    def band(start: int) -> Value:
        taps = min(height, rows - start)
        part = sliced(image, 1, start, start + taps) if rows > 1 else image
        ones = node.builder.constant(np.ones((channels, taps, width, 1), np.int8))
        size = part.static_shape[1]
        window = [Axis(size, size - taps + 1, taps), Axis(width, 1, width)]
        sums = convolve(Operands(part, ones, zeros=zeros), window, channels)
        return assume(sums, range_of(x) * (taps * width))

    total = functools.reduce(node.op.Add, map(band, range(0, rows, height)))
    return reshaped(total, node.output.static_shape)


@SELECT.add(*(f"Reduce{kind}" for kind in _NAMES))
def reduction(node: Node, x: Value, *_: Value, noop_with_empty_axes: int) -> Value:
    kind = node.ir.op_type.removeprefix("Reduce")
    axes = reduced_axes(x, node.input(1), noop_with_empty_axes)
    name = (_LOGICAL if x.dtype.kind == "b" else _NAMES)[kind]
    settings = {"nan_mode": nan_mode(node)} if name in ("MAX", "MIN") else {}
    for axis in [axis for axis in axes if x.shape[axis] != 1]:
        shape = [1 if index == axis else size for index, size in enumerate(x.static_shape)]
        x = tosa(f"REDUCE_{name}", x, shape=shape, axis=axis, **settings)
    return reshaped(x, node.output.static_shape)


@SELECT.add("ArgMax", "ArgMin")
def position_of_extreme(node: Node, x: Value, *, axis: int, select_last_index: int) -> Value:
    op, axis, shape = node.op, axis % x.ndim, x.static_shape
    if node.attributes.get("nan") == "first":  # A NaN in the first place wins.
        is_first = positions(x, axis) == 0
        x = op.Where(op.IsNaN(x) & is_first, np.inf if node.op_type == "ArgMax" else -np.inf, x)
    if x.dtype not in FLOATS and (x.dtype.itemsize > 2 or node.op_type == "ArgMin"):
        x = (x == op[node.ir.op_type.replace("Arg", "Reduce")](x, [axis])).astype(np.int8)
    elif node.op_type == "ArgMin":
        x = -x
    if select_last_index:
        x = tosa("REVERSE", x, axis=axis)
    rest = shape[:axis] + shape[axis + 1 :]
    y = tosa("ARGMAX", x, shape=rest, dtype=np.int64, axis=axis, nan_mode=nan_mode(node))
    assume(y, Range(0, shape[axis] - 1))
    return reshaped(shape[axis] - 1 - y if select_last_index else y, node.output.static_shape)
