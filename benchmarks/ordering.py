"""Ranking, counting and special functions on one thread: `python -m benchmarks.ordering`.

Ours run in a session, on float32. Each peer's figure is its time over ours. Name tables, such as
`search`, to run only those.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.spatial
import scipy.special
import torch

import onnx_ferry as ferry
from benchmarks.timing import medians, model_of, print_ratios, runner
from onnx_ferry.graphs.types.tensor_type import Array

Function = Callable[..., Any]
Case = tuple[str, Sequence[Array], Function, Function, Function]
"""A name, the inputs, and our function, NumPy's or SciPy's, and PyTorch's."""

RNG = np.random.default_rng(0)


def normal(*shape: int) -> Array:
    return RNG.standard_normal(shape, np.float32)


def search() -> Iterator[Case]:
    for length, count, order in itertools.product(
        (16, 1000, 1_000_000), (1000, 250_000), ("random", "sorted")
    ):
        values = normal(count)
        arrays = np.sort(normal(length)), np.sort(values) if order == "sorted" else values
        name = f"{count:,} {order} values in {length:,}"
        yield name, arrays, ferry.searchsorted, np.searchsorted, torch.searchsorted


def order() -> Iterator[Case]:
    for shape, axis in [((2**19,), 0), ((2**10, 2**9), 1), ((2**9, 2**10), 0), ((2**16, 9), 1)]:
        x, where = normal(*shape), f"{list(shape)} along {axis}"
        along = partial(_along, axis)
        near_one, k = 1 + x / 1000, shape[axis] // 4
        yield f"cumprod, {where}", [near_one], *along(ferry.cumprod, np.cumprod, torch.cumprod)
        yield f"cummax, {where}", [x], *along(ferry.cummax, np.maximum.accumulate, torch.cummax)
        yield f"median, {where}", [x], *along(ferry.median, np.median, torch.median)
        kth = [_with(k, f) for f in (ferry.kthvalue, np.argpartition, torch.kthvalue)]
        yield f"kthvalue, {where}", [x], *along(*kth)
        yield f"mode, {where}", [np.rint(x * 9)], *along(ferry.mode, _mode, torch.mode)


def groups() -> Iterator[Case]:
    x = normal(2**19)
    runs = partial(torch.unique_consecutive, return_inverse=True, return_counts=True)
    yield "unique_consecutive", [np.floor(x)], ferry.unique_consecutive, _runs, runs
    histograms = (_with(100, f) for f in (ferry.histogram, np.histogram, torch.histogram))
    yield "histogram, 100 bins", [x], *histograms
    yield (
        "index_reduce, rows of 64",
        [normal(1000, 64), RNG.integers(1000, size=2**13), x.reshape(-1, 64)],
        lambda x, index, source: ferry.index_reduce(x, 0, index, source, "max"),
        lambda x, index, source: np.maximum.at(x.copy(), index, source),
        lambda x, index, source: x.index_reduce(0, index, source, "amax"),
    )
    for width, p in [(3, 2), (128, 2), (128, 1)]:
        yield (
            f"cdist, 500 by 500 points of {width}, p = {p}",
            [normal(500, width), normal(500, width)],
            partial(ferry.cdist, p=p),
            partial(scipy.spatial.distance.cdist, metric="minkowski", p=p),
            partial(torch.cdist, p=p),
        )


def special() -> Iterator[Case]:
    x = normal(2**18)
    for name, peer, arrays in [
        ("lgamma", scipy.special.gammaln, [abs(x) * 5]),
        ("digamma", scipy.special.digamma, [abs(x) * 5]),
        ("erfinv", scipy.special.erfinv, [np.tanh(x)]),
        ("i0", scipy.special.i0, [x * 5]),
        *((name, getattr(np, name), [x, normal(x.size)]) for name in ("hypot", "copysign", "fmax")),
    ]:
        yield name, arrays, getattr(ferry.special, name), peer, getattr(torch, name)


def _along(axis: int, *functions: Function) -> list[Function]:
    return [_with(axis, function) for function in functions]


def _with(argument: int, function: Function) -> Function:
    return lambda x, *others: function(x, argument, *others)


def _mode(x: Array, axis: int) -> Array:
    """NumPy has none. This is the sort that one would start from."""
    return np.argsort(x, axis, "stable")


def _runs(x: Array) -> tuple[Array, ...]:
    begins = np.r_[True, x[1:] != x[:-1]]
    starts = np.flatnonzero(begins)
    return x[starts], np.cumsum(begins) - 1, np.diff(starts, append=len(x))


def contest(arrays: Sequence[Array], ours: Function, *peers: Function) -> dict[str, float]:
    calls = {
        "ours": runner(model_of(lambda _, *inputs: ours(*inputs), arrays), arrays, threads=1),
        "NumPy or SciPy": partial(peers[0], *arrays),
        "PyTorch": partial(peers[1], *map(torch.from_numpy, arrays)),
    }
    return medians(calls, patience=0.1)


def main() -> None:
    torch.set_num_threads(1)
    for table in (search, order, groups, special):
        if table.__name__ in sys.argv or not sys.argv[1:]:
            results = {name: contest(*case) for name, *case in table()}
            print_ratios(table.__name__.title(), results, digits=3)


if __name__ == "__main__":
    main()
