"""Searching, ranking, scanning and counting."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from onnx_ferry.converters.common.operands import Int, sizes_of
from onnx_ferry.converters.pytorch import histograms
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import axis_size, checked, flatten
from onnx_ferry.graphs.types.permutations import to_front
from onnx_ferry.graphs.types.tensor_type import FLOATS, normalize_axis
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.distinct import unique
from onnx_ferry.ops.ordering import grouping, statistics
from onnx_ferry.ops.ordering.cumulative_extreme import cummax, cummin
from onnx_ferry.ops.ordering.cumulative_product import cumprod
from onnx_ferry.ops.ordering.pairwise_distance import cdist
from onnx_ferry.ops.ordering.search_sorted import searchsorted
from onnx_ferry.ops.ordering.sorted_slice import sorted_slice

RULES = RuleTable(histograms.RULES)
_Results: TypeAlias = Sequence[Value]


def _along(function: Callable[[Value, int], _Results], x: Value, dim: int, keep: bool) -> _Results:
    """`function` keeps its axis. PyTorch takes a scalar for a vector of one."""
    axis = normalize_axis(dim, x.ndim or 1)
    results = function(x if x.ndim else x[None], axis)
    return [y if keep and x.ndim else y.builder.op.Squeeze(y, [axis]) for y in results]


@RULES.add("searchsorted")
def search(
    sequence: Value, x: Value, sorter: Value | None = None, *, right: bool, side: str | None = None
) -> Value:
    if sorter is not None:
        sequence = x.builder.op.GatherElements(sequence, sorter, axis=-1)
    # In PyTorch a float outranks an integer, and otherwise a tensor with axes outranks a scalar.
    if (x.dtype in FLOATS) != (sequence.dtype in FLOATS) or (x.dtype in FLOATS and not x.ndim):
        dtype = sequence.dtype if sequence.dtype in FLOATS else x.dtype
        sequence, x = sequence.astype(dtype), x.astype(dtype)
    places: Value = searchsorted(sequence, x, "right" if right or side == "right" else "left")
    return places


@RULES.add("bucketize")
def bucketize(x: Value, boundaries: Value, *, right: bool) -> Value:
    return search(boundaries, x, right=right)


@RULES.add("cumprod")
def running_product(context: Context, x: Value, *, dim: int) -> _Results:
    """PyTorch multiplies float32 in float64."""
    x = x.astype(context.output_dtype())
    wide = x.astype(np.float64) if x.dtype == np.float32 else x
    return _along(lambda x, axis: [cumprod(x, axis)], wide, dim, keep=True)


RULES.add("cummax")(lambda x, *, dim: _along(cummax, x, dim, keep=True))
RULES.add("cummin")(lambda x, *, dim: _along(cummin, x, dim, keep=True))


@RULES.add("logcumsumexp")
def logcumsumexp(x: Value, *, dim: int) -> _Results:
    """Each sum is scaled by its own largest term. Each turn doubles the terms that it has."""

    def scan(x: Value, axis: int) -> _Results:
        op, length = x.builder.op, axis_size(x, axis)
        peaks = cummax(x, axis)[0].astype(np.float64)
        places, behind = op.Range(0, length, 1), [None] * (x.ndim - 1 - axis)

        def scale(earlier: Value) -> Value:
            return op.Where(earlier == peaks, np.float64(1), op.Exp(earlier - peaks))

        def double(_: Value, sums: Value, reach: Value) -> _Results:
            back = op.Max(places - reach, 0)
            more = op.Gather(sums, back, axis=axis) * scale(op.Gather(peaks, back, axis=axis))
            return [sums + op.Where((places >= reach)[(..., *behind)], more, 0), reach * 2]

        start = [scale(x.astype(np.float64)), x.builder.constant(np.int64(1))]
        sums, _ = loop(x.builder, double, start, condition=lambda _, reach: reach < length)
        return [op.Log(sums) + peaks]

    return _along(scan, x, dim, keep=True)


@RULES.add("sort")
def sort(x: Value, *, dim: int, descending: bool) -> _Results:
    return _along(functools.partial(sorted_slice, descending=descending), x, dim, keep=True)


@RULES.add("topk")
def topk(x: Value, *, k: Int, dim: int, largest: bool) -> _Results:
    return _along(lambda x, axis: sorted_slice(x, axis, 0, k, largest), x, dim, keep=True)


@RULES.add("kthvalue")
def kthvalue(x: Value, *, k: Int, dim: int, keepdim: bool) -> _Results:
    return _along(lambda x, axis: statistics.kthvalue(x, k, axis, keepdims=True), x, dim, keepdim)


@RULES.add("mode")
def mode(x: Value, *, dim: int, keepdim: bool) -> _Results:
    return _along(functools.partial(statistics.mode, keepdims=True), x, dim, keepdim)


def _lower_median(x: Value, axis: int) -> _Results:
    """Or else the first NaN."""
    op, length = x.builder.op, statistics.filled_length(x, axis)
    values, indices = sorted_slice(x, axis, (length - 1) / 2, 1)
    if x.dtype not in FLOATS:
        return values, indices
    first_nan = op.ArgMax(op.IsNaN(x).astype(np.uint8), axis=axis)
    indices = op.Where(op.IsNaN(op.GatherElements(x, first_nan, axis=axis)), first_nan, indices)
    return op.GatherElements(x, indices, axis=axis), indices


def _lower_median_of_numbers(x: Value, axis: int) -> _Results:
    if x.dtype not in FLOATS:
        return _lower_median(x, axis)
    op = x.builder.op
    place = op.Max(_numbers_along(x, axis) - 1, 0) / 2
    return [op.GatherElements(y, place, axis=axis) for y in sorted_slice(x, axis)]


def _numbers_along(x: Value, axis: int) -> Value:
    return x.builder.op.ReduceSum((x == x).astype(np.int32), [axis]).astype(np.int64)


def _median(
    function: Callable[[Value, int], _Results],
    x: Value,
    *,
    dim: int | None = None,
    keepdim: bool = False,
) -> _Results:
    if dim is not None:
        return _along(function, x, dim, keepdim)
    op, flat = x.builder.op, flatten(x)
    if x.dtype in FLOATS and not x.type.size:  # That of nothing is NaN.
        missing = (axis_size(flat, 0) == 0).astype(np.int64)
        flat = op.Pad(flat, x.builder.vector(0, missing), np.nan)
    return _along(function, flat, 0, keep=False)[:1]


RULES.add("median")(functools.partial(_median, _lower_median))
RULES.add("nanmedian")(functools.partial(_median, _lower_median_of_numbers))


def _quantile(
    skips_nan: bool,
    x: Value,
    shares: Value | None = None,
    *,
    q: float = 0,
    dim: int | None,
    keepdim: bool,
    interpolation: str,
) -> Value:
    builder, op = x.builder, x.builder.op
    shares = builder.constant(np.array(q, x.dtype)) if shares is None else shares
    rows = flatten(x) if dim is None or not x.ndim else x
    axis = normalize_axis(dim or 0, rows.ndim)
    length, count = statistics.filled_length(rows, axis), _numbers_along(rows, axis)
    count = checked(count, (shares >= 0) & (shares <= 1), "q must be from 0 to 1")
    ranks = flatten(shares)[(..., *[None] * (rows.ndim - 1 - axis))]
    last = (length - 1).astype(x.dtype)  # Where a NaN is, if there is any.
    ranks = op.Where(
        count >= (1 if skips_nan else length), ranks * (count - 1).astype(x.dtype), last
    )
    ordered, _ = sorted_slice(rows, axis)

    def pick(rounding: str) -> Value:
        places = op.Min(op[rounding](ranks).astype(np.int64), length - 1)
        return op.GatherElements(ordered, places, axis=axis)

    if rounding := {"lower": "Floor", "higher": "Ceil", "nearest": "Round"}.get(interpolation):
        y = pick(rounding)
    else:
        weight = ranks - op.Floor(ranks) if interpolation == "linear" else ranks * 0 + 0.5
        low, high = pick("Floor"), pick("Ceil")
        y = op.Where(weight < 0.5, low + (high - low) * weight, high - (high - low) * (1 - weight))
    y = op.Transpose(y, perm=to_front(rows.ndim, [axis]))
    is_reduced = [dim is None or other == axis for other in range(x.ndim)]
    sizes = zip(sizes_of(x), is_reduced, strict=True)
    return y.reshape(
        [*sizes_of(shares), *(1 if gone else n for n, gone in sizes if keepdim or not gone)]
    )


RULES.add("quantile")(functools.partial(_quantile, False))
RULES.add("nanquantile")(functools.partial(_quantile, True))


def _as_declared(context: Context, results: _Results) -> _Results:
    """An output that wasn't asked for is declared empty."""
    declared = (
        context.declared_output(i).shape for i in context.node.outputs if isinstance(i, int)
    )
    return [
        context.builder.constant(np.zeros(0, y.dtype)) if shape == (0,) else y
        for y, shape in zip(results, declared, strict=False)
    ]


@RULES.add("unique_consecutive", "unique_dim_consecutive")
def unique_consecutive(context: Context, x: Value, *, dim: int | None) -> _Results:
    return _as_declared(context, grouping.unique_consecutive(x, dim))


@RULES.add("_unique", "_unique2", "unique_dim")
def distinct(context: Context, x: Value, *, dim: int | None = None) -> _Results:
    results = unique(x, dim, sorted=True, equal_nan=False, index_type=np.int64, return_counts=True)
    return _as_declared(context, results)


RULES.add("cdist", "_cdist_forward")(lambda a, b, *, p: cdist(a, b, p))


@RULES.add("_pdist_forward")
def pdist(x: Value, *, p: float) -> Value:
    op = x.builder.op
    rows = op.Range(0, axis_size(x, 0), 1)
    return op.Gather(flatten(cdist(x, x, p)), op.NonZero(flatten(rows[:, None] < rows))[0])


@RULES.add("index_reduce")
def index_reduce(
    x: Value, index: Value, source: Value, *, dim: int, reduce: str, include_self: bool
) -> _Results:
    name: Any = reduce.removeprefix("a")
    slices = source if source.ndim else source[None]

    def combine(x: Value, axis: int) -> _Results:
        ids = flatten(index)
        return [grouping.index_reduce(x, axis, ids, slices, name, include_self=include_self)]

    return _along(combine, x, dim, keep=True)
