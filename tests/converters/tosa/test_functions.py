import numpy as np
import pytest

from onnx_ferry import FerryError
from onnx_ferry.converters import tosa
from tests.ops.routes import check, compute

VALUES = np.arange(24, dtype=np.int32).reshape(2, 4, 3)
each_route = pytest.mark.parametrize("route", ["arrays", "portable"])


@each_route
def test_gather(route):
    indices = np.int32([[3, 0], [1, 1]])
    check(route, tosa.gather, [VALUES, indices], [VALUES[[[0], [1]], indices]])


@each_route
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_axis(route, axis):
    indices = np.int8([[1, 0, 1]])
    want = VALUES.take(indices, axis)
    check(route, lambda i, v: tosa.gather_axis(i, v, axis), [indices, VALUES], [want])


@each_route
def test_transpose(route):
    check(route, lambda x: tosa.transpose(x, [2, 0, 1]), [VALUES], [VALUES.transpose(2, 0, 1)])


@each_route
@pytest.mark.parametrize("index", [-1, 4])
def test_indices_do_not_wrap(route, index):
    with pytest.raises(Exception, match="out of range"):
        compute(route, tosa.gather, VALUES, np.int32([[0], [index]]))
    with pytest.raises(Exception, match="out of range"):
        compute(route, lambda i, v: tosa.gather_axis(i, v, 1), np.int16([index]), VALUES)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (tosa.gather, (VALUES[0], [[0]]), "values must have rank 3"),
        (tosa.gather, (VALUES, [0, 0]), "indices must have rank 2"),
        (tosa.gather, (VALUES, np.int8([[0], [0]])), "indices must be int32 or int64"),
        (tosa.gather, (VALUES, [[0]]), "batch sizes"),
        (tosa.gather_axis, (np.int32([0]), VALUES, 0), "indices must be int8 or int16"),
        (tosa.gather_axis, (np.int8(0), VALUES, 0), "indices must have rank 1"),
        (tosa.gather_axis, (np.int8([0]), np.float32(VALUES), 0), "values must be int8"),
        (tosa.gather_axis, (np.int8([0]), VALUES[None, None], 0), "values must have rank 1"),
        (tosa.gather_axis, (np.int8([0]), VALUES, 3), "axis 3 is out of range"),
        (tosa.gather_axis, (np.int8([0]), VALUES, -1), "must not be negative"),
        (tosa.transpose, (VALUES, [0, 1, -1]), "negative entries"),
        (tosa.transpose, (VALUES, [0, 1, 1]), "once"),
        (tosa.transpose, (VALUES, [1, 0]), "one entry an axis"),
        (tosa.transpose, (np.int32(1), []), "one axis or more"),
    ],
)
def test_refusals(function, arguments, message):
    with pytest.raises(FerryError, match=message):
        function(*arguments)
