"""Each special function, once: on graph values it is the body, on staged vectors the kernel.

All arithmetic is in float64. A float32 result only takes shorter polynomials.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial, reduce
from typing import Any, Final, Protocol, TypeAlias

from onnx_ferry.ops.kernels.special import fitting

Real: TypeAlias = Any
"""A value with Python's arithmetic and comparisons."""

_ROOT: Final = float(fitting.DIGAMMA_ROOT)
_ROOT_REST: Final = float(fitting.DIGAMMA_ROOT - Decimal(_ROOT))


class Arithmetic(Protocol):
    """What formulas need besides operators."""

    @property
    def is_double(self) -> bool: ...

    def apply(self, name: str, x: Real) -> Real:
        """ONNX's Exp, Floor, Log, Round or Sqrt."""

    def fma(self, a: Real, b: Real, addend: Real) -> Real: ...

    def where(self, condition: Real, a: Real, b: Real) -> Real:
        """A zero in `a` may lose its sign."""

    def unless(self, condition: Real, exception: Callable[[], Real], y: Real) -> Real:
        """`where(condition, exception(), y)`, which need not call it if the condition is rare."""


def lgamma(m: Arithmetic, x: Real) -> Real:
    """Up to 7.5, by the recurrence from 2 + t, which keeps the digits near both zeros."""
    is_reflected = x < -0.5
    y = m.where(is_reflected, -x, x)
    n = m.apply("Round", y)
    t, is_low, is_high = y - n, n < 2.0, n > 7.0
    factors = m.where(n < 1.0, abs(y) * (y + 1.0), m.where(is_low | is_high, y, 1.0))
    for k in range(2, 7):
        factors = factors * m.where((n > float(k)) & ~is_high, t + float(k), 1.0)
    log = m.apply("Log", factors)

    def stirling() -> Real:
        inverse = 1.0 / y
        tail = _fitted(m, fitting.LGAMMA_TAIL, inverse * inverse) * inverse
        return m.fma(y - 0.5, log - 1.0, tail + (math.log(2 * math.pi) - 1) / 2)

    near = m.fma(_fitted(m, fitting.LGAMMA, t), t, m.where(is_low, -log, log))
    result = m.unless(is_high, stirling, near)

    def reflection() -> Real:
        reflected = -m.apply("Log", y * abs(_sin_over_pi(m, t))) - result
        return m.where(y == n, math.inf, reflected)

    return m.unless(is_reflected, reflection, result)


def digamma(m: Arithmetic, x: Real) -> Real:
    """Up to 8, by the recurrence from 1 + t, whose polynomial has the zero as a factor."""
    y = m.where(x < 0.0, 1.0 - x, x)
    n = m.apply("Floor", y)
    t = y - n
    # The sum of 1 / (t + k) is kept as one fraction, since dividing is slow.
    above, below = m.where(n < 1.0, -1.0, 0.0), m.where(n >= 1.0, 1.0, y)
    for k in range(1, 7):
        factor = m.where(n > float(k), t + float(k), 1.0)
        above, below = m.fma(above, factor, m.where(n > float(k), below, 0.0)), below * factor

    def stirling() -> Real:
        inverse = 1.0 / y
        tail = m.fma(_fitted(m, fitting.DIGAMMA_TAIL, inverse * inverse), inverse, -0.5)
        return m.fma(tail, inverse, m.apply("Log", y))

    near = m.fma(_fitted(m, fitting.DIGAMMA, t), t - _ROOT - _ROOT_REST, above / below)
    result = m.unless(n > 7.0, stirling, near)

    def reflection() -> Real:
        turn = x - m.apply("Round", x)
        cotangent = _sin_over_pi(m, 0.5 - abs(turn)) * math.pi / _sin_over_pi(m, turn)
        return m.where(turn == 0.0, math.nan, result - cotangent)

    return m.unless(x < 0.0, reflection, result)


def erfc(m: Arithmetic, x: Real) -> Real:
    tail = _erfcx(m, abs(x)) * _gaussian(m, x, -1.0)
    return m.where(x < 0.0, 2.0 - tail, tail)


def erfcx(m: Arithmetic, x: Real) -> Real:
    y = _erfcx(m, abs(x))
    return m.unless(x < 0.0, lambda: m.fma(_gaussian(m, x, 1.0), 2.0, -y), y)


def log_ndtr(m: Arithmetic, x: Real) -> Real:
    half, is_left = _erfcx(m, abs(x) * math.sqrt(0.5)) * 0.5, x < 0.0
    tail = half * _gaussian(m, x, -0.5)
    log = m.apply("Log", m.where(is_left, half, rounded := 1.0 - tail))
    return log - m.where(is_left, x * 0.5 * x, (tail - (1.0 - rounded)) / rounded)


def erfinv(m: Arithmetic, x: Real) -> Real:
    return x * _erfinv_ratio(m, (1.0 - x) * (1.0 + x))


def ndtri(m: Arithmetic, p: Real) -> Real:
    return (p - 0.5) * math.sqrt(8) * _erfinv_ratio(m, p * 4.0 * (1.0 - p))


def _bessel(order: int, is_scaled: bool, m: Arithmetic, x: Real) -> Real:
    """Up to 12, the power series, whose terms are all positive."""
    size, terms = abs(x), range(27 if m.is_double else 19)
    # In (x / 8)**2, since onnxruntime drops the Add of a number that is 0 as a float32.
    series = [16**k / (2**order * math.factorial(k) * math.factorial(k + order)) for k in terms]
    near = polynomial(m, series, x * x * 2.0**-6)
    near = near * m.apply("Exp", -size) if is_scaled else near

    def tail() -> Real:
        bounded = size if is_scaled else m.where(size > 720.0, 720.0, size)
        y = _fitted(m, fitting.BESSEL_TAILS[order], 1.0 / size) / m.apply("Sqrt", bounded)
        y = y * m.where(x < 0.0, -1.0, 1.0) if order else y
        if is_scaled:
            return y
        root = m.apply("Exp", bounded * 0.5)  # The whole would overflow before the result does.
        return y * root * root

    return m.unless(size > 12.0, tail, near * x if order else near)


i0, i0e = partial(_bessel, 0, False), partial(_bessel, 0, True)
i1, i1e = partial(_bessel, 1, False), partial(_bessel, 1, True)


def polynomial(m: Arithmetic, coefficients: Sequence[float], x: Real) -> Real:
    return reduce(lambda y, c: m.fma(y, x, c), reversed(coefficients))


def _fitted(m: Arithmetic, fit: fitting.Fit, x: Real) -> Real:
    coefficients = fitting.coefficients(fit, m.is_double)
    return polynomial(m, coefficients, x - fit.center if fit.center else x)


def _sin_over_pi(m: Arithmetic, t: Real) -> Real:
    """`sin(pi * t) / pi`, from -0.5 to 0.5."""
    return _fitted(m, fitting.SINC, t * t) * t


def _erfcx(m: Arithmetic, x: Real) -> Real:
    """From 0 up, all of which a fraction folds between -1 and 1."""
    folded = 1.0 - 2.0 * fitting.ERFCX_PIVOT / (x + float(fitting.ERFCX_PIVOT))
    return _fitted(m, fitting.ERFCX, folded) / (x + 0.5)


def _gaussian(m: Arithmetic, x: Real, factor: float) -> Real:
    """`exp(factor * x**2)`, which would magnify the rounding of the square."""
    if not m.is_double:
        return m.apply("Exp", x * x * factor)
    size = m.where(abs(x) > 40.0, 40.0, abs(x))
    head = m.apply("Round", size * 2.0**20) * 2.0**-20
    rest = (size - head) * (size + head) * factor
    return m.apply("Exp", head * head * factor) * polynomial(m, [1.0, 1.0, 1 / 2, 1 / 6], rest)


def _erfinv_ratio(m: Arithmetic, complement: Real) -> Real:
    """`erfinv(x) / x`, given `1 - x**2`. It is smooth in the logarithm of that."""
    w = -m.apply("Log", complement)

    def tail(fit: fitting.Fit) -> Real:
        root = m.apply("Sqrt", w)
        ratio = _fitted(m, fit, 1.0 / m.apply("Sqrt", root)) * root
        return m.where(w == math.inf, w, ratio)

    y = _fitted(m, fitting.ERFINV, w)
    for start, fit in fitting.ERFINV_TAILS.items():
        y = m.unless(w > start, partial(tail, fit), y)
    return y
