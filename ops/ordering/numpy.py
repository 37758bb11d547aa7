"""NumPy's functions that sort, search, scan or count, on graph values."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.numpy.operands import (
    Axes,
    Scalar,
    Size,
    Table,
    along_axis,
    axes_of,
    count_of,
    inexact,
    is_weak,
    promoted,
    required,
    reshaped,
    size_of,
    tensor,
)
from onnx_ferry.graphs.numpy.reductions import accumulator
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.distinct import unique
from onnx_ferry.ops.ordering import grouping, statistics
from onnx_ferry.ops.ordering.cumulative_extreme import cummax, cummin
from onnx_ferry.ops.ordering.cumulative_product import cumprod
from onnx_ferry.ops.ordering.search_sorted import Side, searchsorted
from onnx_ferry.ops.ordering.sorted_slice import sorted_slice

TABLE = Table()


def _add_sort(output: int, sort: Any, partition: Any) -> None:
    """The sort is stable, which suits every `kind`. A sorted array is partitioned too."""

    @TABLE.add(sort)
    def sorted_(a: Value, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
        return sorted_slice(*along_axis(a, axis))[output]

    @TABLE.add(partition)
    def partitioned(a: Value, kth: Any, axis: int | None = -1, kind: Any = None) -> Any:
        return sorted_(a, axis)


_add_sort(0, np.sort, np.partition)
_add_sort(1, np.argsort, np.argpartition)


@TABLE.add(np.lexsort)
def _lexsort(keys: Sequence[Value], axis: int = -1) -> Any:
    order = keys[0].argsort(axis)
    for key in keys[1:]:
        order = xp.take_along_axis(order, xp.take_along_axis(key, order, axis).argsort(axis), axis)
    return order


@TABLE.add(np.searchsorted)
def _searchsorted(a: Value, v: Value, side: Side = "left", sorter: Value | None = None) -> Any:
    a = required(a, a.ndim == 1, "searches a vector")
    return searchsorted(a if sorter is None else a[sorter], v, side)


@TABLE.add(np.digitize)
def _digitize(x: Value, bins: Value, right: bool = False) -> Any:
    side: Side = "left" if right else "right"
    rises, falls = (xp.all(f(bins[:-1], bins[1:])) for f in (xp.less_equal, xp.greater_equal))
    bins = required(bins, rises | falls, "bins must be monotonically increasing or decreasing")
    found = _searchsorted(xp.where(rises, bins, bins[::-1]), x, side)
    return xp.where(rises, found, size_of(bins, 0) - found)


@TABLE.add(np.isin)
def _isin(
    element: Value, test_elements: Value, assume_unique: bool = False, invert: bool = False
) -> Any:
    x, known = promoted(element, xp.sort(test_elements, None))
    is_found = (searchsorted(known, x, "right") > searchsorted(known, x)) & ~xp.isnan(x)
    return ~is_found if invert else is_found


@TABLE.add(np.interp)
def _interp(
    x: Value, xp: Value, fp: Value, left: Value | None = None, right: Value | None = None
) -> Any:
    numpy: Any = np
    x, knots, heights = promoted(x, xp, fp, dtype=np.float64)
    count = size_of(knots, 0)
    knots = required(knots, (count == size_of(heights, 0)) & (count > 0), "xp and fp don't match")
    low = numpy.maximum(_searchsorted(knots, x, "right") - 1, 0)
    (x0, x1), (y0, y1) = ([y[low], y.take(low + 1, mode="clip")] for y in (knots, heights))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = numpy.where(y == y, y, numpy.where((y0 == y1) & (x == x), y0, slope * (x - x1) + y1))
    outside = [heights[end] if given is None else given for end, given in ((0, left), (-1, right))]
    return numpy.select([x < knots[0], x > knots[-1], x == x0], [*outside, y0], y)


@TABLE.add(np.unique)
def _unique(
    ar: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    values, inverse, first, counts = unique(
        ar,
        axis,
        sorted=True,
        equal_nan=equal_nan and (axis is None or ar.ndim == 1),
        index_type=np.int64,
        return_index=True,
        return_counts=True,
    )
    wanted = ((first, return_index), (inverse, return_inverse), (counts, return_counts))
    extras = [y for y, is_wanted in wanted if is_wanted]
    return (values, *extras) if extras else values


@TABLE.add(np.bincount)
def _bincount(x: Value, weights: Value | None = None, minlength: Size = 0) -> Any:
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise FerryError(f"takes a vector of integers, got {x.type}")
    ids = required(x.astype(np.int64), x.astype(np.int64) >= 0, "takes no negative numbers")
    count = xp.maximum(ids.max(initial=-1) + 1, minlength)
    return grouping.tally(ids, count, None if weights is None else weights.astype(np.float64))


@TABLE.add(np.cumprod)
def _cumprod(a: Value, axis: int | None = None, dtype: Any = None) -> Any:
    dtype = accumulator(np.multiply, a, dtype)
    return cumprod(*along_axis(a.astype(dtype), axis)).astype(dtype)


TABLE[np.multiply.accumulate] = functools.partial(_cumprod, axis=0)


def _running(scan: Any, dtype: Any, a: Value, axis: int = 0) -> Any:
    return scan(a.astype(dtype or a.dtype), axis)[0]


def _as_rows(a: Value, axes: Sequence[int]) -> Value:
    """With these axes last, and joined."""
    a = xp.moveaxis(a, axes, range(-len(axes), 0))
    kept = range(a.ndim - len(axes))
    sizes = [*(size_of(a, i) for i in kept), count_of(a, range(len(kept), a.ndim))]
    return a if len(axes) == 1 else reshaped(a, sizes)


@TABLE.add(np.median)
def _median(a: Value, axis: Axes = None, *, keepdims: bool = False) -> Any:
    y = statistics.median(_as_rows(a, axes := axes_of(a, axis)), -1)
    return xp.expand_dims(y, axes) if keepdims else y


def _quantile(
    whole: int,
    a: Value,
    q: Scalar,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """`q` is a share of `whole`."""
    rounding = {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}.get(method)
    if not rounding and method not in ("linear", "midpoint"):
        raise FerryError(f"graph values have no method {method!r}")
    rows = xp.moveaxis(xp.sort(_as_rows(a, axes := axes_of(a, axis))), -1, 0)
    shares = inexact(tensor(a.builder, q)) / whole
    shares = required(shares, (shares >= 0) & (shares <= 1), f"q must be from 0 to {whole}")
    ranks = shares * (statistics.filled_length(rows, 0) - 1).astype(shares.dtype)
    low, high = (rows[(rounding or f)(ranks).astype(np.int64)] for f in (xp.floor, xp.ceil))
    y = low
    if not rounding:
        weight = (ranks - xp.floor(ranks))[(..., *[None] * (rows.ndim - 1))]
        weight = weight if method == "linear" else xp.ceil(weight) / 2
        gap = inexact(high) - inexact(low)
        low, high, gap, weight = promoted(
            low, high, gap, weight, dtype=gap.dtype if is_weak(q) else None
        )
        y = xp.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    y = xp.where(xp.isnan(rows[-1]), rows[-1], y)
    return xp.expand_dims(y, [shares.ndim + axis for axis in axes]) if keepdims else y


TABLE[np.quantile], TABLE[np.percentile] = (functools.partial(_quantile, n) for n in (1, 100))


TABLE |= {
    np.maximum.accumulate: functools.partial(_running, cummax, None),
    np.minimum.accumulate: functools.partial(_running, cummin, None),
    np.logical_or.accumulate: functools.partial(_running, cummax, bool),
    np.logical_and.accumulate: functools.partial(_running, cummin, bool),
    np.union1d: lambda ar1, ar2: _unique(xp.concatenate([ar1, ar2], None)),
    np.histogram: grouping.histogram,
}
