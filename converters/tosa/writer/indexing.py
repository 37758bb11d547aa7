"""Gathers and scatters, as GATHER and SCATTER of the rows of [batch, rows, width] tensors."""

import math

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, tosa
from onnx_ferry.graphs.decompositions.indexing import from_the_front, row_numbers
from onnx_ferry.graphs.decompositions.steps import reshaped, transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import BatchGather

SELECT = Lowerings()


@SELECT.add("Gather")
def gather(node: Node, x: Value, indices: Value, *, axis: int) -> Value:
    y = _take(x, _wrapped(indices, x.static_shape[axis]), axis % x.ndim, 0)
    return reshaped(y, node.output.static_shape)


@SELECT.add("BatchGather")
def batch_gather(node: Node, x: Value, indices: Value) -> Value:
    op, operator = node.op, node.operator
    assert isinstance(operator, BatchGather)
    axis = operator.axis % x.ndim
    size, batch_dims = x.static_shape[axis], operator.batch_dims
    batch_dims += indices.ndim if batch_dims < 0 else 0
    if operator.out_of_range == "zero":  # Such indices read a slice of zeros behind the last.
        indices = indices.astype(np.int64)
        inside = (indices >= (-size if operator.wrap_negative else 0)) & (indices < size)
        indices = op.Where(inside, _wrapped(indices, size), size)
        x = op.Pad(x, [0, 1], None, [axis])
    elif operator.wrap_negative:
        indices = _wrapped(indices, size)
    return reshaped(_take(x, indices, axis, batch_dims), node.output.static_shape)


@SELECT.add("GatherND")
def gather_nd(node: Node, x: Value, indices: Value, *, batch_dims: int) -> Value:
    sizes = x.static_shape[batch_dims : batch_dims + indices.static_shape[-1]]
    rows = x.reshape([*x.static_shape[:batch_dims], math.prod(sizes), -1])
    y = _take(rows, row_numbers(indices, sizes), batch_dims, batch_dims)
    return reshaped(y, node.output.static_shape)


@SELECT.add("ScatterND")
def scatter(node: Node, x: Value, indices: Value, updates: Value) -> Value:
    sizes = x.static_shape[: indices.static_shape[-1]]
    rows = _stored(x).reshape([1, math.prod(sizes), -1])
    places = row_numbers(indices, sizes).reshape([1, -1])
    y = tosa("SCATTER", rows, places, _stored(updates).reshape([*places.static_shape, -1]))
    return y.reshape(x.static_shape).astype(x.dtype)


def _take(x: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    """The elements of a gather, in their order and in some shape."""
    shape = x.static_shape
    batch, middle = math.prod(shape[:batch_dims]), math.prod(shape[batch_dims:axis])
    width, count = math.prod(shape[axis + 1 :]), math.prod(indices.static_shape[batch_dims:])
    rows = _stored(x).reshape([batch, middle, shape[axis], width])
    rows = transposed(rows, [0, 2, 1, 3]).reshape([batch, shape[axis], middle * width])
    indices = reshaped(indices.astype(np.int32), [batch, count])
    y = tosa("GATHER", rows, indices, shape=[batch, count, middle * width])
    return transposed(y.reshape([batch, count, middle, width]), [0, 2, 1, 3]).astype(x.dtype)


def _stored(x: Value) -> Value:
    """TOSA 1.0 gathers and scatters no bool."""
    return x.astype(np.int8) if x.dtype.kind == "b" else x


def _wrapped(indices: Value, size: int) -> Value:
    return from_the_front(indices, size) if range_of(indices).low < 0 else indices.astype(np.int32)
