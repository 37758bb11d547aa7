"""Indexing by arrays and masks, and the functions that pick elements by their positions."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.building.idioms import true_coordinates
from onnx_ferry.graphs.building.indexing import basic_index
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.numpy.creation import broadcast_arrays, places
from onnx_ferry.graphs.numpy.operands import (
    Size,
    Table,
    along_axis,
    axes_of,
    ravel,
    required,
    reshaped,
    size_of,
    sizes_of,
    stretched,
    tensor,
)
from onnx_ferry.graphs.numpy.shaping import moveaxis, stack
from onnx_ferry.graphs.types.permutations import to_front
from onnx_ferry.graphs.value import Value

TABLE = Table()


@TABLE.add(np.ndarray.__getitem__)
def _getitem(x: Value, given: Sequence[Any]) -> Value:
    """The slices first, and then the arrays. Beside an array, an integer counts as one."""
    basic: list[Any] = []
    arrays: list[Value | None] = []
    is_array = [not (item is None or item is ... or isinstance(item, slice)) for item in given]
    items = [_index(x, item) if flag else item for item, flag in zip(given, is_array, strict=True)]
    rest = x.ndim - sum(_width(item) for item in items)
    for item in items:
        if not isinstance(item, Value):
            basic.append(item)
            arrays += [None] * (rest if item is ... else 1)
        elif _width(item):
            basic += [slice(None)] * _width(item)
            arrays.append(item)
        else:  # A mask without axes makes one.
            basic.append(None)
            arrays.append(item[None])
    x, axis = basic_index(x, basic), 0
    for item in arrays:
        if item is not None and item.dtype == bool:
            for i, size in enumerate(sizes_of(item)):
                x = required(
                    x, size == size_of(x, axis + i), "a mask differs from its axes in size"
                )
        elif item is not None:
            _check_range(x, axis, item)
        axis += 1 if item is None else _width(item)
    where = np.flatnonzero(is_array)
    return advanced_index(x, arrays, is_parted=bool(np.ptp(where) >= len(where)))


def _index(x: Value, item: Any) -> Value:
    is_empty = isinstance(item, (list, tuple, range)) and not item
    index = tensor(x.builder, np.zeros(0, np.int64) if is_empty else item)
    if index.dtype.kind not in "biu":
        raise FerryError(f"indices must be integers or a mask, got {index.type}")
    return index


def _width(item: Any) -> int:
    """The number of axes that an index takes."""
    if isinstance(item, Value):
        return item.ndim if item.dtype == bool else 1
    return int(isinstance(item, slice))


def _check_range(x: Value, axis: int, index: Value) -> None:
    """The node checks the others as it runs."""
    if index.constant is not None and isinstance(size := x.shape[axis], int):
        for wrong in index.constant[(index.constant < -size) | (index.constant >= size)]:
            raise FerryError(f"index {wrong} is out of range for axis {axis} of {x.type}")


def advanced_index(x: Value, indices: Sequence[Value | None], is_parted: bool = False) -> Value:
    """None keeps an axis. The indices' axes come first if they are parted, by such an axis too."""
    columns = columns_of(indices)
    if len(columns) == 1:
        ((axis, column),) = columns.items()
        return x.builder.op.Gather(x, column, axis=axis)
    coordinates, axes, place = by_coordinates(columns)
    y = x.builder.op.GatherND(transposed(x, to_front(x.ndim, axes)), coordinates)
    own = range(coordinates.ndim - 1)
    return y if is_parted else moveaxis(y, own, [place + axis for axis in own])


def columns_of(indices: Sequence[Value | None]) -> dict[int, Value]:
    """For each axis that is indexed, the positions along it."""
    columns: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if index is not None:
            parts = nonzero(index) if index.dtype == bool else [index.astype(np.int64)]
            columns |= dict(enumerate(parts, axis))
        axis += 1 if index is None else _width(index)
    return columns


def by_coordinates(columns: dict[int, Value]) -> tuple[Value, list[int], int]:
    """Coordinates along a last axis, the axes that they address, and their place in the result."""
    axes = list(columns)
    is_adjacent = axes[-1] - axes[0] == len(axes) - 1
    return stack(broadcast_arrays(*columns.values()), -1), axes, axes[0] * is_adjacent


@TABLE.add(np.nonzero)
def nonzero(a: Value) -> tuple[Value, ...]:
    a = required(a, a.ndim > 0, "takes no scalar")
    return tuple(a.builder.op.NonZero(a.astype(bool)))


@TABLE.add(np.take)
def take(a: Value, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Value:
    (a, axis), index = along_axis(a, axis), _index(a, indices)
    if ("raise", "wrap", "clip").index(mode):
        index, size = index.astype(np.int64), size_of(a, axis)
        index = index % size if mode == "wrap" else xp.clip(index, 0, size - 1)
    _check_range(a, axis, index)
    return a.builder.op.Gather(a, index.astype(np.int64), axis=axis)


@TABLE.add(np.take_along_axis)
def take_along_axis(arr: Value, indices: Value, axis: int | None = -1) -> Value:
    arr, axis = along_axis(arr, axis)
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise FerryError(f"needs integers with as many axes as {arr.type}, got {indices.type}")
    _check_range(arr, axis, indices)
    others = [i - arr.ndim for i in range(arr.ndim) if i != axis]
    source, index = (
        stretched(arr, indices, others),
        stretched(indices.astype(np.int64), arr, others),
    )
    return arr.builder.op.GatherElements(source, index, axis=axis)


@TABLE.add(np.compress)
def _compress(condition: Value, a: Value, axis: int | None = None) -> Value:
    (chosen,) = nonzero(condition)
    return take(a, chosen, axis)


@TABLE.add(np.delete)
def _delete(arr: Value, obj: Any, axis: int | None = None) -> Value:
    (arr, axis), op = along_axis(arr, axis), arr.builder.op
    size = size_of(arr, axis)
    if isinstance(size, int) and not isinstance(obj, Value):
        return take(arr, np.delete(np.arange(size), obj), axis)
    every = places(arr.builder, size)
    gone = ravel(every[obj if isinstance(obj, slice) else _index(arr, obj)])
    kept = op.ScatterElements(xp.ones_like(every), gone, xp.zeros_like(gone))
    return _compress(kept, arr, axis)


@TABLE.add(np.unravel_index)
def _unravel_index(indices: Value, shape: Any) -> tuple[Value, ...]:
    rest, results = indices.astype(np.int64), []
    for size in [*shape][::-1] if isinstance(shape, (list, tuple)) else [shape]:
        rest, position = xp.divmod(rest, size)
        results.append(position)
    return tuple(required(x, rest == 0, "an index is out of range") for x in results[::-1])


def _lower(m: Value, k: Size) -> Any:
    return xp.tri(*(sizes_of(m) * 2)[-2:], k, bool, like=m)


def diagonal_places(
    x: Value, offset: int, axis1: int, axis2: int
) -> tuple[Value, Value, list[int]]:
    """`x` with the two axes last and joined, the diagonal's places there, and the permutation."""
    pair = axes_of(x, (axis1, axis2))
    perm = [*to_front(x.ndim, pair)[2:], *pair]
    *batch, rows, columns = sizes_of(x := transposed(x, perm))
    top, left = max(-offset, 0), max(offset, 0)
    steps = places(x.builder, xp.minimum(rows - top, columns - left))
    return reshaped(x, [*batch, rows * columns]), (steps + top) * columns + (steps + left), perm


@TABLE.add(np.diagonal)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    joined, positions, _ = diagonal_places(a, offset, axis1, axis2)
    return a.builder.op.Gather(joined, positions, axis=-1)


@TABLE.add(np.diag)
def _diag(v: Value, k: int = 0) -> Any:
    if v.ndim != 1:
        return diagonal(required(v, v.ndim == 2, "takes a vector or a matrix"), k)
    row = xp.pad(v, (max(operator.index(k), 0), max(-k, 0)))
    return xp.where(xp.eye(size_of(row, 0), k=k, dtype=bool, like=v), row, np.zeros((), v.dtype))


TABLE |= {
    np.argwhere: lambda a: true_coordinates(a),
    np.flatnonzero: lambda a: nonzero(ravel(a))[0],
    np.extract: lambda condition, arr: _compress(ravel(condition), arr),
    np.tril: lambda m, k=0: xp.where(_lower(m, k), m, np.zeros((), m.dtype)),
    np.triu: lambda m, k=0: xp.where(_lower(m, k - 1), np.zeros((), m.dtype), m),
    np.linalg.diagonal: lambda x, *, offset=0: diagonal(x, offset, -2, -1),
}
