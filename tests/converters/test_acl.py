import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnx_ferry as ferry
from onnx_ferry.converters import acl
from tests.support.running import assert_both_ways, assert_identical, build, run


def counting(*acl_shape):
    return np.arange(np.prod(acl_shape), dtype=np.float32).reshape(acl_shape[::-1])


# Shapes are innermost first, and the data are Arm Compute Library 20.08's own results.
@pytest.mark.parametrize(
    ("shape", "arguments", "slice_shape", "data"),
    [
        ((3, 2), (0,), (2,), [[0, 3], [1, 4], [2, 5]]),
        ((3, 2), (-2,), (2,), [[0, 3], [1, 4], [2, 5]]),
        ((3, 2), (-1,), (3,), [[0, 1, 2], [3, 4, 5]]),
        ((3, 2), (0, 2), (2,), [[0, 3], [1, 4]]),
        ((3, 2, 1), (-1,), (3,), [[0, 1, 2], [3, 4, 5]]),
        ((3, 2, 1), (-1, 1, False), (3, 2), [[0, 1, 2, 3, 4, 5]]),
        ((3, 1, 2), (2,), (3,), [[0, 1, 2], [3, 4, 5]]),
        ((1, 3, 2), (0,), (3, 2), [[0, 1, 2, 3, 4, 5]]),
    ],
)
def test_unstack(shape, arguments, slice_shape, data):
    expected = [np.float32(item).reshape(slice_shape[::-1]) for item in data]
    assert_both_ways(lambda x: acl.unstack(x, *arguments), [counting(*shape)], expected)


def test_unstack_wraps_any_axis_and_takes_vectors():
    assert_both_ways(
        lambda x: acl.unstack(x, 2), [counting(2, 2)], [np.float32([0, 2]), np.float32([1, 3])]
    )
    assert_both_ways(lambda x: acl.unstack(x, 0), [counting(2, 1)], [np.float32(0), np.float32(1)])


def test_unstack_of_a_symbolic_axis_needs_that_many_slices():
    x = counting(3, 2)
    model = build(lambda x: acl.unstack(x, 1, count=2), x, symbolic=True)
    assert_identical(run(model, counting(3, 4), route="portable"), list(x))
    with pytest.raises(Exception, match="Split"):
        run(model, counting(3, 1), route="portable")


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.data())
def test_permute_moves_each_coordinate(shape, data):
    perm = data.draw(st.permutations(range(data.draw(st.integers(0, 4)))))
    x = counting(*shape)
    shape = shape + [1] * (len(perm) - len(shape))
    order = perm + list(range(len(perm), len(shape)))
    expected = np.empty([shape[i] for i in order][::-1], np.float32)
    for at in np.ndindex(*shape):
        expected[tuple(at[i] for i in order)[::-1]] = x.reshape(shape[::-1])[at[::-1]]
    assert_both_ways(lambda x: acl.permute(x, perm), [x], [expected])


@pytest.mark.parametrize(
    ("shape", "indices", "axis", "expected"),
    [
        ((3, 2), [2, 0], 0, [[2, 0], [5, 3]]),
        ((3, 2), np.uint32([1, 1, 0]), 1, [[3, 4, 5], [3, 4, 5], [0, 1, 2]]),
        ((3, 2), [1, 0], -1, [[3, 4, 5], [0, 1, 2]]),
        ((3, 2, 1), [1], -1, [[[3, 4, 5]]]),
        ((3, 2), [3, -1, 1], 0, [[0, 0, 1], [0, 0, 4]]),
    ],
)
def test_gather(shape, indices, axis, expected):
    assert_both_ways(
        lambda x: acl.gather(x, indices, axis), [counting(*shape)], [np.float32(expected)]
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: acl.unstack(x, 1, 4), r"count must be from 1 .* got 4 for axis 1 of \[2, 3\]"),
        (lambda x: acl.unstack(x, 0, 0), "count must be from 1"),
        (lambda x: acl.unstack(x, 0.5), "axis must be an integer"),
        (lambda x: acl.unstack(x[0, 0], 0), "a scalar has no axes"),
        (lambda x: acl.permute(x, [0, 0]), "perm must name each of 0..1 once"),
        (lambda x: acl.permute(x, [-1, 0]), "negative entries"),
        (lambda x: acl.permute(x, None), "a list of axes"),
        (lambda x: acl.gather(x, [0.5], 0), "indices must be one of"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(ferry.FerryError, match=message):
        function(counting(3, 2))
