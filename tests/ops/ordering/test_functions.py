"""The functions that are made of several nodes, against NumPy and plain Python."""

import itertools
from collections import Counter

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.ops.routes import check, compute
from tests.support.numbers import anything
from tests.support.running import assert_identical

pytestmark = pytest.mark.parametrize("route", ["arrays", "portable"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1"])
def test_median(rng, route, dtype):
    x, calls = (
        anything(rng, dtype, (5, 6, 7)),
        [(1, False), (-1, True), (None, True), (None, False)],
    )
    got = compute(route, lambda x: tuple(ferry.median(x, a, keepdims=k) for a, k in calls), x)
    for y, (axis, keepdims) in zip(got, calls, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(y, np.median(x, axis, keepdims=keepdims), strict=True)


@pytest.mark.parametrize("shape", [(0, 3), (2, 1), (2, 50), (2, 51)])
def test_median_of_symbolic_sizes(rng, route, shape):
    x = rng.normal(size=shape).astype(np.float32)
    check(route, lambda x: ferry.median(x, 1), [x], [np.median(x, 1)], symbolic=True)


@pytest.mark.parametrize("function", [ferry.median, ferry.mode, lambda x: ferry.kthvalue(x, 1)])
def test_an_empty_axis_is_an_error(route, function):
    with pytest.raises(Exception, match=r"empty axis|out of range"):
        compute(route, function, np.zeros(0, np.float32), symbolic=True)


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
def test_kthvalue(rng, route, dtype):
    x = anything(rng, dtype, (9, 30))
    indices = np.argsort(x, 0, "stable")[7]
    want = [x[indices, range(30)], indices]
    check(route, lambda x: ferry.kthvalue(x, 8, 0), [x], want)
    check(route, lambda x, k: ferry.kthvalue(x, k[0], 0), [x, np.int32([8])], want, symbolic=True)


@pytest.mark.parametrize(
    ("dtype", "shape"), [("f4", (20, 9)), ("u8", (9, 9)), ("f2", (0, 2)), ("?", (3, 1))]
)
def test_mode(rng, route, dtype, shape):
    x, indices = anything(rng, dtype, shape), []
    for row in x:
        counts = Counter(row[row == row].tolist())
        best = min(counts, key=lambda value: (-counts[value], value), default=None)
        indices.append(0 if best is None else np.flatnonzero(row == best)[-1])
    want = [x[range(len(x)), indices], np.int64(indices)]
    check(route, lambda x: ferry.mode(x, 0), [x.T.copy()], want, symbolic=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [("f2", (3, 9), None), ("u8", (2, 9), 1), ("?", (9,), 0), ("f4", (0,), 0), ("f4", (2, 0), 0)],
)
def test_unique_consecutive(rng, route, dtype, shape, axis):
    x = anything(rng, dtype, shape).repeat(2, -1)
    slices = x.reshape(-1, 1) if axis is None else np.moveaxis(x, axis, 0)
    begins = [not i or (slices[i] != slices[i - 1]).any() for i in range(len(slices))]
    inverse = np.cumsum(begins, dtype=np.int64) - 1
    want = [np.compress(begins, x, axis), inverse, np.bincount(inverse)]
    want[1] = inverse.reshape(x.shape) if axis is None else inverse
    check(route, lambda x: ferry.unique_consecutive(x, axis), [x], want, symbolic=True)


@pytest.mark.parametrize(("dtype", "size"), [("f4", 500), ("f8", 0), ("i4", 1), ("f8", 500)])
def test_histogram(rng, route, dtype, size):
    x = (rng.integers(-70, 70, size) / 10).astype(dtype)  # Many lie on an edge, or next to one.
    calls = [
        (),
        (7,),
        (20, (-1, 1)),
        (3, (2, 2)),
        ([-3, 0, 0, 0.1, 5],),
        ([-2, 2],),
    ]
    got = compute(route, lambda x: sum((ferry.histogram(x, *c) for c in calls), ()), x)
    assert_identical(got, [y for call in calls for y in np.histogram(x, *call)])


def test_histogram_with_weights_and_edges_that_are_fed(route):
    x, weights = np.float32([[0, 1, np.nan], [2, np.inf, 3]]), np.float32([[1, 2, 4], [8, 16, 32]])
    arrays, want = [x, np.int32([0, 1, 2]), weights], [np.float32([1, 10]), np.int32([0, 1, 2])]
    check(route, lambda x, e, w: ferry.histogram(x, e, weights=w), arrays, want, symbolic=True)
    with pytest.raises(Exception, match="not finite"):
        compute(route, ferry.histogram, x)
    with pytest.raises(Exception, match="must ascend"):
        compute(route, ferry.histogram, x, np.int32([1, 0]))
    with pytest.raises(Exception, match="too many bins"):
        compute(route, ferry.histogram, np.float32(1e7 + np.arange(3)))
    with pytest.raises(ferry.FerryError, match="got bool"):
        compute(route, lambda x: ferry.histogram(x, weights=x > 0), weights)


@pytest.mark.parametrize(("include_self", "axis"), [(True, 0), (False, -1)])
def test_index_reduce(rng, route, include_self, axis):
    x, source = (
        rng.integers(1, 9, (4, 4, 4)).astype("f4"),
        rng.integers(1, 9, (4, 4, 4)).astype("f4"),
    )
    x[0, 0, 0] = source[1, 1, 1] = np.nan
    index, names = np.int32([2, 0, 2, 0]), ["sum", "prod", "mean", "max", "min"]

    def function(x, index, source):
        options = {"include_self": include_self}
        return tuple(ferry.index_reduce(x, axis, index, source, n, **options) for n in names)

    want = [x.copy() for _ in names]
    for (name, y), place in itertools.product(zip(names, want, strict=True), (0, 2)):
        parts = [*[x.take([place], axis)] * include_self, source.compress(index == place, axis)]
        np.moveaxis(y, axis, 0)[place] = getattr(np, name)(np.concatenate(parts, axis), axis)
    np.testing.assert_array_equal(compute(route, function, x, index, source), want, strict=True)
    with pytest.raises(Exception, match="out of range"):
        compute(route, function, x, index + 2, source)
