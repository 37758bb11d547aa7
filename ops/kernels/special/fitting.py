"""The polynomials of the special functions, derived from their series in 80 digits."""

import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Final

_PI: Final = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640629")
_HALF: Final = Decimal("0.5")
_SHIFT: Final = 40
"""From this far up, 15 terms of Stirling's series give 40 digits."""
DIGAMMA_ROOT: Final = Decimal("0.461632144968362341262659542325721328468")
"""Less 1."""
ERFCX_PIVOT: Final = 4


@dataclass(frozen=True)
class Fit:
    """The polynomial that meets `function` at Chebyshev's points, which is nearly the best one."""

    function: Callable[[Decimal], Decimal]
    start: float
    end: float
    degrees: tuple[int, int]
    """For results in float32, and in float64."""

    @property
    def center(self) -> float:
        return (self.start + self.end) / 2


@cache
def coefficients(fit: Fit, is_double: bool) -> list[float]:
    """Of the powers of `x - fit.center`, the lowest first."""
    count, radius = fit.degrees[is_double] + 1, fit.end - fit.center
    # Rounded, so that every machine has the same; and moved, to miss a 0 / 0 at the center.
    places = [round(math.cos(math.pi * (k + 0.5) / count), 6) + 1e-7 for k in range(count)]
    with decimal.localcontext(decimal.Context(prec=80)):
        nodes = [Decimal(radius * place) for place in places]
        slopes = [fit.function(node + Decimal(fit.center)) for node in nodes]
        for order in range(1, count):
            for k in reversed(range(order, count)):
                slopes[k] = (slopes[k] - slopes[k - 1]) / (nodes[k] - nodes[k - order])
        powers: list[Decimal] = []
        for node, slope in zip(reversed(nodes), reversed(slopes), strict=True):
            powers = [
                a - node * b for a, b in zip([slope, *powers], [*powers, Decimal()], strict=True)
            ]
    return list(map(float, powers))


def _series(ratio: Callable[[int], Decimal], terms: int) -> Decimal:
    """The sum whose first term is 1, and whose `k`-th is `ratio(k)` times the one before."""
    total = Decimal(1)
    for k in reversed(range(1, terms)):
        total = 1 + total * ratio(k)
    return total


@cache
def bernoulli(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction())
    return -earlier / (n + 1) if n else Fraction(1)


def _stirling(x: Decimal, divisor: Callable[[int], int]) -> Decimal:
    terms = ((bernoulli(n) / divisor(n), x**n) for n in range(2, 32, 2))
    return sum((b.numerator / (b.denominator * power) for b, power in terms), Decimal())


def _lgamma(x: Decimal) -> Decimal:
    y = x + _SHIFT
    high = (y - _HALF) * y.ln() - y + (2 * _PI).ln() / 2 + y * _stirling(y, lambda n: n * (n - 1))
    return high - Decimal(math.prod(x + k for k in range(_SHIFT))).ln()


def _digamma(x: Decimal) -> Decimal:
    y = x + _SHIFT
    return y.ln() - _HALF / y - _stirling(y, lambda n: n) - sum(1 / (x + k) for k in range(_SHIFT))


def _lgamma_tail(inverse_square: Decimal) -> Decimal:
    x = 1 / inverse_square.sqrt()
    return (_lgamma(x) - (x - _HALF) * x.ln() + x - (2 * _PI).ln() / 2) * x


def _digamma_tail(inverse_square: Decimal) -> Decimal:
    x = 1 / inverse_square.sqrt()
    return (_digamma(x) - x.ln() + _HALF / x) / inverse_square


def _erfcx(x: Decimal) -> Decimal:
    if x > 8:
        return _series(lambda k: (_HALF - k) / (x * x), 60) / (x * _PI.sqrt())
    return (x * x).exp() - 2 * x * _series(lambda k: x * x / (k + _HALF), 300) / _PI.sqrt()


def _erfcx_folded(q: Decimal) -> Decimal:
    x = ERFCX_PIVOT * (1 + q) / (1 - q)
    return _erfcx(x) * (x + _HALF)


def _erfinv_ratio(w: Decimal) -> Decimal:
    """`erfinv(x) / x` where `w = -log(1 - x**2)`, by Newton's method on `log(erfc(y))`."""
    x, y = (1 - (-w).exp()).sqrt(), w.sqrt()
    for _ in range(6):
        scaled = _erfcx(y)
        y += ((scaled * (1 + x)).ln() - y * y + w) * scaled * _PI.sqrt() / 2
    return y / x


def _bessel_tail(order: int, inverse: Decimal) -> Decimal:
    """`I(x) * sqrt(x) / exp(x)`."""
    if (x := 1 / inverse) > 40:
        tail = _series(lambda k: ((k - _HALF) ** 2 - order) / (2 * k * x), 60)
        return tail / (2 * _PI).sqrt()
    series = _series(lambda k: x * x / (4 * k * (k + order)), 100)
    return series * (x / 2) ** order * x.sqrt() / x.exp()


def _sinc(square: Decimal) -> Decimal:
    return _series(lambda k: -square * _PI * _PI / (2 * k * (2 * k + 1)), 30)


SINC: Final = Fit(_sinc, 0, 0.25, (5, 8))
LGAMMA: Final = Fit(lambda t: _lgamma(2 + t) / t, -0.5, 0.5, (10, 18))
LGAMMA_TAIL: Final = Fit(_lgamma_tail, 0, 1 / 7.5**2, (2, 5))
DIGAMMA: Final = Fit(lambda t: _digamma(1 + t) / (t - DIGAMMA_ROOT), 0, 1, (12, 22))
DIGAMMA_TAIL: Final = Fit(_digamma_tail, 0, 1 / 8**2, (2, 5))
ERFCX: Final = Fit(_erfcx_folded, -1, 1, (13, 24))
ERFINV: Final = Fit(_erfinv_ratio, 0, 6.25, (12, 24))
ERFINV_TAILS: Final = {
    6.25: Fit(lambda u: _erfinv_ratio(u**-4) * u * u, 0.40625, 0.6328125, (12, 24)),
    36.5: Fit(lambda u: _erfinv_ratio(u**-4) * u * u, 0.1875, 0.40625 + 2**-10, (6, 14)),
}
"""By the `w` from which each holds."""
BESSEL_TAILS: Final = [
    Fit(lambda inverse: _bessel_tail(0, inverse), 0, 1 / 12, (6, 17)),
    Fit(lambda inverse: _bessel_tail(1, inverse), 0, 1 / 12, (6, 17)),
]
