"""Special functions, against mpmath in 40 digits."""

from functools import cache, partial

import mpmath
import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.special.special_function import FUNCTIONS, special_function
from tests.ops.routes import ROUTES, compute
from tests.support.numbers import anything, edges
from tests.support.running import assert_identical

mp = mpmath.mp.clone()
mp.dps = 40
inf, nan = np.inf, np.nan


def erfcx(x):
    if x > 1e5:
        return (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))
    return mp.exp(x * x) * mp.erfc(x) if x > -30 else inf


def digamma(x):
    if x > 0:
        return mp.digamma(x)
    return nan if x == int(x) else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def log_ndtr(x):
    if x < 0:
        return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2
    return mp.log1p(-mp.ncdf(-min(x, 50)))


def ndtri(p):
    if not 0 < p < 1 or p == 0.5:
        return {0: -inf, 0.5: 0, 1: inf}.get(p, nan)
    if p > 1e-9:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda x: log_ndtr(x) - mp.log(p), -mp.sqrt(-2 * mp.log(p)))


def bessel(order, scale, x):
    if abs(x) > 1e20:
        return mp.sign(x) ** order * (1 / mp.sqrt(2 * mp.pi * abs(x)) if scale else inf)
    return mp.besseli(order, x) * mp.exp(-scale * abs(x))


# Each function, and what it gives at -inf, -0.0, 0.0 and inf.
ORACLES = {
    "lgamma": (lambda x: inf if 0 > x == int(x) else mp.loggamma(x).real, [inf] * 4),
    "digamma": (digamma, [nan, inf, -inf, inf]),
    "erfc": (lambda x: mp.erfc(max(min(x, 50), -50)), [2, 1, 1, 0]),
    "erfcx": (erfcx, [inf, 1, 1, 0]),
    "erfinv": (lambda x: mp.erfinv(x) if abs(x) <= 1 else nan, [nan, -0.0, 0, nan]),
    "log_ndtr": (log_ndtr, [-inf, -np.log(2), -np.log(2), 0]),
    "ndtri": (ndtri, [nan, -inf, -inf, nan]),
    "i0": (partial(bessel, 0, 0), [inf, 1, 1, inf]),
    "i0e": (partial(bessel, 0, 1), [0, 1, 1, 0]),
    "i1": (partial(bessel, 1, 0), [-inf, -0.0, 0, inf]),
    "i1e": (partial(bessel, 1, 1), [-0.0, -0.0, 0, 0]),
}


@cache
def samples(name, dtype):
    """The whole range, with the zeros, the poles and the places where a formula changes."""
    rng, (oracle, limits) = np.random.default_rng(0), ORACLES[name]
    small = 10 ** rng.uniform(-17, 0, 24)
    parts = [edges(dtype), anything(rng, dtype, 30), rng.uniform(-1, 1, 20), 1 - small]
    parts += [rng.uniform(-30, 30, 30), np.arange(-12, 12) + small, np.arange(-1, 9, 0.5)]
    x = np.concatenate([*parts, [1.4616321449683623, 91.5, 713.5]]).astype(dtype)
    x = x[np.isfinite(x) & (x != 0)]
    want = [float(oracle(mp.mpf(float(number)))) for number in x]
    return np.r_[np.array([-inf, -0.0, 0, inf, nan], dtype), x], np.r_[limits, nan, want]


@pytest.mark.parametrize("route", ["arrays", "portable"])
@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 0.55), (np.float64, 8)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name, dtype, ulps, route):
    x, want = samples(name, dtype)
    (got,) = compute(route, partial(special_function, name), x)
    with np.errstate(all="ignore"):
        rounded = want.astype(dtype)
        size, is_finite = abs(rounded), np.isfinite(rounded)
        if name.endswith("gamma"):  # Below 0, their zeros come of a subtraction.
            size = np.where(x < 0, np.maximum(size, 4), size)
        errors = abs(got - want) / np.spacing(size)
    np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite], strict=True)
    assert errors[is_finite].max() <= ulps, x[is_finite][errors[is_finite].argmax()]
    if name in ("erfinv", "i1", "i1e"):
        assert_identical(got[1:3], rounded[1:3])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5000)])
def test_any_shape_and_type(route, shape):
    x = np.random.default_rng(0).integers(1, 6, shape)

    def functions(x):
        return ferry.special.i0(x), ferry.special.lgamma(x.astype(np.float16))

    i0, lgamma = compute(route, functions, x, symbolic=True)
    np.testing.assert_allclose(i0, np.i0(x), 1e-14, strict=True)
    assert_identical(lgamma, np.log([1, 1, 1, 2, 6, 24]).astype(np.float16)[x])
