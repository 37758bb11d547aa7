"""The Bessel functions J, Y and K, and Airy's: a power series near 0, and Hankel's beyond.

Where the two meet, float64 keeps about eight digits, which serves float32 results only.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Final

import numpy as np

from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

_TERMS: Final = 30
_HANKEL_TERMS: Final = 18


def _series(
    x: Value, ratio: Callable[[int], float], weight: Callable[[int], float] = lambda k: 1
) -> Value:
    """Weights aside, the terms start at 1, and the `k`-th is `x * ratio(k)` times the last."""
    steps = range(_TERMS, 0, -1)
    return reduce(lambda y, k: y * x * ratio(k) + weight(k - 1), steps, x * 0)


def _hankel(order: float) -> list[float]:
    ratios = ((order**2 - (k - 0.5) ** 2) / (2 * k) for k in range(1, _HANKEL_TERMS))
    return list(accumulate(ratios, float.__mul__, initial=1.0))


def _horner(coefficients: list[float], x: Value) -> Value:
    return reduce(
        lambda y, c: y * x + c, coefficients[-2::-1], x.builder.constant(coefficients[-1])
    )


def _wave(order: float, x: Value, phase: float) -> Value:
    """What tends to `cos(x - phase)`. Subtracting the phase would lose a large `x`'s digits."""
    op, terms, square = x.builder.op, _hankel(order), -1 / (x * x)
    p, q = _horner(terms[::2], square), _horner(terms[1::2], square) / x
    cos, sin = math.cos(phase), math.sin(phase)
    return op.Cos(x) * (p * cos + q * sin) + op.Sin(x) * (p * sin - q * cos)


def _first_kind(
    order: int, sign: int, x: Value, weight: Callable[[int], float] = lambda k: 1
) -> Value:
    """J for the sign -1, and I for 1."""
    y = _series(x * x, lambda k: sign / (4 * k * (k + order)), weight)
    return y * x / 2 if order else y


def _logarithmic(order: int, sign: int, x: Value) -> Value:
    """The part that Y and K share."""

    def weight(k: int) -> float:
        return sum(0.5 / j for n in (k, k + order) for j in range(1, n + 1)) - np.euler_gamma

    return x.builder.op.Log(x / 2) * _first_kind(order, sign, x) - _first_kind(
        order, sign, x, weight
    )


def _j(order: int, x: Value) -> Value:
    op = x.builder.op
    far = _wave(order, abs(x), (order + 0.5) * math.pi / 2) / op.Sqrt(abs(x) * (math.pi / 2))
    return op.Where(abs(x) > 12, far * op.Sign(x) if order else far, _first_kind(order, -1, x))


def _y(order: int, x: Value) -> Value:
    op = x.builder.op
    far = _wave(order, x, (order + 1.5) * math.pi / 2) / op.Sqrt(x * (math.pi / 2))
    near = (_logarithmic(order, -1, x) - order / x) * (2 / math.pi)
    return op.Where(x == 0, -np.inf, op.Where(x > 12, far, near))


def _k(order: int, is_scaled: bool, x: Value) -> Value:
    op = x.builder.op
    far = _horner(_hankel(order), 1 / x) / op.Sqrt(x * (2 / math.pi))
    near = _logarithmic(order, 1, x) * (2 * order - 1) + order / x
    far, near = (far, near * op.Exp(x)) if is_scaled else (far * op.Exp(-x), near)
    return op.Where(x == 0, np.inf, op.Where(x > 8, far, near))


def _airy(x: Value) -> Value:
    op = x.builder.op
    root = op.Sqrt(abs(x))
    angle = abs(x) * root * (2 / 3)
    decay = _horner(_hankel(1 / 3), 1 / angle) * op.Exp(-angle) / 2
    far = op.Where(x > 0, decay, _wave(1 / 3, angle, math.pi / 4)) / op.Sqrt(root * math.pi)
    even = _series(x * x * x, lambda k: 1 / (3 * k * (3 * k - 1))) / math.gamma(2 / 3)
    odd = _series(x * x * x, lambda k: 1 / (3 * k * (3 * k + 1))) * x / math.gamma(1 / 3)
    return op.Where((x > 5.5) | (x < -7), far, even / 3 ** (2 / 3) - odd / 3 ** (1 / 3))


def _rule(function: Callable[[Value], Value], x: Value) -> Value:
    if x.dtype == np.float64:
        raise FerryError("is translated to the precision of float32, and not for float64")
    return function(x.astype(np.float64))


RULES = RuleTable({"special_airy_ai": partial(_rule, _airy)})
for _n in (0, 1):
    RULES.add(f"special_bessel_j{_n}")(partial(_rule, partial(_j, _n)))
    RULES.add(f"special_bessel_y{_n}")(partial(_rule, partial(_y, _n)))
    RULES.add(f"special_modified_bessel_k{_n}")(partial(_rule, partial(_k, _n, False)))
    RULES.add(f"special_scaled_modified_bessel_k{_n}")(partial(_rule, partial(_k, _n, True)))
