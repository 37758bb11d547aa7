"""Runs, bins and rows that share an index, from standard nodes and our operators."""

from typing import Any, Literal

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import as_values, result
from onnx_ferry.graphs.building.idioms import axis_size, checked, flatten, slices_as_rows
from onnx_ferry.graphs.types.tensor_type import FLOATS, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.batch_gather import gather
from onnx_ferry.ops.batch_scatter import BatchScatter
from onnx_ferry.ops.ordering.numbers import holder, widened
from onnx_ferry.ops.ordering.search_sorted import searchsorted
from onnx_ferry.ops.ordering.statistics import differs_from_previous
from onnx_ferry.ops.segment_reduce import segment_reduce


def unique_consecutive(x: Operand, axis: int | None = None) -> tuple[Any, Any, Any]:
    """The first of each run of equal elements, or of equal slices along `axis`.

    Returns `values, inverse, counts`. A NaN equals nothing.
    """
    (whole,) = as_values(x)
    builder, op, rows = whole.builder, whole.builder.op, flatten(whole) if axis is None else whole
    place = 0 if axis is None else normalize_axis(as_int("axis", axis), whole.ndim)
    length, differs = axis_size(rows, place), differs_from_previous(rows, place)
    begins = op.Range(0, length, 1) == 0
    if rows.ndim == 1:
        begins |= differs
    else:
        marks = op.Concat(begins[:, None], slices_as_rows(differs, rows, place), axis=1)
        begins = op.ReduceMax(marks.astype(np.uint8), [1], keepdims=0).astype(bool)
    # NonZero and Gather would be shorter, but take three times as long.
    runs = op.CumSum(begins.astype(np.int64), 0)
    inverse = runs - 1
    counts = tally(inverse, op.Concat([0], runs[-1:], axis=0)[-1], None)
    values = gather(rows, op.CumSum(counts, 0, exclusive=1), place, batch_dims=0)
    if axis is None:
        inverse = builder.refine(inverse.reshape(op.Shape(whole)), whole.shape)
    return result(values), result(inverse), result(counts)


def histogram(
    x: Operand,
    bins: int | Operand = 10,
    range: tuple[float, float] | None = None,
    *,
    weights: Operand | None = None,
) -> tuple[Any, Any]:
    """As `numpy.histogram`: the count or total weight in each bin, and the bins' edges.

    `bins` is their number, or the ascending edges. A bin holds its left edge, and the last both.
    """
    whole, edges, amounts = as_values(x, bins, np.int64(1) if weights is None else weights)
    flat = flatten(whole)
    if amounts.dtype == bool:
        raise FerryError("weights must be numbers, got bool")
    if edges.ndim == 0:
        edges, count = _even_edges(flat, as_int("bins", bins), range)
    elif edges.ndim == 1:
        wide = edges.astype(np.float64)
        count = checked(axis_size(edges, 0) - 1, wide[:-1] <= wide[1:], "the edges must ascend")
    else:
        raise FerryError(f"bins must be a number or a vector of edges, got {edges.type}")
    totals = tally(bin_numbers(edges, flat), count + 1, None if weights is None else amounts)[1:]
    size = edges.shape[0]
    totals = whole.builder.refine(totals, (size - 1 if isinstance(size, int) else None,))
    return result(totals.astype(amounts.dtype)), result(edges)


def tally(ids: Value, count: Value, weights: Value | None) -> Value:
    """For each id below `count`, how many there are, or their total weight in 64 bits."""
    op = ids.builder.op
    amounts = op.Expand(np.int64(1), op.Shape(ids)) if weights is None else flatten(weights)
    wide = amounts.astype(np.float64 if amounts.dtype in FLOATS else np.int64)
    return segment_reduce(wide, ids, count)


def bin_numbers(edges: Value, x: Value) -> Value:
    """Counted from 1, with 0 for what lies in no bin."""
    dtype = np.result_type(holder(edges.dtype), holder(x.dtype))
    compared = dtype if dtype in FLOATS else np.int64
    last, numbers = (y.astype(compared) for y in (edges[-1], x))
    if dtype == np.uint64:
        last, numbers = (y + np.iinfo(np.int64).min for y in (last, numbers))
    return x.builder.op.Where(numbers <= last, searchsorted(edges[:-1], x, "right"), 0)


def data_range(flat: Value) -> tuple[Value, Value, Value]:
    """The least and largest of some floats, or 0 and 1 of none; and a 0 that checks them."""
    op, is_empty = flat.builder.op, axis_size(flat, 0) == 0
    zero = flat.builder.constant(np.int64(0))
    zero = checked(zero, flat - flat == 0, "the range of the numbers is not finite")
    low, high = (
        op.Where(is_empty, blank, reduce(op.Concat(flat, [loser], axis=0), keepdims=0))
        for reduce, loser, blank in ((op.ReduceMin, np.inf, 0), (op.ReduceMax, -np.inf, 1))
    )
    return low, high, zero


def _even_edges(flat: Value, count: int, range: tuple[float, float] | None) -> tuple[Value, Value]:
    """Rounded as by NumPy, since a last bit decides a number's bin. Also gives `count`."""
    builder, op = flat.builder, flat.builder.op
    dtype = flat.dtype if flat.dtype in FLOATS else np.dtype(np.float64)
    if count < 1:
        raise FerryError(f"bins must be positive, got {count}")
    if range is None:
        low, high, zero = data_range(flat.astype(holder(dtype)))
    elif np.isfinite(range).all() and range[0] <= range[1]:
        low, high, zero = map(builder.constant, (float(range[0]), float(range[1]), 0))
    else:
        raise FerryError(f"range must be finite and ascend, got {range}")
    margin = (low == high).astype(low.dtype) / 2
    low, high = low - margin, high + margin
    lefts = (high - low) / count * np.arange(count, dtype=low.dtype) + low
    edges = op.Concat(lefts, high[None], axis=0).astype(dtype)
    wide = widened(edges)
    return edges, checked(zero + count, wide[1:] - wide[:-1] != 0, "too many bins for the range")


def index_reduce(
    x: Operand,
    axis: int,
    index: Operand,
    source: Operand,
    reduce: Literal["sum", "prod", "mean", "max", "min"],
    *,
    include_self: bool = True,
) -> Any:
    """`x`, with each slice of `source` along `axis` combined into the one that `index` names.

    Without `include_self`, a slice of `x` counts only if nothing is combined into it.
    """
    old, ids, new = as_values(x, index, source)
    builder, op, axis = old.builder, old.builder.op, normalize_axis(as_int("axis", axis), old.ndim)
    if ids.ndim != 1 or new.ndim != old.ndim or (ids.dtype.kind not in "iu" and ids.type.size):
        raise FerryError(f"index {ids.type} and source {new.type} don't fit {old.type}")
    ids, length = ids.astype(np.int64), axis_size(old, axis)
    ids = checked(ids, (ids >= 0) & (ids < length), "an index is out of range")
    own, count = op.Range(0, length, 1), length
    if not include_self:  # What is replaced goes into one more slice, which is then cut off.
        hits = segment_reduce(op.Expand(np.int32(1), op.Shape(ids)), ids, length, "max")
        own, count = op.Where(hits > 0, length, own), length + 1
    order = [axis, *(other for other in np.arange(old.ndim).tolist() if other != axis)]
    rows, ids = widened(op.Concat(old, new, axis=axis)), op.Concat(own, ids, axis=0)
    rows = op.Transpose(rows, perm=order) if axis else rows
    if reduce == "prod":
        ones = op.Expand(np.ones((), rows.dtype), builder.vector(count, op.Shape(rows, start=1)))
        (y,) = BatchScatter(reduction="mul")(ones, ids, rows)
    else:
        is_any = reduce == "sum" and old.dtype == bool  # A count of them could wrap around.
        y = segment_reduce(rows, ids, count, "max" if is_any else reduce)
    y = y if include_self else y[:-1]
    y = op.Transpose(y, perm=np.argsort(order).tolist()) if axis else y
    return result(builder.refine(y.astype(old.dtype), old.shape))
