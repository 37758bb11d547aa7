"""Functions that only move elements."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.numpy.creation import places
from onnx_ferry.graphs.numpy.operands import (
    Axes,
    Size,
    Table,
    along_axis,
    as_sizes,
    axes_of,
    cast,
    leaves,
    promoted,
    ravel,
    required,
    reshaped,
    size_of,
    sizes_of,
    tensor,
)
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

TABLE = Table()


def part(x: Value, axis: int, start: Any, stop: Any, step: int | None = None) -> Value:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


@TABLE.add(np.reshape)
def _reshape(a: Value, shape: Any) -> Value:
    if any(isinstance(x, Value) and x.ndim for x in leaves(shape)):
        return a.reshape([*leaves(shape)])
    return reshaped(a, as_sizes(shape))


@TABLE.add(np.transpose)
def _transpose(a: Value, axes: Axes = None) -> Value:
    perm = axes_of(a, axes)[:: -1 if axes is None else 1]
    return transposed(required(a, len(perm) == a.ndim, "axes don't match array"), perm)


@TABLE.add(np.swapaxes)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    perm, (i,), (j,) = list(range(a.ndim)), axes_of(a, axis1), axes_of(a, axis2)
    perm[i], perm[j] = j, i
    return transposed(a, perm)


@TABLE.add(np.moveaxis)
def moveaxis(a: Value, source: Axes, destination: Axes) -> Value:
    moved = dict(zip(axes_of(a, destination), axes_of(a, source), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return transposed(a, [moved[i] if i in moved else next(others) for i in range(a.ndim)])


@TABLE.add(np.expand_dims)
def expand_dims(a: Value, axis: Any) -> Value:
    axes = normalize_axis_tuple(axis, a.ndim + np.size(axis))
    return a.builder.op.Unsqueeze(a, list(axes)) if axes else a


@TABLE.add(np.squeeze)
def squeeze(a: Value, axis: Axes = None) -> Value:
    if axis is None:
        axis = [index for index, size in enumerate(a.static_shape) if size == 1]
    return a.builder.op.Squeeze(a, axes) if (axes := axes_of(a, axis)) else a


@TABLE.add(np.flip)
def flip(m: Value, axis: Axes = None) -> Value:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@TABLE.add(np.rot90)
def _rot90(m: Value, k: int = 1, axes: Sequence[int] = (0, 1)) -> Value:
    first, second = axes_of(m, axes)
    m = flip(m, ([], [second], [first, second], [first])[k % 4])
    return swapaxes(m, first, second) if k % 2 else m


@TABLE.add(np.roll)
def roll(a: Value, shift: Any, axis: Axes = None) -> Value:
    if axis is None:
        return reshaped(roll(ravel(a), shift, 0), sizes_of(a))
    y, shifts, axes = a, as_sizes(shift), np.ravel(axis).tolist()
    for i, j in np.broadcast(range(len(shifts)), axes):
        size = size_of(a, j := normalize_axis(int(j), a.ndim))
        cut = xp.remainder(-shifts[i], xp.maximum(size, 1))
        y = a.builder.op.Concat(part(y, j, cut, None), part(y, j, None, cut), axis=j)
        y = a.builder.refine(y, a.shape)
    return y


@TABLE.add(np.concatenate)
def concatenate(arrays: Sequence[Value], axis: int | None = 0, *, dtype: Any = None) -> Value:
    parts = promoted(*(map(ravel, arrays) if axis is None else arrays), dtype=dtype)
    return parts[0].builder.op.Concat(*parts, axis=axes_of(parts[0], axis or 0)[0])


@TABLE.add(np.stack)
def stack(arrays: Sequence[Value], axis: int = 0, *, dtype: Any = None) -> Value:
    return concatenate([expand_dims(x, operator.index(axis)) for x in arrays], axis, dtype=dtype)


def _add_ranked(function: Any, *new_axes: Axes) -> None:
    """`new_axes` are those that an array of each rank gets."""

    @TABLE.add(function)
    def ranked(*arys: Value) -> Any:
        results = tuple(expand_dims(x, (*new_axes, *[()] * x.ndim, ())[x.ndim]) for x in arys)
        return results[0] if len(results) == 1 else results


def _add_stack(function: Any, ranked: Any, axis: int) -> None:
    @TABLE.add(function)
    def stacked(tup: Sequence[Value], *, dtype: Any = None) -> Value:
        parts = [*map(ranked, tup)]
        return concatenate(parts, min(axis, parts[0].ndim - 1), dtype=dtype)


_add_ranked(np.atleast_1d, 0)
_add_ranked(np.atleast_2d, (0, 1), 0)
_add_ranked(np.atleast_3d, (0, 1, 2), (0, 2), 2)
_add_stack(np.vstack, np.atleast_2d, 0)
_add_stack(np.hstack, np.atleast_1d, 1)
_add_stack(np.dstack, np.atleast_3d, 2)
_add_stack(np.column_stack, lambda x: x if x.ndim > 1 else ravel(x)[:, None], 1)


@TABLE.add(np.array_split)
def _array_split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    (axis,) = axes_of(ary, axis)
    if isinstance(indices_or_sections, (list, tuple)) or np.ndim(indices_or_sections):
        cuts = as_sizes(indices_or_sections)
    else:
        count, size = operator.index(indices_or_sections), size_of(ary, axis)
        ary = required(ary, count > 0, "number sections must be larger than 0")
        each, extra = size // count, size % count
        cuts = [each * i + xp.minimum(extra, i) for i in range(1, count)]
    return [part(ary, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]


@TABLE.add(np.split)
def _split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    if isinstance(count := indices_or_sections, (int, np.integer)) and count > 0:
        is_even = size_of(ary, axis) % int(count) == 0
        ary = required(ary, is_even, "array split does not result in an equal division")
    return _array_split(ary, indices_or_sections, axis)


def _add_split(function: Any, axis: int) -> None:
    @TABLE.add(function)
    def split(ary: Value, indices_or_sections: Any) -> list[Value]:
        return _split(ary, indices_or_sections, 0 if axis == ary.ndim == 1 else axis)


for _axis, _function in enumerate((np.vsplit, np.hsplit, np.dsplit)):
    _add_split(_function, _axis)


@TABLE.add(np.tile)
def tile(A: Value, reps: Any) -> Value:  # noqa: N803
    counts = as_sizes(reps)
    x = A[(None,) * (len(counts) - A.ndim)]
    counts[:0] = [1] * (x.ndim - len(counts))
    x = required(x, all(n >= 0 for n in counts if isinstance(n, int)), "a count is negative")
    if not counts:
        return x
    shape = (
        None if isinstance(n, Value) else old if n == 1 else old * n if type(old) is int else None
        for old, n in zip(x.shape, counts, strict=True)
    )
    return x.builder.refine(x.builder.op.Tile(x, x.builder.vector(*counts)), tuple(shape))


@TABLE.add(np.repeat)
def _repeat(a: Value, repeats: Any, axis: int | None = None) -> Any:
    a, axis = along_axis(a, axis)
    sizes = sizes_of(a)
    if (counts := tensor(a.builder, repeats)).type.size == 1:
        (count,) = as_sizes(repeats)
        y = tile(expand_dims(a, axis + 1), [count, *[1] * (a.ndim - 1 - axis)])
        return reshaped(y, [*sizes[:axis], sizes[axis] * count, *sizes[axis + 1 :]])
    counts = xp.broadcast_to(counts.astype(np.int64), [sizes[axis]])
    return xp.take(a, repeated_positions(counts), axis)


def repeated_positions(counts: Value) -> Value:
    """Each index of the int64 vector, as often as it says: the number of runs that end before."""
    op = counts.builder.op
    ends = op.CumSum(required(counts, counts >= 0, "repeats must not be negative"), 0)
    blank = xp.zeros_like(counts, shape=op.ReduceSum(counts, keepdims=0) + 1)
    return op.CumSum(op.ScatterElements(blank, ends, xp.ones_like(ends), reduction="add"), 0)[:-1]


@TABLE.add(np.pad)
def _pad(array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise FerryError(f"graph values have no mode {mode!r}")
    builder = array.builder
    widths, fills = _pairs(pad_width, array.ndim), _pairs(constant_values, array.ndim)
    for axis, (before, after) in enumerate(map(as_sizes, widths)):
        array = required(array, (before >= 0) & (after >= 0), "a width is negative")
        if not any(isinstance(n, Value) or n for n in (before, after)):
            continue
        if mode == "constant":
            sides = (
                [(before, after)] if fills[axis][0] is fills[axis][1] else [(before, 0), (0, after)]
            )
            for ends, fill in zip(sides, fills[axis], strict=False):
                array = _padded(array, axis, ends, cast(builder, fill, array.dtype))
            continue
        size = size_of(array, axis)
        array = required(array, (size > 0) | (before + after == 0), "can't extend an empty axis")
        width = before + after
        if (
            mode != "symmetric"
            and isinstance(size, int)
            and isinstance(width, int)
            and width < size
        ):
            array = _padded(array, axis, (before, after), mode=mode)  # It can't go round twice.
            continue
        sources = _sources(places(builder, before + size + after) - before, size, mode)
        array = builder.op.Gather(array, sources, axis=axis)
    return array


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """A number for both ends of each axis, of which any may be a value."""

    def outline(x: Any) -> Any:
        return [*map(outline, x)] if isinstance(x, (list, tuple)) else next(numbers)

    given = given.tolist() if isinstance(given, (np.ndarray, np.generic)) else given
    flat, numbers = [*leaves(given)], itertools.count()
    return [[flat[i] for i in pair] for pair in np.broadcast_to(outline(given), (rank, 2))]


def _padded(
    x: Value, axis: int, ends: Sequence[Size], fill: Value | None = None, mode: str = "constant"
) -> Value:
    y = x.builder.op.Pad(x, x.builder.vector(*ends), fill, [axis], mode=mode)
    return x.builder.refine(y, tuple(None if i == axis else n for i, n in enumerate(x.shape)))


def _sources(position: Value, size: Size, mode: str) -> Any:
    """The place in an axis that each position, which may lie outside, repeats."""
    if mode == "edge":
        return xp.clip(position, 0, size - 1)
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
    position = position.builder.op.Mod(position, xp.maximum(period, 1))
    return (
        position
        if mode == "wrap"
        else xp.minimum(position, period - position - (mode == "symmetric"))
    )


@TABLE.add(np.lib.stride_tricks.sliding_window_view)
def sliding_windows(x: Value, window_shape: Any, axis: Any = None) -> Value:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, None, True)
    for index, width in zip(axes, as_sizes(window_shape), strict=True):
        count = size_of(x, index) - width + 1
        x = required(x, (count > 0) & (width >= 0), "a window must fit into its axis")
        sources = places(x.builder, count)[:, None] + places(x.builder, width)
        x = moveaxis(x.builder.op.Gather(x, sources, axis=index), index + 1, -1)
    return x


TABLE |= {
    np.ravel: lambda a: ravel(a),
    np.flipud: lambda m: flip(m, 0),
    np.fliplr: lambda m: flip(m, 1),
    np.matrix_transpose: lambda x: swapaxes(x, -1, -2),
    np.linalg.matrix_transpose: lambda x: swapaxes(x, -1, -2),
    np.unstack: lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)),
    np.append: lambda arr, values, axis=None: concatenate([arr, values], axis),
}
