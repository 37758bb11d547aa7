"""SegmentReduce, BatchScatter and BagReduce, against plain loops and NumPy's `ufunc.at`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, FLOATS
from onnx_ferry.ops.bag_reduce import BagReduce
from onnx_ferry.ops.batch_scatter import BatchScatter
from tests.ops.routes import ROUTES, check_inference, compute
from tests.support.guard_pages import guard_kernels
from tests.support.running import assert_identical, build, run
from tests.support.strategies import awkward_values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
REDUCTIONS = ("sum", "mean", "max", "min")


def reduced(values, ids, count, reduce):
    wide = values.astype(np.float32) if values.dtype in FLOATS[:2] else values
    result = np.zeros((count, *values.shape[1:]), wide.dtype)
    if reduce in ("max", "min"):
        result[ids] = wide
    {"max": np.maximum, "min": np.minimum}.get(reduce, np.add).at(result, ids, wide)
    if reduce == "mean":
        result = (result.T / np.bincount(ids, minlength=count).clip(1).astype(wide.dtype)).T
    return result.astype(values.dtype)


def assert_equal(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_array_equal(
        *(x.astype(float) if x.dtype in FLOATS else x for x in (got, want))
    )


def awkward(rng, shape, dtype):
    ordinary = rng.normal(0, 40, 30).astype(np.int64 if dtype.kind in "iu" else float).astype(dtype)
    return rng.choice(np.concatenate([awkward_values(dtype), ordinary]), shape)


@pytest.mark.parametrize("route", ["arrays", "portable"])
@pytest.mark.parametrize(
    ("dtype", "reduce"),
    [
        *(("f4", reduce) for reduce in REDUCTIONS),
        *[("f2", "mean"), (BFLOAT16, "max"), ("f8", "min"), ("i1", "sum"), ("u8", "max")],
    ],
    ids=str,
)
def test_segment_reduce(dtype, reduce, route):
    rng = np.random.default_rng(0)
    for shape, count in [((40, 19), 13), ((9,), 4), ((0, 2, 3), 3), ((3, 0), 1)]:
        values, ids = awkward(rng, shape, np.dtype(dtype)), rng.integers(count, size=shape[0])
        arrays = values, ids, np.array(count)
        (got,) = compute(route, lambda *x: ferry.segment_reduce(*x, reduce), *arrays, symbolic=True)
        assert_equal(got, reduced(*arrays, reduce))


@settings(max_examples=25)
@given(
    st.sampled_from([0, 1, 1023, 1025, 9000]),
    st.sampled_from([1, 2, 3, 4, 7, 8, 16, 31, 70]),
    st.sampled_from([1, 5, 700, 20000]),
    st.sampled_from(REDUCTIONS),
    st.booleans(),
    st.booleans(),
)
def test_every_way_of_sharing_the_work(length, width, count, reduce, ordered, at_end):
    rng = np.random.default_rng(length)
    values, ids = rng.standard_normal((length, width), np.float32), rng.integers(count, size=length)
    ids = np.sort(ids) if ordered else ids
    want = reduced(values, ids, count, reduce)
    with pytest.MonkeyPatch.context() as patch:
        guard_kernels(patch, at_end)
        assert_identical(ferry.segment_reduce(values, ids, count, reduce), want)
    model = build(lambda *x: ferry.segment_reduce(*x, count, reduce), values, ids)
    for route in ("direct", "portable"):
        assert_identical(run(model, values, ids, route=route, threads=3), [want])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("ids", "count"), [([0, 3], 3), ([-1, 0], 3), ([0, 2**32], 3), ([0], 3), ([0, 0], -1)]
)
def test_a_bad_id_or_count_is_an_error(ids, count, route):
    arrays = np.ones((2, 2), np.float32), np.array(ids), np.array(count)
    with pytest.raises(Exception, match=r"out of range|count must|ids|one id"):
        compute(route, ferry.segment_reduce, *arrays, symbolic=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [0, 0], 1, "mean"), "a mean needs floats"),
        (([1.0], [0], 1, "median"), "reduce must be"),
        (([1.0], [0.0], 1), "ids must be one of"),
        (([1.0], [[0]], 1), "ids must be a vector"),
        ((1.0, [0], 1), "a row for each"),
        (([1.0], [0], 1.5), "count must be an integer"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ferry.FerryError, match=message):
        ferry.segment_reduce(*arguments)


def test_shapes_are_known():
    arrays = np.ones((4, 2), np.float32), np.uint8([0, 2, 2, 0])
    check_inference(lambda *x: ferry.segment_reduce(*x, 3), arrays, [np.ones((3, 2), np.float32)])
    values = ferry.Graph().input("values", np.float32, ["n", "c"])
    assert ferry.segment_reduce(values, [0, 1], 5).shape == (5, "c")


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("reduce", "want"),
    [
        ("sum", [6, 6, 1, 6]),
        ("mean", [2, 2, 1, 2]),
        ("max", [3, 0, 1, 3]),
        ("min", [0, 6, 1, 0]),
    ],
)
def test_gradient(reduce, want, dtype):
    g = ferry.Graph()
    x = g.input("x", dtype, ["n"])
    y = ferry.segment_reduce(x, np.int64([2, 2, 0, 2]), 3, reduce)
    g.output("dx", g.gradient(y, x, np.array([1, 9, 6], dtype)))
    for route in ("direct", "portable"):
        assert_identical(
            run(g.model(), np.array([5, 4, 7, 5], dtype), route=route), [np.array(want, dtype)]
        )


@pytest.mark.parametrize("route", ["arrays", "portable"])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_batch_scatter(reduction, route):
    combine = {
        "none": lambda old, new: new,
        "add": np.add,
        "mul": np.multiply,
        "max": lambda old, new: np.where(old > new, old, new),
        "min": lambda old, new: np.where(old < new, old, new),
    }[reduction]
    rng, dtype = np.random.default_rng(0), np.dtype(np.float32)
    for shape, axis, length, scalar in [
        ((7, 19), 0, 30, False),
        ((2, 3, 5, 2, 2), 2, 4, False),
        ((3, 5), 1, 1100, True),
        ((2, 4, 3), 1, 0, False),
    ]:
        data = awkward(rng, shape, dtype)
        indices = rng.integers(-shape[axis], shape[axis], (*shape[:axis], length))
        full = indices.shape + shape[axis + 1 :]
        updates = np.array(1.01, dtype) if scalar else awkward(rng, full, dtype)
        want = data.copy()
        for place in np.ndindex(indices.shape):
            row = (*place[:-1], indices[place])
            want[row] = combine(want[row], np.broadcast_to(updates, full)[place])
        operator = BatchScatter(axis=axis, reduction=reduction)
        assert_equal(compute(route, operator, data, indices, updates, symbolic=True)[0], want)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("indices", "shape"), [([3], (1, 2)), ([-4], (1, 2)), ([0], (2, 1))])
def test_a_bad_scatter_is_an_error(indices, shape, route):
    arrays = np.ones((3, 2), np.float32), np.array(indices), np.ones(shape, np.float32)
    with pytest.raises(Exception, match=r"out of|don't fit|updates need"):
        compute(route, BatchScatter(), *arrays, symbolic=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_bag_reduce(reduce, route, monkeypatch):
    guard_kernels(monkeypatch, at_end=True)
    rng, operator = np.random.default_rng(0), BagReduce(reduce=reduce)
    for length, bags, weight_count in [(12, 40, 12), (12, 9, 1), (0, 2, 1), (5, 0, 5)]:
        table, indices = awkward(rng, (6, 19), np.dtype("f4")), rng.integers(-6, 6, length)
        weights = rng.standard_normal(weight_count, np.float32)
        starts, ends = rng.integers(-14, 15, (2, bags))
        want = np.zeros((bags, 19), np.float32)
        for result, start, end in zip(want, starts, ends, strict=True):
            for place, row in enumerate((table[indices] * weights[:, None])[start:end]):
                greater = np.where(row > result, row, result) if place else row
                result[:] = result + row if reduce == "sum" else greater
        arrays = table, indices, weights, starts, ends
        assert_equal(compute(route, operator, *arrays, symbolic=True)[0], want)
    with pytest.raises(Exception, match="out of"):
        compute(route, operator, table, np.int64([6]), weights[:1], np.int64([0]), np.int64([1]))
