import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_ferry as ferry
from onnx_ferry.graphs.types.tensor_type import FLOATS
from tests.support import oracles, strategies
from tests.support.running import SESSION_ROUTES, assert_identical, run

STEP = 2.0**-10
shapes = st.lists(st.sampled_from([0, 1, 2, 2, 3, 3]), min_size=1, max_size=3).map(tuple)


def integers(shape, low=-3, high=4, seed=0):
    return np.asarray(np.random.default_rng(seed).integers(low, high, shape), np.float64)


def graph_gradient(function, x, upstream, symbolic=False, route="portable"):
    g = ferry.Graph()
    shape = [f"n{i}" for i in range(x.ndim)] if symbolic else x.shape
    source = g.input("x", x.dtype, shape)
    g.output("dx", g.gradient(function(source), wrt=source, upstream=upstream))
    model = g.model()
    onnx.checker.check_model(model, full_check=True)
    return run(model, x, route=route)[0]


def check(function, oracle, x, symbolic=False, route="portable"):
    """Against central differences of `oracle`, which are exact on these small integers."""
    upstream = integers(oracle(x).shape, seed=1)
    expected = np.zeros_like(x)
    for at in np.ndindex(x.shape):
        step = np.zeros_like(x)
        step[at] = STEP
        expected[at] = np.sum((oracle(x + step) - oracle(x - step)) * upstream) / (2 * STEP)
    got = graph_gradient(function, x, upstream, symbolic, route)
    np.testing.assert_array_equal(got, expected, strict=True)


@given(st.data(), strategies.shapes(max_rank=3).filter(lambda s: 9 not in s), st.booleans())
def test_permute(data, shape, symbolic):
    perm = data.draw(st.none() | st.permutations(range(len(shape))))
    written = perm and [axis - len(shape) * data.draw(st.booleans()) for axis in perm]
    check(
        lambda x: ferry.permute(x, written), lambda x: x.transpose(perm), integers(shape), symbolic
    )


@given(st.data(), shapes.filter(any), st.booleans())
def test_unstack(data, shape, symbolic):
    axis = data.draw(strategies.axes(len(shape)).filter(lambda axis: shape[axis]))
    used = data.draw(st.integers(0, shape[axis] - 1))
    check(
        lambda x: ferry.unstack(x, axis, count=shape[axis])[used],
        lambda x: x.take(used, axis),
        integers(shape),
        symbolic,
    )


@given(st.data(), shapes, st.booleans(), st.booleans())
def test_batch_gather(data, shape, wrap, symbolic):
    axis = data.draw(strategies.axes(len(shape)))
    batch_dims, size = data.draw(st.integers(0, axis % len(shape))), shape[axis]
    mode = data.draw(st.sampled_from(["error", "zero"])) if size else "zero"
    margin = 2 * (mode == "zero")
    behind = data.draw(st.sampled_from([(), (0,), (4,), (2, 3)]))
    indices = integers(shape[:batch_dims] + behind, -size * wrap - margin, size + margin)
    indices = indices.astype(data.draw(st.sampled_from([np.int8, np.int32, np.int64])))
    if behind and data.draw(st.booleans()):
        batch_dims = -len(behind)
    options = {"axis": axis, "batch_dims": batch_dims, "wrap_negative": wrap, "out_of_range": mode}
    check(
        lambda x: ferry.gather(x, indices, **options),
        lambda x: oracles.gather(x, indices, **options),
        integers(shape),
        symbolic,
    )


@given(st.data(), shapes, st.booleans())
def test_distinct_scatters_to_each_first_occurrence(data, shape, symbolic):
    """With repeats it has no derivative, so the differences hold the first occurrences fixed."""
    x = integers(shape, 0, 3, seed=data.draw(st.integers(0, 9)))
    options = {
        "axis": data.draw(st.none() | strategies.axes(len(shape))),
        "sorted": data.draw(st.booleans()),
        "equal_nan": data.draw(st.booleans()),
        "index_type": data.draw(st.sampled_from([np.int32, np.int64])),
    }
    with_nan = np.where(x == 2, np.nan, x)
    first = oracles.unique(with_nan, **options)[2]
    outputs = {"return_index": data.draw(st.booleans()), "return_counts": data.draw(st.booleans())}
    upstream = integers(x.take(first, options["axis"]).shape, seed=1)
    got = graph_gradient(
        lambda x: ferry.unique(x, **options, **outputs)[0], with_nan, upstream, symbolic
    )
    for at in np.ndindex(shape):
        step = np.zeros(shape)
        step[at] = 1
        assert got[at] == np.sum(step.take(first, options["axis"]) * upstream)


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_a_chain_of_all_four(route):
    indices = np.int32([[2, 0, 2], [1, 1, 1]])

    def function(x):
        values, _ = ferry.unique(ferry.unstack(x, 1)[0], axis=1, sorted=True)
        return ferry.permute(ferry.gather(values, indices))

    def oracle(x):
        return oracles.gather(oracles.unique(x[:, 0], axis=1, sorted=True)[0], indices).T

    x = np.random.default_rng(0).permutation(24).reshape(2, 2, 3, 2).astype(np.float64)
    check(function, oracle, x, route=route)


def test_indices_that_depend_on_x_are_flat():
    def function(x):
        return ferry.gather(x, x.builder.op.ArgMax(x), 0, 0)

    check(function, lambda x: x[[x.argmax()]], np.float64([1, 5, 2]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_float_type(dtype):
    def function(x):
        return ferry.gather(ferry.unique(ferry.unstack(x)[1])[0], [1, 1, 0], 0, 0)

    got = graph_gradient(function, np.array([[0, 0], [7, 8]], dtype), np.array([1, 2, 4], dtype))
    assert_identical(got, np.array([[0, 0], [4, 3]], dtype))


def test_many_repeats_of_an_index_all_count():
    indices = np.zeros(100_000, np.int32)
    g = ferry.Graph()
    x = g.input("x", np.float32, [2, 4])
    upstream = np.ones((len(indices), 4), np.float32)
    g.output("dx", g.gradient(ferry.gather(x, indices, 0, 0), x, upstream))
    (got,) = run(g.model(), np.zeros((2, 4), np.float32), route="portable", threads=2)
    assert got.tolist() == [[100_000] * 4, [0] * 4]


def test_y_may_be_x_or_not_depend_on_it():
    x, upstream = np.float32([1, 2]), np.float32([3, 4])
    assert_identical(graph_gradient(lambda x: x, x, upstream), upstream)
    unrelated = graph_gradient(lambda v: ferry.permute(v.builder.constant(x)), x, upstream)
    assert_identical(unrelated, np.zeros(2, np.float32))


def through_a_branch(g, x):
    return g.cond(np.True_, lambda: ferry.permute(x), lambda: x)[0]


def through_a_sequence(g, x):
    return g.op.SequenceAt(g.op.SequenceConstruct(x), 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g, x: ferry.permute(g.op.Relu(x)), "no gradient for Relu"),
        (through_a_branch, "no gradient for If"),
        (through_a_sequence, "no gradient for SequenceAt"),
        (lambda g, x: ferry.unique(x)[1], "y and wrt must be floats"),
        (lambda g, x: ferry.gather(x, [0], 0, 0), r"shapes \[1\] and \[2\] differ"),
    ],
)
def test_refusals(function, message):
    g = ferry.Graph()
    x = g.input("x", np.float32, [2])
    with pytest.raises(ferry.FerryError, match=message):
        g.gradient(function(g, x), x, np.ones(2, np.float32))
