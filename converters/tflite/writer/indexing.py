"""Gathers and scatters. TensorFlow Lite's indices never count from the end."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import INT32, builtin
from onnx_ferry.graphs.building.idioms import axes_size, axis_size
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.targets import decompose
from onnx_ferry.graphs.types.permutations import inverse, with_last
from onnx_ferry.graphs.types.tensor_type import TensorType, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import BatchGather

ARRANGE, SELECT = Lowerings(), Lowerings()


def _from_the_front(indices: Value, sizes: Value) -> Value:
    """One that is out of range stays so, and stops the run."""
    if range_of(indices).low < 0:
        indices = indices.builder.op.Where(
            indices < 0, indices + sizes.astype(indices.dtype), indices
        )
    return indices.astype(INT32) if indices.constant is not None else indices


@ARRANGE.add("Gather")
def gather_as_slice(node: Node, x: Value, _: Value) -> Sequence[Value] | None:
    return None if static(x.shape) is None else decompose(node)


@SELECT.add("Gather")
def gather(node: Node, x: Value, indices: Value, *, axis: int) -> Value:
    indices = _from_the_front(indices, axis_size(x, axis))
    return builtin("GATHER", x, indices, result=node.output.type, axis=axis % x.ndim)


@ARRANGE.add("BatchGather")
def gather_by_batch(node: Node, x: Value, indices: Value) -> Sequence[Value]:
    operator = node.operator
    assert isinstance(operator, BatchGather)
    if operator.out_of_range == "zero":
        return operator.body([x, indices])
    indices = indices if indices.dtype.itemsize >= 4 else indices.astype(INT32)
    axis, batches = operator.axis % x.ndim, operator.batch_dims
    if not batches and (operator.wrap_negative or range_of(indices).low >= 0):
        return [node.op.Gather(x, indices, axis=axis)]
    if operator.wrap_negative:
        indices = _from_the_front(indices, axis_size(x, axis))
    batches += indices.ndim * (batches < 0)
    return [builtin("GATHER", x, indices, result=node.output.type, axis=axis, batch_dims=batches)]


@ARRANGE.add("GatherElements")
def gather_elements(node: Node, x: Value, indices: Value, *, axis: int) -> Value:
    """With the axis last, all the others are batches."""
    order = with_last(axis, x.ndim)
    x, indices = transposed(x, order), transposed(indices, order)
    if x.shape[:-1] != indices.shape[:-1] or static(x.shape[:-1]) is None:
        x = node.op.Slice(x, [0] * (x.ndim - 1), node.op.Shape(indices, end=-1))
    indices, result = _from_the_front(indices, axis_size(x, -1)), TensorType(x.dtype, indices.shape)
    y = builtin("GATHER", x, indices, result=result, axis=x.ndim - 1, batch_dims=x.ndim - 1)
    return transposed(y, inverse(order))


@SELECT.add("GatherND")
def gather_nd(node: Node, x: Value, indices: Value, *, batch_dims: int) -> Value:
    op, end = node.op, batch_dims + _depth(indices)
    indices = _from_the_front(indices, op.Shape(x, start=batch_dims, end=end))
    if not batch_dims:
        return builtin("GATHER_ND", x, indices, result=node.output.type)
    rows = x.reshape(
        [op.Shape(x, end=batch_dims), axes_size(x, batch_dims, end), op.Shape(x, start=end)]
    )
    numbers = _row_numbers(x, indices, batch_dims)
    return builtin(
        "GATHER", rows, numbers, result=node.output.type, axis=batch_dims, batch_dims=batch_dims
    )


def _depth(indices: Value) -> int:
    return (
        indices[(0,) * (indices.ndim - 1)].static_shape[0]
        if indices.shape[-1] is None
        else int(indices.shape[-1])
    )


def _row_numbers(x: Value, indices: Value, first: int) -> Value:
    """Among the axes of `x` from `first` that the indices name, taken as one."""
    end = first + _depth(indices)
    strides = x.builder.vector(*(axes_size(x, axis + 1, end) for axis in range(first, end)))
    return x.builder.op.ReduceSum(indices.astype(INT32) * strides.astype(INT32), [-1], keepdims=0)


@ARRANGE.add("ScatterElements")
def scatter_elements(
    node: Node, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value:
    op, axis = node.op, axis % x.ndim
    places = _from_the_front(indices, axis_size(x, axis)).astype(np.int64) * axes_size(
        x, axis + 1, None
    )
    for other in {*range(x.ndim)} - {axis}:
        steps = op.Range(0, axis_size(indices, other), 1) * axes_size(x, other + 1, None)
        places += steps.reshape([-1, *[1] * (x.ndim - 1 - other)])
    y = op.ScatterND(
        x.reshape([-1]), places.reshape([-1, 1]), updates.reshape([-1]), reduction=reduction
    )
    return y.reshape(op.Shape(x))


@SELECT.add("ScatterND")
def scatter_nd(
    node: Node, x: Value, indices: Value, updates: Value, *, reduction: str
) -> Sequence[Value] | None:
    """Without a reduction, each row is gathered from the last update that names it, or itself."""
    op, depth = node.op, _depth(indices)
    if reduction not in ("none", "add") or (reduction == "add" and x.dtype == np.bool_):
        return decompose(node)
    indices = _from_the_front(indices, op.Shape(x, end=depth))
    numbers = _row_numbers(x, indices, 0).reshape([-1])
    count, width = axes_size(x, 0, depth), axes_size(x, depth, None)
    rows, given = x.reshape([count, width]), updates.reshape([op.Size(numbers), width])
    if reduction == "add":
        shape = op.Shape(rows).astype(INT32)
        y = rows + builtin("SCATTER_ND", numbers[:, None], given, shape, result=rows.type)
    else:
        own, later = (
            op.Range(a, b, 1).astype(INT32)
            for a, b in ((0, count), (count, count + op.Size(numbers)))
        )
        last = builtin("UNSORTED_SEGMENT_MAX", later, numbers, count.astype(INT32), result=own.type)
        y = builtin("GATHER", op.Concat(rows, given, axis=0), op.Max(own, last), result=rows.type)
    return [y.reshape(op.Shape(x))]
