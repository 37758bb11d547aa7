"""The fixed-point functions of gemmlowp and TensorFlow Lite, bit for bit.

A raw number with `n` integer bits is called Qn. A function that takes `Raw` works both on int64
arrays, to fill a table, and on int32 vectors in a graph, where each product is one `Rescale`.
"""

from typing import Any, Final, TypeAlias

import numpy as np

from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.leading_zeros import LeadingZeros

Raw: TypeAlias = Any
"""An `Array`, a `Value` or a number."""

INT32_MAX: Final = 2**31 - 1
_POWERS: Final = 2 ** np.arange(31, dtype=np.int32)
_SQRT_HALF: Final = 1518500250


def scaled(x: Raw, multiplier: Raw, shift: Raw) -> Raw:
    """`x * multiplier / 2**shift`, rounded at bit 31 and again at the end, and saturated."""
    if isinstance(x, Value):
        return rescale(x, multiplier, shift, double_round=1, axis=0)
    half = (np.int64(1) << shift >> 1) + (shift > 31) * np.where(x < 0, -(2**30), 2**30)
    return np.clip((x * np.int64(multiplier) + half) >> shift, -INT32_MAX - 1, INT32_MAX)


def product(a: Raw, b: Raw, bits: int = 32) -> Raw:
    """Qm times Qn as Q(m + n). Ties round up."""
    return scaled(a, b, bits - 1)


def shifted(x: Raw, left: int, bits: int = 32) -> Raw:
    """`x * 2**left`, saturated, with ties away from zero. In a graph, `abs(x) <= 2**30`."""
    if isinstance(x, Value):  # The extra 1 decides ties, and nothing else.
        return rescale(x, 2**30 + (left < 0), 30 - left)
    if left < 0:
        return (x - (x < 0) + (1 << -left >> 1)) >> -left
    return np.clip(x << left, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def bit_length(x: Raw) -> Raw:
    """Of numbers that aren't negative."""
    if isinstance(x, Value):
        return 32 - x.builder.apply(LeadingZeros(), [x])[0]
    return np.searchsorted(_POWERS, x, side="right")


def reciprocal(x: Raw) -> tuple[Raw, Raw]:
    """`1 / x` for positive `x`, as a multiplier and a shift."""
    length = bit_length(x)
    half = _inverse(_within(_shifted_left(x, 31 - length), 2**30, INT32_MAX))
    return _least(half, 2**30) + _least(half, 2**30 - 1), length + 30  # Doubled, and saturated.


def inverse_sqrt(x: Raw) -> tuple[Raw, Raw]:
    """`1 / sqrt(x)`, as a multiplier and a shift; 1 where `x` is 0."""
    pairs = _halved(bit_length(x))
    # Bring `x` into 2**27..2**29 by whole pairs of bits, cutting off what falls out.
    q3 = _halved(_where(pairs > 14, _halved(x, 2), _raised(x, 28 - 2 * _least(pairs, 14))))
    half, root = shifted(q3, -1), x * 0 + 2**28
    for _ in range(5):
        cube = shifted(product(product(root, root), root), 6)
        root = shifted(product(root, 3 << 27) - product(half, cube), 3)
    excess = 3 - _least(pairs, 3)
    root = _raised(product(root, _SQRT_HALF), excess)
    return _where(x > 1, root, INT32_MAX), pairs + excess + 28


def log(x: Raw) -> Raw:
    """From Q12, at least 1, to Q5."""
    length, other_length = bit_length(x), bit_length(product(x, _SQRT_HALF))
    first = shifted(product(_raised(x, 31 - length), _SQRT_HALF), 1)
    r = _least(first, _raised(x, 31 - other_length))
    power = -_least((20 - length) * 2**25 - 2**23, (19 - other_length) * 2**25 + 2**23)
    root = 1805811301  # The fourth root of 1/2. A Padé approximant around it follows.
    mean, q = _half_sum(r, root), (r - root) * 2
    square = product(q, q)
    numerator = product(q, r) + product(product(q, square), 117049297)
    denominator = product(mean, q + product(square, 127690142) + 1057819769) + product(q, 638450708)
    quotient = product(shifted(numerator, -6), _over_one_plus(denominator))
    return shifted(product(power, 1488522236) + quotient, 1)


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """From a number that is at most 0 to Q0."""
    point = bits - 1 - integer_bits
    quarter = 1 << point - 2
    near = (x & quarter - 1) - quarter
    # A Taylor series around -1/8 covers the last quarter.
    d = shifted(near, integer_bits, bits) + (1 << bits - 4)
    square = product(d, d, bits)
    high = shifted(product(square, square, bits), -2) + product(square, d, bits)
    series = d + shifted(product(high, _constant(715827883, bits), bits) + square, -1)
    centre = _constant(1895147668, bits)
    y = np.minimum(centre + product(series, centre, bits), 2 ** (bits - 1) - 1)
    for exponent in range(-2, min(integer_bits, 5)):
        factor = _constant(round(np.exp(-(2.0**exponent)) * 2**31), bits)
        y = np.where((near - x) >> point + exponent & 1, product(y, factor, bits), y)
    return np.select([x == 0, x < -32 << point], [2 ** (bits - 1) - 1, 0], y)


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """To Q0."""
    y = _over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.asarray(np.select([x > 0, x < 0], [y, 2 ** (bits - 1) - 1 - y], 2 ** (bits - 2)))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """To Q0."""
    decayed = exp_of_negative(-np.abs(x), integer_bits + 1, bits)
    inverse = _inverse(_half_sum(decayed, 2 ** (bits - 1) - 1), bits)
    return np.asarray(np.sign(x) * shifted(inverse - (1 << bits - 3), 2, bits))


def _over_one_plus(x: Raw, bits: int = 32) -> Raw:
    return shifted(_inverse(_half_sum(x, 2 ** (bits - 1) - 1), bits), 1, bits)


def _inverse(x: Raw, bits: int = 32) -> Raw:
    """From Q0, at least 1/2, to Q2: three of Newton's steps from 48/17 - 32/17 * x."""
    y = product(x, _constant(-1010580540, bits), bits) + _constant(1515870810, bits)
    for _ in range(3):
        step = product(y, (1 << bits - 3) - product(x, y, bits), bits)
        y = y + _within(step, -(2**24), 2**24) * 4  # The first guess is off by 1/17 at most.
    return y


def _constant(raw: int, bits: int) -> int:
    return int(shifted(np.int64(raw), bits - 32))


def _half_sum(x: Raw, odd: int) -> Raw:
    """The mean, rounded up, without the overflow of a sum."""
    return scaled(x - 1, 2**30, 31) + (odd + 1) // 2


def _raised(x: Raw, left: Raw) -> Raw:
    return scaled(x, 2**30, 30 - left)


def _shifted_left(x: Raw, left: Raw) -> Raw:
    """For results that fit. Unlike `_raised`, it is one instruction on any target."""
    if not isinstance(x, Value):
        return x << left
    operands = x.astype(np.uint32), left.astype(np.uint32)
    return x.builder.op.BitShift(*operands, direction="LEFT").astype(np.int32)


def _within(x: Raw, low: int, high: int) -> Raw:
    """Bounds that hold anyway. In a graph they show a target that what follows can't overflow."""
    return x.builder.op.Clip(x, low, high) if isinstance(x, Value) else x


def _halved(x: Raw, times: int = 1) -> Raw:
    """Rounded down."""
    return scaled(x - 2 ** (times - 1), 1, times)


def _least(a: Raw, b: Raw) -> Raw:
    return a.builder.op.Min(a, b) if isinstance(a, Value) else np.minimum(a, b)


def _where(condition: Raw, a: Raw, b: Raw) -> Raw:
    where = condition.builder.op.Where if isinstance(condition, Value) else np.where
    return where(condition, a, b)
