"""Indexing nodes that onnxruntime gets wrong."""

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size, flatten, product
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.targets import dtypes, widen
from onnx_ferry.graphs.types.tensor_type import STRING
from onnx_ferry.graphs.value import Value

REPAIRS = Rewrites()
FAULTS = Rewrites()
"""Repairs that suit any model."""


@FAULTS.add("Gather")
def gather_strings(node: Node) -> Replacement:
    """The kernel copies only the first string of each slice."""
    op, (x, indices) = node.op, node.operands
    if not node.is_typed or x.dtype != STRING:
        return None
    if node.attributes["axis"] in (-1, len(x.type.shape or ()) - 1):
        return None
    places = op.Range(0, op.Size(x), 1).reshape(op.Shape(x))
    return op.Gather(flatten(x), node.again(places, indices)[0])


@REPAIRS.add(like.Expand("x", "shape"))
def empty_first(node: Node, x: Value, shape: Value) -> Replacement:
    """The optimizer drops a node whose sizes are all below 2, though a 0 empties an axis."""
    if shape.constant is None or x.type.shape is None:
        return None
    sizes = zip(range(-1, -x.ndim - 1, -1), shape.constant[::-1], strict=False)
    axes = [axis for axis, size in sizes if size == 0 and x.shape[axis] != 0]
    zeros = [0] * len(axes)
    return node.again(node.op.Slice(x, zeros, zeros, axes), shape) if axes else None


@REPAIRS.add("NonZero")
def scalar_coordinates(node: Node) -> Replacement:
    """The kernel takes a scalar for a vector."""
    (x,) = node.operands
    if x.type.shape != ():
        return None
    return node.op.Slice(node.op.NonZero(x.reshape([1])), [0], [0], [0])


@REPAIRS.add(*(like.ScatterND(reduction=name) for name in ("add", "max", "min", "mul")))
def scatter_in_order(node: Node) -> Value:
    """The kernel's threads race where a reduction meets an index twice."""
    op, (x, indices, updates), reduction = node.op, node.operands, node.attributes["reduction"]
    target, positions, rows = scattered_rows(x, indices, updates)
    spread = op.Expand(op.Unsqueeze(positions, [1]), op.Shape(rows))
    y = op.ScatterElements(target, spread, rows, reduction=reduction)
    return y.reshape(op.Shape(x))


def scattered_rows(x: Value, indices: Value, updates: Value) -> tuple[Value, Value, Value]:
    """ScatterND's inputs as a matrix, a vector of its row numbers, and a row for each."""
    op, (positions, row_count) = x.builder.op, row_numbers(x, indices)
    width = product(op.Slice(op.Shape(x), op.Shape(indices, start=-1), [np.iinfo(np.int32).max]))
    return x.reshape([row_count, width]), positions, updates.reshape([op.Size(positions), width])


def row_numbers(x: Value, indices: Value) -> tuple[Value, Value]:
    """Which slices of `x` ScatterND's `indices` name, and how many slices there are."""
    op = x.builder.op
    if (indices.type.shape or [None])[-1] == 1:
        return flatten(indices.astype(np.int64)), axis_size(x, 0)
    sizes = op.Slice(op.Shape(x), [0], op.Shape(indices, start=-1))
    places = op.Range(0, count := product(sizes), 1).reshape(sizes)
    return flatten(op.GatherND(places, indices.astype(np.int64))), count


@FAULTS.add("ScatterElements")
def scatter_half_floats(node: Node) -> Replacement:
    """The kernel moves 16-bit floats, but computes with none."""
    return None if node.attributes["reduction"] == "none" else widen(node, dtypes("f4"))
