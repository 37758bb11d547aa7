import numpy as np
import pytest

from onnx_ferry import FerryError
from onnx_ferry.converters import tfjs
from tests.support.running import assert_both_ways, assert_identical

X = np.array([[1, np.nan, 1], [2, 5, 2], [1, np.nan, 1]], np.float32)
INDICES = np.array([[2], [0], [1]], np.int32)


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (tfjs.unique, [X[:2], np.int32([0, 1, 0])]),
        (lambda x: tfjs.unique(x, -1), [X[:, :2], np.int32([0, 1, 0])]),
        (lambda x: [tfjs.gather(x, INDICES)], [X[INDICES]]),
        (lambda x: [tfjs.gather(x, INDICES, 1, -1)], [np.take_along_axis(X, INDICES, 1)]),
        (lambda x: [tfjs.transpose(x), tfjs.transpose(x, [0, 1])], [X.T, X]),
        (tfjs.unstack, list(X)),
        (lambda x: tfjs.unstack(x, -1), list(X.T)),
    ],
)
def test_arrays_and_graph_values_give_the_same(function, want):
    assert_both_ways(function, [X], want)


def test_rows_of_strings_are_compared_string_by_string():
    rows = np.array([["ab", "c"], ["a", "bc"]], object)
    assert_identical(tfjs.unique(rows), [rows, np.int32([0, 1])])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfjs.unique(np.float32(1)), "scalar"),
        (lambda: tfjs.unique(X, None), "axis must be an integer"),
        (lambda: tfjs.gather(X, [-1]), "-1"),
        (lambda: tfjs.gather(X, [3]), "3"),
        (lambda: tfjs.transpose(X, [-1, 0]), "negative"),
        (lambda: tfjs.transpose(X, [0, 0]), "once"),
        (lambda: tfjs.transpose(X, [0]), "one entry an axis"),
        (lambda: tfjs.unstack(X, 2), "out of range"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(FerryError, match=message):
        call()
