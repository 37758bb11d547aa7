"""Reductions in terms of sums and extremes; running sums; rankings."""

import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import unrolled
from onnx_ferry.graphs.decompositions.steps import Entries, known, padded, positions, sliced
from onnx_ferry.graphs.value import Value


def reduced_axes(x: Value, axes: Value | None, noop_with_empty_axes: int) -> list[int]:
    stated = [] if axes is None else known(axes, "axes").ravel().tolist()
    everything = not stated and not noop_with_empty_axes
    return sorted({axis % x.ndim for axis in (range(x.ndim) if everything else stated)})


def _reduction(formula: Callable[[StandardOps, Value, list[int]], Value]) -> Callable[..., Value]:
    """`formula` is given at least one axis, and keeps them."""

    def entry(
        op: StandardOps,
        x: Value,
        axes: Value | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int,
        overflow: str | None = None,
    ) -> Value:
        if not (chosen := reduced_axes(x, axes, noop_with_empty_axes)):
            x, chosen, keepdims = op.Unsqueeze(x, [0]), [0], False
        if x.dtype == np.int32:  # Runtimes keep more bits until the end.
            y = op.Clip(formula(op, x.astype(np.int64), chosen), -(2**31), 2**31 - 1)
        else:
            y = (_mean_of_shares if overflow == "avoid" else formula)(op, x, chosen)
        return y if keepdims else op.Squeeze(y, chosen)

    return entry


def _count(x: Value, axes: Sequence[int]) -> int:
    return math.prod(x.static_shape[axis] for axis in axes)


def _mean_of_shares(op: StandardOps, x: Value, axes: Sequence[int]) -> Value:
    return op.ReduceSum(x / _count(x, axes), axes)


def _log_sum_exp(op: StandardOps, x: Value, axes: Sequence[int]) -> Value:
    peak = op.ReduceMax(x, axes)
    peak = op.Where(op.IsInf(peak), 0, peak)
    return op.ReduceLogSum(op.Exp(x - peak), axes) + peak


def _running_sum(op: StandardOps, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    """Each step adds the sums from twice as far away."""
    index = known(axis, "axis").item() % x.ndim
    size = x.static_shape[index]

    def moved(x: Value, by: int) -> Value:
        if reverse:
            return sliced(padded(x, index, 0, by), index, by, size + by)
        return sliced(padded(x, index, by, 0), index, 0, size)

    for step in range((size - 1).bit_length()):
        x += moved(x, 1 << step)
    return moved(x, 1) if exclusive else x


def _top_k(op: StandardOps, x: Value, k: Value, *, axis: int, largest: int) -> Sequence[Value]:
    """Each of the `k` results is the first extreme among the elements that are left."""
    best_of, worst_of = (op.ReduceMax, op.ReduceMin)[:: 1 if largest else -1]
    places, worst = positions(x, axis), worst_of(x, [axis], nan="ignore")
    left, found = x.builder.constant(np.True_), []
    for _ in unrolled(x, known(k, "k").item(), "results", nodes=16):
        best = best_of(op.Where(left, x, worst), [axis], nan="ignore")
        score = left.astype(np.int32) + (left & (x == best)).astype(np.int32)
        found.append(op.ArgMax(score.astype(np.int8), axis=axis))
        left &= found[-1] != places
    indices = op.Concat(*found, axis=axis)
    return op.GatherElements(x, indices, axis=axis), indices


ENTRIES: Final[Entries] = {
    "CumSum": _running_sum,
    "ReduceL1": _reduction(lambda op, x, axes: op.ReduceSum(op.Abs(x), axes)),
    "ReduceL2": _reduction(lambda op, x, axes: op.Sqrt(op.ReduceSum(x * x, axes))),
    "ReduceLogSum": _reduction(lambda op, x, axes: op.Log(op.ReduceSum(x, axes))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMean": _reduction(lambda op, x, axes: op.ReduceSum(x, axes) / _count(x, axes)),
    "ReduceSumSquare": _reduction(lambda op, x, axes: op.ReduceSum(x * x, axes)),
    "TopK": _top_k,
}
