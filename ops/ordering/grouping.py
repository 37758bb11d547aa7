"""Runs, bins and rows that share an index, from NumPy's functions and our operators."""

from typing import Any, Literal

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import Tensor, cast, refined, tensors, xp
from onnx_ferry.graphs.numpy.operands import required
from onnx_ferry.graphs.types.tensor_type import FLOATS, TensorType, normalize_axis
from onnx_ferry.graphs.value import Operand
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
    (whole,) = tensors(x)
    rows = whole.ravel() if axis is None else whole
    place = 0 if axis is None else normalize_axis(as_int("axis", axis), whole.ndim)
    differs = differs_from_previous(rows, place).any(tuple({*range(rows.ndim)} - {place}))
    begins = differs | (xp.arange(xp.size(rows, place), like=rows) == 0)
    # NonZero and Gather would be shorter, but take three times as long.
    runs = begins.cumsum()
    inverse = runs - 1
    counts = tally(inverse, xp.concatenate([[0], runs[-1:]])[-1], None)
    values = gather(rows, counts.cumsum() - counts, place, batch_dims=0)
    return values, inverse.reshape(xp.shape(whole)) if axis is None else inverse, counts


@np.errstate(all="ignore")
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
    whole, edges, amounts = tensors(x, bins, np.int64(1) if weights is None else weights)
    flat = whole.ravel()
    if amounts.dtype == bool:
        raise FerryError("weights must be numbers, got bool")
    if edges.ndim == 0:
        edges = _even_edges(flat, as_int("bins", bins), range)
    elif edges.ndim == 1:
        wide = edges.astype(np.float64)
        edges = required(edges, wide[:-1] <= wide[1:], "the edges must ascend")
    else:
        raise FerryError(f"bins must be a number or a vector of edges, got {edges.ndim} axes")
    totals = tally(bin_numbers(edges, flat), edges.size, None if weights is None else amounts)[1:]
    size = edges.shape[0]
    totals = refined(totals, (size - 1 if isinstance(size, int) else None,))
    return totals.astype(amounts.dtype), xp.copy(edges)


def tally(ids: Tensor, count: Any, weights: Tensor | None) -> Tensor:
    """For each id below `count`, how many there are, or their total weight in 64 bits."""
    amounts = xp.ones_like(ids, np.int64) if weights is None else weights.ravel()
    wide = amounts.astype(np.float64 if amounts.dtype in FLOATS else np.int64)
    return segment_reduce(wide, ids, count)


def bin_numbers(edges: Tensor, x: Tensor) -> Tensor:
    """Counted from 1, with 0 for what lies in no bin."""
    is_inside = xp.less_equal(widened(x), widened(edges[-1]))
    return xp.where(is_inside, searchsorted(edges[:-1], x, "right"), 0)


def data_range(flat: Tensor) -> tuple[Tensor, Tensor]:
    """The least and largest of some floats, which must be finite, or 0 and 1 of none."""
    is_empty = flat.size == 0
    low = xp.where(is_empty, 0, flat.min(initial=np.inf))
    high = xp.where(is_empty, 1, flat.max(initial=-np.inf))
    is_finite = xp.isfinite(low) & xp.isfinite(high)
    return required(low, is_finite, "the range of the numbers is not finite"), high


def _even_edges(flat: Tensor, count: int, range: tuple[float, float] | None) -> Tensor:
    """Rounded as by NumPy, since a last bit decides a number's bin."""
    dtype = flat.dtype if flat.dtype in FLOATS else np.dtype(np.float64)
    if count < 1:
        raise FerryError(f"bins must be positive, got {count}")
    if range is None:
        low, high = data_range(flat.astype(holder(dtype)))
    elif np.isfinite(range).all() and range[0] <= range[1]:
        low, high = map(np.float64, range)
    else:
        raise FerryError(f"range must be finite and ascend, got {range}")
    margin = (low == high).astype(low.dtype) / 2
    low, high = low - margin, high + margin
    lefts = (high - low) / count * np.arange(count, dtype=low.dtype) + low
    edges = xp.concatenate([lefts, high[None]]).astype(dtype)
    edges = required(edges, xp.diff(widened(edges)) != 0, "too many bins for the range")
    return tensors(flat, edges)[1]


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
    old, ids, new = tensors(x, index, source)
    axis = normalize_axis(as_int("axis", axis), old.ndim)
    is_whole = ids.dtype.kind in "iu" or ids.shape == (0,)
    if ids.ndim != 1 or new.ndim != old.ndim or new.dtype != old.dtype or not is_whole:
        given = [TensorType(y.dtype, y.shape) for y in (ids, new, old)]
        raise FerryError("index {} and source {} don't fit {}".format(*given))
    ids, length = ids.astype(np.int64), xp.size(old, axis)
    ids = required(ids, (ids >= 0) & (ids < length), "an index is out of range")
    own, count = xp.arange(length, like=old), length
    if not include_self:  # What is replaced goes into one more slice, which is then cut off.
        hits = segment_reduce(xp.ones_like(ids, np.int32), ids, length, "max")
        own, count = xp.where(hits > 0, length, own), length + 1
    rows = xp.moveaxis(widened(xp.concatenate([old, new], axis)), axis, 0)
    ids = xp.concatenate([own, ids])
    if reduce == "prod":
        ones = xp.ones_like(rows, shape=(count, *xp.shape(rows)[1:]))
        (y,) = BatchScatter(reduction="mul")(ones, ids, rows)
    else:
        is_any = reduce == "sum" and old.dtype == bool  # A count of them could wrap around.
        y = segment_reduce(rows, ids, count, "max" if is_any else reduce)
    y = xp.moveaxis(y if include_self else y[:-1], 0, axis)
    return refined(cast(y, old.dtype), old.shape)
