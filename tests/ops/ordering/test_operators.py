"""Searching, sorting, scanning and distances, against NumPy."""

import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.ordering.sorted_slice import SortedSlice
from tests.ops.routes import ROUTES, check, check_inference, compute
from tests.support.guard_pages import guard_kernels
from tests.support.numbers import anything
from tests.support.running import assert_identical, build, open_session, run_session

SHAPES = [(0, 3), (3, 0), (1, 1), (2, 7), (9, 41), (130, 3), (2, 700)]
each_route = pytest.mark.parametrize("route", ROUTES)


def routes_and(names, first, *others):
    """The bridges run the same kernels as arrays do, so the first case will do for them."""
    cases = [(route, *first) for route in ROUTES]
    cases += [(route, *case) for case in others for route in ("arrays", "portable")]
    return pytest.mark.parametrize(f"route, {names}", cases)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def runner(route, function, *examples, threads=1):
    """`function` on arrays of any shape with the examples' ranks."""
    if route == "arrays":
        return lambda *arrays: compute(route, function, *arrays)
    session = open_session(build(function, *examples, symbolic=True), route, threads)
    return lambda *arrays: run_session(session, arrays)


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, "stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)


@routes_and("dtype, side", ("f4", "left"), ("f8", "right"), ("i1", "right"), ("u8", "left"))
def test_searchsorted(rng, route, dtype, side):
    examples = np.zeros(1, dtype), np.zeros((1, 1), dtype)
    search = runner(route, lambda a, v: ferry.searchsorted(a, v, side), *examples)
    for length in (0, 1, 2, 3, 64, 1000):
        sequence = np.sort(anything(rng, dtype, length))
        for shape in SHAPES:
            values = anything(rng, dtype, shape)
            for v in (values, np.sort(values)):
                assert_identical(search(sequence, v), [np.searchsorted(sequence, v, side)])


@each_route
def test_searchsorted_by_rows(rng, route):
    rows, values = np.sort(anything(rng, "f4", (2, 3, 20))), anything(rng, "f4", (2, 3, 3001))
    want = [list(map(np.searchsorted, *pair)) for pair in zip(rows, values, strict=True)]
    check(route, ferry.searchsorted, [rows, values], [np.array(want)])
    check_inference(ferry.searchsorted, [rows, values], [np.array(want)])
    with pytest.raises(Exception, match=r"batch sizes|a row for each|shape is wrong"):
        compute(route, ferry.searchsorted, rows, values.reshape(3, 2, -1), symbolic=True)


@pytest.mark.parametrize("route", ["arrays", "portable"])
@pytest.mark.parametrize("types", ["f2 f2", "f4 f8", "i8 f4", "? i1", "u8 i8"])
def test_searchsorted_promotes_as_numpy(rng, route, types):
    sequence, values = (np.sort(anything(rng, dtype, 50)) for dtype in types.split())
    check(route, ferry.searchsorted, [sequence, values], [np.searchsorted(sequence, values)])


def test_searchsorted_takes_lists_and_numbers():
    assert_identical(ferry.searchsorted([1, 2, 3], 2.5), np.int64(2))
    assert ferry.searchsorted(np.float32([0.1]), 0.1, "right") == 0


@routes_and("dtype, axis, descending", ("f4", -1, 0), ("f4", 0, 1), ("f8", 1, 1), ("i1", 0, 0))
def test_sorted_slice(rng, route, dtype, axis, descending):
    operator = SortedSlice(axis=axis, descending=descending)
    select = runner(route, operator, np.zeros((1, 1), dtype), np.int64(0), np.int64(0))
    for shape in SHAPES:
        x, n = anything(rng, dtype, shape), shape[axis]
        for start, count in {(0, n), (n // 2, min(n, 1)), (n // 3, n // 4), (n, 0)}:
            order = stable_order(x, axis, descending).take(np.arange(count) + start, axis)
            got = select(x, np.int64(start), np.int64(count))
            assert_identical(got, [np.take_along_axis(x, order, axis), order])
    for start, count in [(-1, 1), (0, -1), (2, 2), (2**63 - 1, 2**63 - 1), (-(2**63), 0)]:
        with pytest.raises(Exception, match="out of range"):
            select(np.zeros((3, 3), dtype), np.int64(start), np.int64(count))


def test_selecting_from_long_rows_of_any_spread(rng):
    n = 20_000
    rows = [rng.random(n), rng.normal(size=n), np.ones(n), np.arange(n), np.arange(n) % 2]
    x = np.float32([*rows, rng.random(n) + np.arange(n) % 2 * 1e30, anything(rng, "f4", n)])
    select = runner("direct", SortedSlice(), x, np.int64(0), np.int64(0), threads=2)
    for start, count in [(0, 1), (n // 2 - 1, 2), (n - 300, 300), (0, n)]:
        _, indices = select(x, np.int64(start), np.int64(count))
        assert_identical(indices, stable_order(x, 1, False)[:, start : start + count])


@routes_and("dtype, axis", ("f4", -1), ("f4", 0), ("i1", 0), ("u8", 1))
def test_cumprod(rng, route, dtype, axis):
    multiply = runner(route, lambda x: ferry.cumprod(x, axis), np.zeros((1, 1), dtype))
    for shape in [*SHAPES, (3, 1100)]:
        for x in (anything(rng, dtype, shape), rng.uniform(0.5, 4, shape).astype(dtype)):
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(multiply(x)[0], np.cumprod(x, axis), strict=True)


@routes_and(
    "dtype, name, axis",
    ("f4", "max", -1),
    ("f2", "max", 0),
    ("f8", "min", 1),
    ("f8", "min", 0),
    ("i1", "min", 1),
    ("u8", "max", 0),
)
def test_running_extremes(rng, route, dtype, name, axis):
    function = getattr(ferry, f"cum{name}")
    scan = runner(route, lambda x: function(x, axis), np.zeros((1, 1), dtype))
    for shape in SHAPES:
        x = anything(rng, dtype, shape)
        best = getattr(np, f"{name}imum").accumulate(x, axis)
        latest = np.where((x == best) | (x != x), np.indices(shape)[axis], 0)
        indices = np.maximum.accumulate(latest, axis)
        assert_identical(scan(x), [np.take_along_axis(x, indices, axis), indices])


def distances(a, b, p):
    differences = np.float64(a[..., :, None, :]) - b[..., None, :, :]
    return np.linalg.norm(differences, p, axis=-1)


@routes_and("dtype, p", ("f4", 2), ("f4", 0), ("f4", 1), ("f8", 1.1), ("f8", np.inf))
def test_cdist(rng, route, dtype, p):
    measure = runner(route, lambda a, b: ferry.cdist(a, b, p), *[np.zeros((1,) * 4, dtype)] * 2)
    for n, m, width in [(0, 2, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1), (37, 19, 5), (3, 32, 40)]:
        a, b = (rng.normal(size=s).astype(dtype) for s in [(2, 1, n, width), (1, 3, m, width)])
        tolerance = 8 * np.finfo(dtype).eps
        want = distances(a, b, p).astype(dtype)
        np.testing.assert_allclose(measure(a, b)[0], want, tolerance, strict=True)
    points = np.array([[[[1e6, 1], [1e6, 1.25], [np.nan, 1]]]], dtype)
    near = 0.25 if p else 1
    want = [[0, near, np.nan], [near, 0, np.nan], [np.nan] * 3]
    np.testing.assert_allclose(measure(points, points)[0][0, 0], want, tolerance)
    for other in (np.zeros((2, 1, 3, 1), dtype), np.zeros((3, 1, 3, 2), dtype)):
        with pytest.raises(Exception, match=r"differ|broadcast|shape is wrong|Expand"):
            measure(np.zeros((2, 1, 3, 2), dtype), other)


def test_cdist_aligns_ranks_and_types():
    a, b = np.int32([[[0, 0]], [[3, 0]]]), np.int32([[3, 4]])
    check("portable", ferry.cdist, [a, b], [np.float64([[[5]], [[4]]])])
    check_inference(ferry.cdist, [a, b], [np.float64([[[5]], [[4]]])])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ferry.searchsorted(1, 1), "must not be a scalar"),
        (lambda: ferry.searchsorted([1], 1, "middle"), "side must be"),
        (lambda: ferry.searchsorted(["a"], ["a"]), "must be one of"),
        (lambda: ferry.cumprod([1], 1), "axis 1 is out of range"),
        (lambda: ferry.cummax(1.0), "a scalar has no axes"),
        (lambda: ferry.cdist([1], [[1]]), "rows of a matrix"),
        (lambda: ferry.cdist([[1]], [[1]], -1), "from 0 up"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ferry.FerryError, match=words):
        call()


@pytest.mark.skipif(sys.platform == "win32", reason="calls mprotect")
@pytest.mark.parametrize("at_end", [True, False])
def test_no_kernel_leaves_its_tensors(rng, monkeypatch, at_end):
    guard_kernels(monkeypatch, at_end)
    for shape in SHAPES:
        x = rng.normal(size=shape).astype(np.float32)
        for axis in (0, 1):
            assert_identical(ferry.cummax(x, axis)[0], np.maximum.accumulate(x, axis))
            assert_identical(SortedSlice(axis=axis)(x, 0, shape[axis])[0], np.sort(x, axis))
        np.testing.assert_allclose(ferry.cdist(x, x), distances(x, x, 2), 1e-5)
        places = ferry.searchsorted(x, np.sort(x))  # Not in order, which must do no harm.
        assert ((places >= 0) & (places <= shape[1])).all()


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="links a library")
def test_the_kernels_ship_in_a_library(rng, tmp_path):
    def function(x):
        found = ferry.searchsorted(ferry.cummax(x)[0], ferry.cumprod(x))
        return found, ferry.median(x, 1), ferry.cdist(x, x), ferry.special.lgamma(x)

    x = rng.normal(size=(5, 9)).astype(np.float32)
    ferry.compile(build(function, x), tmp_path)
    assert not onnx.load(tmp_path / "model.onnx").functions
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "kernels.so"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    assert_identical(run_session(session, [x]), function(x))
