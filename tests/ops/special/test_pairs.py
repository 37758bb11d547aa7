"""hypot, copysign, fmax and fmin, against NumPy."""

import numpy as np
import pytest

import onnx_ferry as ferry
from tests.ops.routes import compute
from tests.support.numbers import anything, edges
from tests.support.running import assert_identical

FLOATS = (np.float16, np.float32, np.float64)
pytestmark = pytest.mark.parametrize("route", ["portable", "direct"])


def pairs(dtype):
    rng, (a, b) = np.random.default_rng(0), np.meshgrid(edges(dtype), edges(dtype))
    others = anything(rng, dtype, (2, 999))
    near = others[0] // 3 if others.dtype.kind in "iu" else others[0] * dtype(0.7)
    return np.r_[a.ravel(), others[0], others[0]], np.r_[b.ravel(), others[1], near]


@pytest.mark.parametrize("dtype", FLOATS)
def test_hypot(route, dtype):
    a, b = pairs(dtype)
    (got,) = compute(route, ferry.special.hypot, a, b)
    with np.errstate(all="ignore"):
        want, limits = np.hypot(a, b), np.finfo(dtype)
    np.testing.assert_allclose(got, want, limits.eps, limits.smallest_subnormal, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_copysign(route, dtype):
    a, b = pairs(dtype)
    (got,) = compute(route, ferry.special.copysign, a, b)
    assert_identical(got[a == a], np.copysign(a, b)[a == a])
    assert np.isnan(got[a != a]).all()


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.uint64])
@pytest.mark.parametrize("name", ["fmax", "fmin"])
def test_a_nan_loses(route, name, dtype):
    a, b = pairs(dtype)
    (got,), want = compute(route, getattr(ferry.special, name), a, b), getattr(np, name)(a, b)
    np.testing.assert_array_equal(got, want, strict=True)
    assert_identical(got[(a != b) & (want == 0)], want[(a != b) & (want == 0)])


def test_types_are_promoted_and_shapes_broadcast(route):
    a, b = np.int32([[3], [0]]), np.float32([4, -4])
    got = compute(route, lambda a, b: (ferry.special.hypot(a, b), ferry.special.fmax(b, 1)), a, b)
    assert_identical(got, [np.float64([[5, 5], [4, 4]]), np.float32([4, 1])])
    assert_identical(ferry.special.hypot(a, b), got[0])
