"""The sine and cosine of float32, with no branch or table, however large the angle."""

import math
from functools import reduce
from typing import Final

from onnx_ferry.ops.compiler.intrinsics import lanewise
from onnx_ferry.ops.compiler.types import f32, f64
from onnx_ferry.ops.compiler.values import Value, select
from onnx_ferry.ops.kernels.elementary import polynomial

_TURNS: Final = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410
"""2**192 / (2 pi)."""
_PIECE_BITS: Final = 29
"""So few that a product with a float32 is exact in float64."""
_SERIES: Final = [(-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)]


def sin(x: Value) -> Value:
    return _sin_pi(_half_turns(abs(x))) * lanewise("copysign", 1.0, x)


def cos(x: Value) -> Value:
    return _sin_pi(_half_turns(x) + 0.5)


def _half_turns(x: Value) -> Value:
    """`x / pi`, less an even number: whole turns are dropped from each exact partial product."""
    wide, fractions = x.to(f64), []
    for end in range(_PIECE_BITS, 192 + _PIECE_BITS, _PIECE_BITS):
        product = wide * math.ldexp((_TURNS << end >> 192) % 2**_PIECE_BITS, -end)
        fractions.append(product - lanewise("rint", product))
    return 2.0 * reduce(lambda total, fraction: total + fraction, fractions)


def _sin_pi(x: Value) -> Value:
    whole = lanewise("rint", x)
    rest, half = x - whole, whole * 0.5
    y = polynomial(_SERIES, rest * rest) * rest
    return select(half == lanewise("rint", half), y, -y).to(f32)
