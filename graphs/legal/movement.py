"""Indexing nodes that onnxruntime gets wrong."""

import numpy as np

from onnx_ferry.graphs.building.idioms import axes_size, flatten
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING
from onnx_ferry.graphs.value import Value

REPAIRS = Rewrites()


@REPAIRS.add("Gather")
def gather_strings(node: Node) -> Replacement:
    """The kernel copies only the first string of each slice."""
    op, (x, indices) = node.op, node.operands
    if x.dtype != STRING or len(x.type.shape or ()) == 1:
        return None
    places = op.Range(0, op.Size(x), 1).reshape(op.Shape(x))
    return op.Gather(flatten(x), node.again(places, indices)[0])


@REPAIRS.add("DFT")
def lone_signal(node: Node) -> Replacement:
    """1.18 takes the samples of a signal without a batch for a batch too."""
    x, length, axis = [*node.inputs, None, None][:3]
    if x is None or len(x.type.shape or ()) != 2 or axis is None:
        return None
    return node.op.Squeeze(node.again(x[None], length, node.builder.constant(np.int64(1)))[0], [0])


@REPAIRS.add("NonZero")
def scalar_coordinates(node: Node) -> Replacement:
    """The kernel takes a scalar for a vector."""
    (x,) = node.operands
    if x.type.shape != ():
        return None
    return node.op.Slice(node.op.NonZero(x.reshape([1])), [0], [0], [0])


@REPAIRS.add("ScatterND")
def scatter_in_order(node: Node) -> Replacement:
    """The kernel's threads race where a reduction meets an index twice."""
    op, (x, indices, updates), reduction = node.op, node.operands, node.attributes["reduction"]
    if reduction == "none" or not isinstance(indices.shape[-1], int):
        return None
    target, positions, rows = scattered_rows(x, indices, updates)
    spread = op.Expand(op.Unsqueeze(positions, [1]), op.Shape(rows))
    y = op.ScatterElements(target, spread, rows, reduction=reduction)
    return y.reshape(op.Shape(x))


def scattered_rows(x: Value, indices: Value, updates: Value) -> tuple[Value, Value, Value]:
    """ScatterND's inputs as a matrix, a vector of its row numbers, and a row for each."""
    op, depth = x.builder.op, indices.shape[-1]
    assert isinstance(depth, int)
    places = op.Range(0, axes_size(x, 0, depth), 1).reshape(op.Shape(x, end=depth))
    positions = flatten(op.GatherND(places, indices.astype(np.int64)))
    width = axes_size(x, depth, None)
    return (
        x.reshape([op.Size(places), width]),
        positions,
        updates.reshape([op.Size(positions), width]),
    )


@REPAIRS.add("ScatterElements")
def scatter_half_floats(node: Node) -> Replacement:
    """The kernel moves 16-bit floats, but computes with none."""
    x, indices, updates = node.operands
    if node.attributes["reduction"] == "none" or x.dtype not in FLOATS or x.dtype.itemsize > 2:
        return None
    return node.again(x.astype(np.float32), indices, updates.astype(np.float32))[0].astype(x.dtype)
