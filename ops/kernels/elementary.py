"""Elementary functions of float32 vectors, to a few last bits over the whole range."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Final

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from onnx_ferry.ops.compiler.intrinsics import fma, lanewise
from onnx_ferry.ops.compiler.types import f32, i32
from onnx_ferry.ops.compiler.values import Value, as_value, select

_LN2: Final = math.log(2)
_LN2_HEAD: Final = round(_LN2 * 512) / 512
"""So short that its product with an exponent is exact."""
_ROUNDER: Final = 1.5 * 2**23
"""Adding this rounds to a whole number, which is then in the low bits."""


def exp(x: Value) -> Value:
    x = select(x < -104.0, -104.0, x)
    x = select(x > 89.0, 89.0, x)
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, _LN2_HEAD - _LN2, fma(n, -_LN2_HEAD, x))
    y = fma(_fitted(lambda r: math.expm1(r) / r, -0.35, 0.35, 5, r), r, 1.0)
    # In two factors, so that the result can be subnormal or infinite.
    whole, half, one = _bits(rounded) << 23, (_bits(rounded) >> 1) << 23, 127 << 23
    return y * _float(half + one) * _float(whole - half + one)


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


def tanh(x: Value) -> Value:
    size = abs(x)
    near = size * _fitted(lambda s: math.tanh(s**0.5) / s**0.5, 0, 0.39, 5, x * x)
    far = 1.0 - 2.0 / (exp(size + size) + 1.0)
    return lanewise("copysign", select(size < 0.62, near, far), x)


def erf(x: Value) -> Value:
    size = select(abs(x) > 4.0, 4.0, abs(x))
    near = size * _fitted(lambda s: math.erf(s**0.5) / s**0.5, 0, 1, 6, x * x)
    far = 1.0 - exp(_fitted(lambda s: math.log(math.erfc(s + 1)), 0, 3, 8, size - 1.0))
    return lanewise("copysign", select(size < 1.0, near, far), x)


def _fitted(
    function: Callable[[float], float], start: float, end: float, degree: int, x: Value
) -> Value:
    """The polynomial that meets `function` at Chebyshev's points, which is nearly the best one."""
    fit = Chebyshev.interpolate(np.vectorize(function), degree, (start, end))
    coefficients: Sequence[float] = fit.convert(kind=Polynomial).coef[::-1].tolist()
    return reduce(lambda y, c: fma(y, x, c), coefficients[1:], as_value(coefficients[0], x.type))


def _bits(x: Value) -> Value:
    return x.view(i32 * x.type.lanes)


def _float(bits: Value) -> Value:
    return bits.view(f32 * bits.type.lanes)
