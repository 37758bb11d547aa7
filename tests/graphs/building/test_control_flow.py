import numpy as np
import onnx
import pytest

import onnx_ferry as ferry
from tests.support.running import SESSION_ROUTES, assert_identical, run

IDS = np.int32([4, 9, 4, 1])


def finished(g, results):
    for index, result in enumerate(results):
        g.output(f"y{index}", result)
    model = g.model()
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.fixture
def g():
    return ferry.Graph()


@pytest.fixture
def ids(g):
    return g.input("ids", np.int32, [4])


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_if(g, ids, route):
    flag = g.input("flag", np.bool_, [1])
    results = g.cond(flag, lambda: ferry.unique(ids), lambda: (ids, np.int32([0, 1, 2, 3])))
    assert [result.shape for result in results] == [(None,), (4,)]
    model = finished(g, results)
    assert_identical(run(model, IDS, [True], route=route), [IDS[[0, 1, 3]], np.int32([0, 1, 0, 2])])
    assert_identical(run(model, IDS, [False], route=route), [IDS, np.int32([0, 1, 2, 3])])


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_a_loop_whose_state_shrinks(g, ids, route):
    def body(iteration, state):
        halved, _ = ferry.unique(state / 2)
        return halved, g.op.Size(halved) * 10 + iteration

    results = g.loop(body, [ids], condition=lambda state: g.op.Size(state) > 1)
    expected = [np.int32([0]), np.int64([30, 31, 22, 13])]
    assert_identical(run(finished(g, results), IDS, route=route), expected)


@pytest.mark.parametrize(("count", "expected"), [(0, 1), (2, 4), (50, 16)])
def test_a_loop_stops_at_its_count_or_its_condition(g, count, expected):
    limit = g.input("count", np.int32, [])
    results = g.loop(lambda _, x: x * 2, [np.int64(1)], count=limit, condition=lambda x: x < 10)
    got = run(finished(g, results), np.int32(count), route="portable")
    assert_identical(got, [np.int64(expected)])


@pytest.mark.parametrize("route", SESSION_ROUTES)
def test_nested_bodies_see_every_value_around_them(g, ids, route):
    def body(iteration):
        return g.cond(
            iteration < 1, lambda: ferry.gather(ids, iteration, 0, 0), lambda: np.int32(7)
        )

    assert_identical(run(finished(g, g.loop(body, count=2)), IDS, route=route), [np.int32([4, 7])])


def test_a_fixed_count_sizes_what_a_loop_stacks(g, ids):
    assert g.loop(lambda _: ids, count=3)[0].shape == (3, *ids.shape)
    assert g.loop(lambda _: ids, count=-1)[0].shape[0] == 0
    assert g.loop(lambda _: ids, count=3, condition=lambda: ids[0] > 0)[0].shape[:1] == (None,)


def leak(g, ids):
    inner = []
    g.cond(True, lambda: inner.append(-ids) or ids, lambda: ids)
    return inner[0] + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g, x: g.cond(x > 0, lambda: x, lambda: x), "must be one bool"),
        (
            lambda g, x: g.cond(True, lambda: x, lambda: x > 0),
            "the two branches must have the same",
        ),
        (lambda g, x: g.cond(True, lambda: x, lambda: (x, x)), "the two branches"),
        (lambda g, x: g.cond(True, lambda: (), lambda: ()), "at least one value"),
        (lambda g, x: g.loop(lambda i, s: s, [x]), "a count, a condition or both"),
        (lambda g, x: g.loop(lambda i, s: i, [x], count=1), "a loop's state and its body"),
        (lambda g, x: g.loop(lambda i, s: s, [x], count=1.5), "must be one int64"),
        (leak, "used outside it"),
    ],
)
def test_refusals(g, ids, function, message):
    with pytest.raises(ferry.FerryError, match=message):
        function(g, ids)
