"""IntegerResize, NanMaxPool and LeadingZeros against NumPy, on every route."""

import numpy as np
import pytest

from onnx_ferry import FerryError
from onnx_ferry.ops.integer_resize import IntegerResize
from onnx_ferry.ops.leading_zeros import LeadingZeros
from onnx_ferry.ops.nan_max_pool import NanMaxPool
from tests.ops.routes import ROUTES, check, check_inference, compute
from tests.support import layers
from tests.support.tosa_files import integers

each_route = pytest.mark.parametrize("route", ROUTES)
each_shape = pytest.mark.parametrize("symbolic", [False, True])


@each_route
def test_leading_zeros(route):
    x = np.int64([2**bits + step for bits in range(33) for step in (-1, 0, 1)]).astype(np.int32)
    want = np.int32([32 - (int(n) % 2**32).bit_length() for n in x])
    check(route, LeadingZeros(), [x], [want])


@each_route
@each_shape
@pytest.mark.parametrize(("dtype", "height"), [(np.int32, 2), (np.int32, 7), (np.int64, 7)])
def test_resize_wraps_around(route, symbolic, dtype, height):
    x, rng = integers(dtype, 2, 4, 5, 3), np.random.default_rng(0)
    rows, columns = rng.integers(4, size=(height, 2)), rng.integers(5, size=(6, 2))
    down, across = integers(dtype, height, 2, seed=1), integers(dtype, 6, 2, seed=2)
    want = np.einsum("niajbc,ia,jb->nijc", x[:, rows][:, :, :, columns], down, across, order="C")

    def resize(x):
        return IntegerResize()(x, rows, down, columns, across)

    check(route, resize, [x], [want], symbolic)
    check_inference(resize, [x], [want])


@each_route
@each_shape
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_pool_of_special_values(route, symbolic, rank):
    values = np.float32([np.nan, -np.inf, np.inf, np.finfo(np.float32).min, 1])
    x = np.random.default_rng(0).choice(
        values, (8, 3, *[6] * rank), p=[0.03, 0.85, 0.02, 0.05, 0.05]
    )
    kernel, strides, before, after = (3, 2, 2)[:rank], (2, 1, 2)[:rank], (1,) * rank, (0,) * rank
    padding = list(zip(before, after, strict=True))
    windows = layers.windows(np.moveaxis(x, 1, -1), kernel, strides, [1] * rank, padding, -np.inf)
    want = np.moveaxis(windows.max(tuple(range(-rank, 0))), -1, 1)
    pool = NanMaxPool(kernel_shape=kernel, strides=strides, pads=before + after)
    np.testing.assert_array_equal(compute(route, pool, x, symbolic=symbolic)[0], want, strict=True)
    check_inference(pool, [x], [want])


X, PIXELS, SHARES = np.ones((1, 2, 2, 1), "i4"), np.zeros((3, 2), "i8"), np.ones((3, 2), "i4")


@pytest.mark.parametrize(
    ("operator", "arrays", "words"),
    [
        (IntegerResize(), [X, PIXELS, SHARES[:1], PIXELS, SHARES], "two tables of one shape"),
        (IntegerResize(), [X, PIXELS, SHARES, PIXELS[0], SHARES[0]], "two tables of one shape"),
        (IntegerResize(), [X[0], PIXELS, SHARES, PIXELS, SHARES], "with 2 image axes"),
        (NanMaxPool(), [np.float32(X)], "needs a kernel_shape"),
        (NanMaxPool(kernel_shape=(2,)), [np.float32(X)], "must have rank 3"),
        (NanMaxPool(kernel_shape=(1, 2)), [np.float32(X)], "does not fit"),
    ],
)
def test_refusals(operator, arrays, words):
    with pytest.raises(FerryError, match=words):
        operator(*arrays)
