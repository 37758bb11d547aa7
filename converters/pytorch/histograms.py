"""Counting into bins."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.converters.common.operands import Int
from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.building.idioms import axes_size, axis_size, flatten
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.ordering.grouping import bin_numbers, data_range, tally
from onnx_ferry.ops.ordering.numbers import widened

RULES = RuleTable()


@RULES.add("bincount")
def bincount(x: Value, weights: Value | None = None, *, minlength: Int) -> Any:
    return xp.bincount(x, weights, minlength)


@RULES.add("histc")
def histc(x: Value, *, bins: int, min: float, max: float) -> Any:
    """A number's bin follows from a rounded quotient, and not from the edges."""
    op, flat = x.builder.op, widened(flatten(x))
    low, high = _outer_edges(flat, None if min == max else (min, max), margin=1)
    is_inside = (flat >= low) & (flat <= high)
    places = op.Where(is_inside, (flat - low) * bins / (high - low), -1).astype(np.int64)
    return tally(op.Min(places, bins - 1) + 1, bins + 1, None)[1:]


@RULES.add("histogram")
def histogram(
    x: Value, *tensors: Value, bins: int = 0, range: Sequence[float] | None = None, density: bool
) -> Sequence[Value]:
    """`tensors` are the edges, unless there are `bins`, and then any weights."""
    edges, *weights = (_even_edges(flatten(x), bins, range), *tensors) if bins else tensors
    return _counts([flatten(x)], [edges], *weights, density=density), edges


@RULES.add("_histogramdd_bin_edges")
def edges_of_points(
    x: Value, _: Value | None = None, *, bins: Sequence[int], range: Sequence[float] | None
) -> Sequence[Value]:
    return [
        _even_edges(column, bins[index], range and range[2 * index : 2 * index + 2])
        for index, column in enumerate(_columns(x, len(bins)))
    ]


@RULES.add("_histogramdd_from_bin_cts")
def points_in_even_bins(
    x: Value,
    weights: Value | None = None,
    *,
    bins: Sequence[int],
    range: Sequence[float] | None,
    density: bool,
) -> Value:
    return points_in_bins(x, edges_of_points(x, bins=bins, range=range), weights, density=density)


@RULES.add("_histogramdd_from_bin_tensors")
def points_in_bins(
    x: Value, edges: Sequence[Value], weights: Value | None = None, *, density: bool
) -> Value:
    return _counts(_columns(x, len(edges)), edges, weights, density=density)


def _columns(x: Value, count: int) -> list[Value]:
    points = x.reshape([axes_size(x, 0, -1), count])
    return [points[:, index] for index in range(count)]


def _counts(
    columns: Sequence[Value], edges: Sequence[Value], weights: Value | None = None, *, density: bool
) -> Value:
    """Each axis has one more bin at first, for what lies in none."""
    sizes, places = [axis_size(x, 0) for x in edges], bin_numbers(edges[0], columns[0])
    for size, own, column in zip(sizes[1:], edges[1:], columns[1:], strict=True):
        places = places * size + bin_numbers(own, column)
    totals = tally(places, math.prod(sizes[1:], start=sizes[0]), weights).astype(np.float64)
    y: Value = totals.reshape(sizes)[(slice(1, None),) * len(sizes)]
    if density:
        y /= y.builder.op.ReduceSum(y, keepdims=0)
        for behind, own in enumerate(reversed(edges)):
            y /= (own[1:] - own[:-1]).astype(np.float64)[(..., *[None] * behind)]
    return y


def _outer_edges(flat: Value, given: Sequence[float] | None, margin: float) -> tuple[Value, Value]:
    """As `data_range`, and moved apart if they are equal."""
    if given is None:
        low, high = data_range(flat)
    elif np.isfinite(given).all() and given[0] <= given[1]:
        low, high = (flat.builder.constant(np.array(x, flat.dtype)) for x in given)
    else:
        raise FerryError(f"the range must be finite and ascend, got {given}")
    apart = (low == high).astype(flat.dtype) * margin
    return low - apart, high + apart


def _even_edges(flat: Value, bins: int, given: Sequence[float] | None) -> Value:
    """As `torch.linspace` rounds them: from the nearer end, by one multiply-add."""
    low, high = _outer_edges(widened(flat), given, margin=0.5)
    step, places = (high - low) / bins, np.arange(bins + 1.0)
    is_upper = places >= (bins + 1) // 2
    ends = flat.builder.op.Where(is_upper, high, low).astype(np.float64)
    return (step.astype(np.float64) * (places - bins * is_upper) + ends).astype(flat.dtype)
