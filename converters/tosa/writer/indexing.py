"""Gathers and scatters, as GATHER and SCATTER of the rows of [batch, rows, width] tensors."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, elementwise, tosa
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.allowance import spend
from onnx_ferry.graphs.decompositions.steps import known, reshaped, sliced, transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import BatchGather

ARRANGE, SELECT = Lowerings(), Lowerings()

_MOST_PAIRS: Final = 2**24


@ARRANGE.add("Gather")
def gather_as_slice(node: Node) -> Value | None:
    x, indices = node.operands
    axis = node.attributes["axis"] % x.ndim
    if indices.constant is None or indices.ndim > 1 or not indices.constant.size:
        return None
    places = known(_wrapped(indices, x.static_shape[axis]), "indices").ravel()
    first, last, steps = int(places[0]), int(places[-1]), {*np.diff(places).tolist()} or {1}
    if len(steps) > 1 or min(steps) < 1 or first < 0 or last >= x.static_shape[axis]:
        return None
    y = sliced(x, axis, first, last + 1, steps.pop())
    return y if indices.ndim else node.op.Squeeze(y, [axis])


@SELECT.add("Gather")
def gather(node: Node) -> Value:
    x, indices = node.operands
    axis = node.attributes["axis"] % x.ndim
    y = _take(x, _wrapped(indices, x.static_shape[axis]), axis, 0)
    return reshaped(y, node.output.static_shape)


@SELECT.add("BatchGather")
def batch_gather(node: Node) -> Value:
    op, operator, (x, indices) = node.op, node.operator, node.operands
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


@SELECT.add("GatherElements")
def gather_elements(node: Node) -> Value:
    x, indices = node.operands
    places = _element_places(x, indices, node.attributes["axis"] % x.ndim)
    return reshaped(_take(x.reshape([-1]), places, 0, 0), indices.static_shape)


@SELECT.add("GatherND")
def gather_nd(node: Node) -> Value:
    (x, indices), batch = node.operands, node.attributes["batch_dims"]
    sizes = x.static_shape[batch : batch + indices.static_shape[-1]]
    rows = x.reshape([*x.static_shape[:batch], math.prod(sizes), -1])
    y = _take(rows, _row_numbers(indices, sizes), batch, batch)
    return reshaped(y, node.output.static_shape)


@SELECT.add("ScatterElements", "ScatterND")
def scatter(node: Node) -> Value:
    x, indices, updates = node.operands
    if node.op_type == "ScatterND":
        sizes = x.static_shape[: indices.static_shape[-1]]
        places = _row_numbers(indices, sizes)
    else:
        sizes = x.static_shape
        places = _element_places(x, indices, node.attributes["axis"] % x.ndim)
    rows, places = _stored(x).reshape([1, math.prod(sizes), -1]), places.reshape([1, -1])
    updates = _stored(updates).reshape([*places.static_shape, -1])
    if (reduction := node.attributes["reduction"]) == "none":
        y = tosa("SCATTER", rows, places, updates)
    else:
        y = _combined(rows, places, updates, reduction)
    return y.reshape(x.static_shape).astype(x.dtype)


def _combined(rows: Value, places: Value, updates: Value, reduction: str) -> Value:
    """SCATTER takes no index twice, so each row meets every update."""
    op, (_, count, _) = rows.builder.op, rows.static_shape
    if count * math.prod(updates.static_shape) > _MOST_PAIRS:
        raise FerryError(f"TOSA's SCATTER has no reduction, and this {reduction!r} is too large")
    spend(rows, "rows", entries=count)
    is_hit = places.reshape([1, -1, 1]) == np.arange(count, dtype=np.int32).reshape(-1, 1, 1)
    own = rows.reshape([count, 1, -1])
    name, neutral = {"add": ("Sum", 0), "mul": ("Prod", 1)}.get(reduction, (reduction.title(), own))
    terms = op.Concat(own, op.Where(is_hit, updates, neutral), axis=1)
    return op[f"Reduce{name}"](terms, [1], overflow="wrap" if reduction == "add" else None)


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


def _wrapped(indices: Value, sizes: int | Sequence[int]) -> Value:
    """Counted from the front, in int32, which holds any index that is in range."""
    is_signed = range_of(indices).low < 0
    indices, counts = indices.astype(np.int32), np.array(sizes, np.int32)
    if not is_signed:
        return indices
    turns = indices.builder.op.Where(indices < 0, counts, np.int32(0))
    if indices.constant is not None:
        return indices + turns
    return assume(elementwise("ADD", indices, turns), Range(0, int(counts.max()) - 1))


def _row_numbers(coordinates: Value, sizes: Sequence[int]) -> Value:
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int32)
    return coordinates.builder.op.ReduceSum(_wrapped(coordinates, sizes) * strides, [-1])


def _element_places(x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened `x` each index points."""
    strides = [math.prod(x.static_shape[index + 1 :]) for index in range(x.ndim)]
    places = _wrapped(indices, x.static_shape[axis]) * strides[axis]
    spend(x, "positions", entries=sum(indices.static_shape))
    for index, grid in enumerate(np.indices(indices.static_shape, np.int32, sparse=True)):
        if index != axis and grid.size > 1:
            places += grid * np.int32(strides[index])
    return places
