"""Elementary functions of float32 vectors, to a few last bits over the whole range."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, reduce
from typing import Final

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from onnx_ferry.ops.compiler.control import when
from onnx_ferry.ops.compiler.intrinsics import fma, reduce_lanes
from onnx_ferry.ops.compiler.memory import table
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32, f64, i32, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable

_LN2: Final = math.log(2)
_LN2_HEAD: Final = round(_LN2 * 512) / 512
"""So short that its product with an exponent is exact."""
_ROUNDER: Final = 1.5 * 2**23
"""Adding this rounds to a whole number, which is then in the low bits."""
_NEAR: Final = 2.0**13


def exp(x: Value) -> Value:
    y, rounded = _reduced_exp(select(x > 89.0, 89.0, x), -104.0, 1.0, 0)
    # In two factors, so that the result can be subnormal.
    whole, half, one = rounded << 23, (rounded >> 1) << 23, 127 << 23
    return y * _float(half + one) * _float(whole - half + one)


def flushed_exp(x: Value) -> Value:
    """Quicker, and 0 where the result would be under 2e-38. It suits a term of a sum beside 1."""
    return decay(select(x > 89.0, 89.0, x))


def decay(x: Value) -> Value:
    """`flushed_exp` of no more than 89, such as a difference from the largest."""
    y, rounded = _reduced_exp(x, -87.5, 2.0, 126)
    return y * _float(rounded << 23)


def _reduced_exp(x: Value, least: float, factor: float, bias: int) -> tuple[Value, Value]:
    """`factor * exp(x) / 2**n` for the nearest `n`, and a word whose low bits are `n + bias`."""
    x = select(x < least, least, x)
    rounded = fma(x, 1 / _LN2, _ROUNDER + bias)
    n = rounded - (_ROUNDER + bias)
    r = fma(n, _LN2_HEAD - _LN2, fma(n, -_LN2_HEAD, x))
    slope = _fitted(lambda r: factor * math.expm1(r) / r, -0.35, 0.35, 5, r)
    return fma(slope, r, factor), _bits(rounded)


def log(x: Value) -> Value:
    is_tiny = x < 2.0**-126
    bits = _bits(select(is_tiny, x * 2.0**23, x))
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    f = _float(bits - (exponent << 23)) - 1.0
    n = exponent.to(f32) - select(is_tiny, as_value(23.0, f32), 0.0)
    rest = _fitted(lambda f: (math.log1p(f) - f) / f**2, -0.3, 0.42, 8, f) * (f * f)
    y = fma(n, _LN2_HEAD, fma(n, _LN2 - _LN2_HEAD, rest) + f)
    special = select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), y, special)


def sin(x: Value) -> Value:
    return _sine(x, 0)


def cos(x: Value) -> Value:
    return _sine(abs(x), 0.5)


def _sine(x: Value, lead: float) -> Value:
    """Of `x` and `lead` half turns. Pi comes in parts so short that their products are exact."""
    rounded = fma(x, 1 / math.pi, lead) + _ROUNDER
    n, r, rest = rounded - _ROUNDER - lead, x, _pi()
    for bits in (8, 19, 30, 60):
        part = Fraction(round(rest * 2**bits), 2**bits)
        r, rest = fma(n, -float(part), r), rest - part
    angle, sign = variable(select(x == 0.0, x, r) if lead == 0 else r), variable(_bits(rounded))
    is_far = abs(x) > _NEAR
    with when(reduce_lanes(operator.or_, is_far.to(i32)) != 0):
        turns = _turns(x) + (int(lead * 2) << 62)
        halves = (turns + (1 << 62) >> 63) & 1
        far = ((turns << 1).to(f64) * (math.pi / 2**64)).to(f32)
        angle.set(select(is_far, far + x * 0.0, angle))  # Of an infinity, NaN.
        sign.set(select(is_far, halves.to(i32), sign))
    square = angle * angle
    slope = _fitted(lambda s: (math.sin(s**0.5) / s**0.5 - 1) / s, 0, 2.5, 4, square)
    return _float(_bits(angle * fma(slope, square, 1.0)) ^ (sign << 31))


def _turns(x: Value) -> Value:
    """The fraction of `x / 2pi` in 64 bits, from that of each power of two (Payne and Hanek)."""
    fractions = [int(Fraction(2) ** (e - 150 + 96) / (2 * _pi())) % 2**96 for e in range(256)]
    bits = _bits(x)
    high, low = (
        target().isa.look_up(table(np.array(words, np.uint64)).view(i64), bits >> 23 & 255)
        for words in ([y >> 32 for y in fractions], [y % 2**32 for y in fractions])
    )
    digits = (bits & (1 << 23) - 1 | 1 << 23).to(i64)
    turns = digits * high + (digits * low >> 32)
    return select(x < 0.0, -turns, turns)


@cache
def _pi() -> Fraction:
    """To 240 bits, by the series of Bailey, Borwein and Plouffe."""
    weights = {1: 4, 4: -2, 5: -1, 6: -1}
    terms = (Fraction(w, 16**k * (8 * k + i)) for k in range(60) for i, w in weights.items())
    return Fraction(int(sum(terms) * 2**256), 2**256)


def tanh(x: Value) -> Value:
    above = 1.0, 0.13381022, 0.003495585, 2.0609032e-05, 1.3354596e-08
    below = 1.0, 0.4671434, 0.02587697, 0.00032856295, 7.7765304e-07
    return _saturating(x, 9.0, above, below)


def erf(x: Value) -> Value:
    above = 1.1283791, 0.18966757, 0.052668184, 0.003738379, 0.00028506317, 2.0664702e-06
    below = 1.0, 0.5014213, 0.11381927, 0.014914343, 0.0011573846, 3.8270042e-05
    return _saturating(x, 3.9, above, below)


def _saturating(x: Value, reach: float, above: Sequence[float], below: Sequence[float]) -> Value:
    """An odd function that is 1 from `reach` on, as `x` times a ratio of polynomials in its square.

    They were fitted for the least relative error, by reweighted least squares.
    """
    square = select(x * x > reach**2, reach**2, x * x)
    y = x * polynomial(above, square) / polynomial(below, square)
    y = select(y > 1.0, 1.0, y)
    return select(y < -1.0, -1.0, y)


def _fitted(
    function: Callable[[float], float], start: float, end: float, degree: int, x: Value
) -> Value:
    """The polynomial that meets `function` at Chebyshev's points, which is nearly the best one."""
    fit = Chebyshev.interpolate(np.vectorize(function), degree, (start, end))
    return polynomial([float(c.real) for c in fit.convert(kind=Polynomial).coef], x)


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    *lower, highest = coefficients
    return reduce(lambda y, c: fma(y, x, c), reversed(lower), as_value(highest, x.type))


def _bits(x: Value) -> Value:
    return x.view(i32 * x.type.lanes)


def _float(bits: Value) -> Value:
    return bits.view(f32 * bits.type.lanes)
