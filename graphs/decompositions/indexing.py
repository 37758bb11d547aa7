"""Gathers and scatters, in terms of slices and of their plainest forms."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import spend
from onnx_ferry.graphs.decompositions.steps import Entries, sliced
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value

_MOST_PAIRS: Final = 2**24


def from_the_front(indices: Value, sizes: int | Sequence[int]) -> Value:
    """In int32, which holds any index that is in range."""
    op, indices, counts = indices.builder.op, indices.astype(np.int32), np.array(sizes, np.int32)
    turned = op.Min(indices, 0) + counts  # No target has to provide for an overflow.
    return assume(op.Where(indices < 0, turned, indices), Range(0, max(counts.max().item() - 1, 0)))


def row_numbers(coordinates: Value, sizes: Sequence[int]) -> Value:
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int32)
    return coordinates.builder.op.ReduceSum(from_the_front(coordinates, sizes) * strides, [-1])


def _gather(op: StandardOps, x: Value, indices: Value, *, axis: int) -> Value | None:
    """Constant indices at even steps are a slice."""
    if indices.constant is None or indices.ndim > 1 or not indices.constant.size:
        return None
    axis, size = axis % x.ndim, x.static_shape[axis]
    places = np.where(indices.constant < 0, size, 0).ravel() + indices.constant.ravel()
    first, last, steps = int(places[0]), int(places[-1]), {*np.diff(places).tolist()} or {1}
    if len(steps) > 1 or min(steps) < 1 or first < 0 or last >= size:
        return None
    y = sliced(x, axis, first, last + 1, steps.pop())
    return y if indices.ndim else op.Squeeze(y, [axis])


def _scatter_elements(
    op: StandardOps, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value:
    places = _flat_places(x, indices, axis).reshape([-1, 1]).astype(np.int64)
    y = op.ScatterND(x.reshape([-1]), places, updates.reshape([-1]), reduction=reduction)
    return y.reshape(x.static_shape)


def _scatter_nd(
    op: StandardOps, x: Value, indices: Value, updates: Value, *, reduction: str
) -> Value | None:
    """With a reduction, each row meets every update."""
    if reduction == "none":
        return None
    sizes = x.static_shape[: indices.static_shape[-1]]
    count, places = math.prod(sizes), row_numbers(indices, sizes).reshape([1, -1, 1])
    if count * math.prod(updates.static_shape) > _MOST_PAIRS:
        raise FerryError(f"with {reduction!r}, rows times updates may be at most {_MOST_PAIRS}")
    spend(x, "rows", entries=count)
    is_hit = places == np.arange(count, dtype=np.int32).reshape(-1, 1, 1)
    own = x.reshape([count, 1, -1])
    name, neutral = {"add": ("Sum", 0), "mul": ("Prod", 1)}.get(reduction, (reduction.title(), own))
    given = op.Where(is_hit, updates.reshape([*places.static_shape[:2], -1]), neutral)
    terms = op.Concat(own, given, axis=1)
    terms = terms.astype(np.int32) if x.dtype.kind in "iu" and x.dtype.itemsize < 4 else terms
    y = op[f"Reduce{name}"](terms, [1], overflow="wrap" if reduction == "add" else None)
    return y.reshape(x.static_shape)


def _flat_places(x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened `x` each index points."""
    strides = [math.prod(x.static_shape[index + 1 :]) for index in range(x.ndim)]
    places = from_the_front(indices, x.static_shape[axis]) * strides[axis]
    spend(x, "positions", entries=sum(indices.static_shape))
    for index, grid in enumerate(np.indices(indices.static_shape, np.int32, sparse=True)):
        if index != axis % x.ndim and grid.size > 1:
            places += grid * np.int32(strides[index])
    return places


ENTRIES: Final[Entries] = {
    "Gather": _gather,
    "GatherElements": lambda op, x, indices, *, axis: op.Gather(
        x.reshape([-1]), _flat_places(x, indices, axis)
    ),
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
}
