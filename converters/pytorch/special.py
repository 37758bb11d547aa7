"""Special functions, and orthogonal polynomials."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Final, TypeAlias

import numpy as np

from onnx_ferry.converters.pytorch import bessel
from onnx_ferry.converters.rules import RuleTable, by_name
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import flatten
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.kernels.special.fitting import bernoulli
from onnx_ferry.ops.special.special_function import special_function

_FUNCTIONS: Final = by_name({
    "lgamma": "lgamma",
    "digamma": "digamma",
    "erfc": "erfc",
    "erfinv": "erfinv",
    "i0 special_modified_bessel_i0": "i0",
    "special_i1 special_modified_bessel_i1": "i1",
    **{f"special_{name}": name for name in ("erfcx", "i0e", "i1e", "log_ndtr", "ndtri")},
})  # fmt: skip
RULES = RuleTable(
    {name: partial(special_function, own) for name, own in _FUNCTIONS.items()}, bessel.RULES
)

_DIRECT_TERMS: Final = 9
_BERNOULLI_TERMS: Final = 9


@RULES.add("mvlgamma")
def mvlgamma(x: Value, *, p: int) -> Value:
    terms = (special_function("lgamma", x.astype(np.float64) - k / 2) for k in range(p))
    return reduce(Value.__add__, terms, x.builder.constant(p * (p - 1) / 4 * math.log(math.pi)))


@RULES.add("polygamma")
def polygamma(x: Value, *, n: int) -> Value:
    wide = x.astype(np.float64)
    if n == 0:
        digamma: Value = special_function("digamma", wide)
        return digamma
    return zeta(x.builder.constant(n + 1.0), wide) * (math.gamma(n + 1) * (1 if n % 2 else -1))


@RULES.add("special_zeta")
def zeta(s: Value, q: Value) -> Value:
    """The sum of `(q + k)**-s`. Its terms below zero are a difference of two more such sums."""
    op, s, q = q.builder.op, s.astype(np.float64), q.astype(np.float64)
    fraction, is_positive = q - op.Floor(q), q > 0
    y = _positive_zeta(s, op.Where(is_positive, q, fraction))
    below = _positive_zeta(s, op.Ceil(q) - q) - _positive_zeta(s, 1 - q)
    y = op.Where(is_positive, y, y + op.Pow(np.float64(-1), s) * below)
    y = op.Where(~is_positive & (fraction == 0), np.inf, y)
    return op.Where(s == 1, np.inf, op.Where(s < 1, np.nan, y))


def _positive_zeta(s: Value, q: Value) -> Value:
    """The first terms, and Euler and Maclaurin's formula for the rest."""
    op, end = q.builder.op, q + _DIRECT_TERMS
    series = q.builder.constant(0.0)
    for n in range(2 * _BERNOULLI_TERMS, 0, -2):
        series = series * ((s + (n - 1)) * (s + n) / (end * end))
        series += float(bernoulli(n) / math.factorial(n))
    rest = op.Pow(end, 1 - s) * (1 / (s - 1) + (series * s / end + 0.5) / end)
    rest = op.Where(s > 1000, 0, rest)  # Nothing is left, and the series may overflow.
    return reduce(lambda total, k: total + op.Pow(q + k, -s), range(_DIRECT_TERMS)[::-1], rest)


@RULES.add("special_spherical_bessel_j0")
def spherical_bessel_j0(x: Value) -> Value:
    op, wide = x.builder.op, x.astype(np.float64)
    return op.Where(wide == 0, 1, op.Where(op.IsInf(wide), 0, op.Sin(wide) / wide))


_Recurrence: TypeAlias = Callable[[Value, Value, Value, Value], Value]
"""The polynomial of degree `k + 1`, from `x`, `k`, and those of the degrees `k` and `k - 1`."""


def _polynomial(first: Callable[[Value], Value], step: _Recurrence, x: Value, n: Value) -> Value:
    """Of the degree `n`, rounded toward zero. A negative one gives 0."""
    op, x, n = x.builder.op, x.astype(np.float64), n.astype(np.float64)
    degrees = op.Where((n > -1) & (n < np.inf), n, -1).astype(np.int64)

    def turn(index: Value, y: Value, last: Value, before: Value) -> list[Value]:
        following = step(x, (index + 1).astype(np.float64), last, before)
        return [op.Where(degrees == index + 1, last, y), following, last]

    ones = op.Expand(np.float64(1), op.Shape(x + n))
    highest = op.ReduceMax(op.Concat(flatten(degrees), [0], axis=0), keepdims=0)
    start = [ones * (degrees == 0).astype(np.float64), ones * first(x), ones]
    return loop(x.builder, turn, start, highest)[0]


def _chebyshev(slope: int, offset: int, is_shifted: bool, x: Value, n: Value) -> Value:
    x = x.astype(np.float64) * 2 - 1 if is_shifted else x
    return _polynomial(lambda x: x * slope + offset, lambda x, _, p, q: 2 * x * p - q, x, n)


def _either_a_number(
    function: Callable[[Value, Value], Value],
    *tensors: Value,
    x: float | None = None,
    n: float | None = None,
) -> Value:
    given = iter(tensors)
    constant = tensors[0].builder.constant
    return function(*(next(given) if y is None else constant(np.float64(y)) for y in (x, n)))


_FAMILIES: Final[dict[str, Callable[[Value, Value], Value]]] = {
    **{
        f"{prefix}chebyshev_polynomial_{kind}": partial(_chebyshev, *line, bool(prefix))
        for kind, line in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items()
        for prefix in ("", "shifted_")
    },
    "hermite_polynomial_h": partial(
        _polynomial, lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q)
    ),
    "hermite_polynomial_he": partial(_polynomial, lambda x: x, lambda x, k, p, q: x * p - k * q),
    "laguerre_polynomial_l": partial(
        _polynomial, lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)
    ),
    "legendre_polynomial_p": partial(
        _polynomial, lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
    ),
}
RULES.add_all({f"special_{name}": partial(_either_a_number, f) for name, f in _FAMILIES.items()})
