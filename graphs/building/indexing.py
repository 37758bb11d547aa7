"""NumPy's basic indexing in standard operators."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.symbolic import SymbolicSize
from onnx_ferry.graphs.types.tensor_type import STRING, Dim
from onnx_ferry.graphs.value import Index, Value

_END: Final = np.iinfo(np.int64).max
_Range = tuple[int | Value, int | Value, int | Value]


def is_advanced(index: Index) -> bool:
    """Whether it is a mask or an array of positions."""
    if isinstance(index, (Value, np.ndarray, np.generic)):
        return bool(index.dtype == bool or index.ndim)
    return isinstance(index, (bool, list, tuple, range))


def basic_index(x: Value, indices: Sequence[Index]) -> Value:
    """`x[*indices]`. An integer, or any part of a slice, may be a scalar value."""
    consumed = sum(index is not None and index is not ... for index in indices)
    if sum(index is ... for index in indices) > 1:
        raise FerryError("an index may have only one ellipsis")
    if consumed > x.ndim:
        raise FerryError(f"{consumed} indices are too many for {x.type}")

    slices: dict[int, slice] = {}
    picks: dict[int, int | Value] = {}
    new_axes: list[int] = []
    axis = 0
    for index in indices:
        if index is ...:
            axis += x.ndim - consumed
        elif index is None:
            new_axes.append(axis - len(picks) + len(new_axes))
        elif isinstance(index, slice):
            slices[axis] = index
            axis += 1
        else:
            picks[axis] = position = _integer(index)
            size = x.shape[axis]
            if isinstance(position, int) and isinstance(size, int) and not -size <= position < size:
                raise FerryError(f"index {position} is out of range for axis {axis} of {x.type}")
            axis += 1

    y = _slice(x, slices)
    for axis, position in reversed(picks.items()):
        y = _pick(y, axis, position)
    return x.builder.op.Unsqueeze(y, new_axes) if new_axes else y


def _integer(index: Any) -> int | Value:
    if isinstance(index, int) and not isinstance(index, bool):
        return max(-_END, min(index, _END))
    if isinstance(index, SymbolicSize):
        return index.number
    if not isinstance(index, (Value, np.ndarray, np.integer)) or not _is_integer(index):
        raise FerryError(f"an index is an integer, a slice, an array, None or ..., got {index!r}")
    if not isinstance(index, Value):
        return _integer(int(index))
    return index.astype(np.int64) if index.constant is None else _integer(index.constant)


def _is_integer(tensor: Any) -> bool:
    return tensor.dtype.kind in "iu" and not tensor.shape


def _slice(x: Value, slices: dict[int, slice]) -> Value:
    shape, ranges = list(x.type.shape or ()), {}
    for axis, item in slices.items():
        bounds, shape[axis] = _range(x, axis, item)
        if bounds is not None:
            ranges[axis] = bounds
    if not ranges:
        return x
    builder = x.builder
    starts, stops, steps = (builder.vector(*row) for row in zip(*ranges.values(), strict=True))
    return builder.refine(builder.op.Slice(x, starts, stops, list(ranges), steps), tuple(shape))


def _range(x: Value, axis: int, item: slice) -> tuple[_Range | None, Dim]:
    """What Slice must be told, or None if it would change nothing; and the size that is left."""
    size, step = (x.type.shape or ())[axis], 1 if item.step is None else _integer(item.step)
    if isinstance(step, int) and step == 0:
        raise FerryError("a stride must not be zero")
    op, backwards = x.builder.op, step < 0
    first: int | Value
    past: int | Value
    if isinstance(backwards, Value):
        first, past = -backwards.astype(np.int64), op.Where(backwards, np.int64(-_END), _END)
    else:
        first, past = (-1, -_END) if backwards else (0, _END)
    start = first if item.start is None else _integer(item.start)
    stop = past if item.stop is None else _integer(item.stop)
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        if (start, stop, abs(step)) == (first, past, 1) and size != 0:
            return None if step == 1 else (start, stop, step), size
        if isinstance(size, int):
            taken = range(size)[start:stop:step]
            if len(taken) < 2:
                return (taken[0], taken[0] + 1, 1) if taken else (0, 0, 1), len(taken)
            return (taken.start, past if taken.stop < 0 else taken.stop, step), len(taken)
        if start >= -1 and stop < np.iinfo(np.int32).max:
            return (start, stop, step), None
    if backwards is not False:
        # Both leave nothing. But ONNX moves such a start to the first element, and onnxruntime
        # takes the largest integers for "to the very end" in either direction.
        length = axis_size(x, axis)
        nothing = (start < -length) | (stop >= length)
        stop = op.Where(nothing if backwards is True else nothing & backwards, length, stop)
    return (start, stop, step), None


def _pick(x: Value, axis: int, position: int | Value) -> Value:
    op = x.builder.op
    if x.dtype != STRING:
        return op.Gather(x, position, axis=axis)
    # onnxruntime's Gather copies only the first string of each slice.
    stop = op.Where(op.Equal(position, -1), _END, op.Add(position, 1))
    return op.Squeeze(_slice(x, {axis: slice(position, stop)}), [axis])
