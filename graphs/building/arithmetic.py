"""Element-wise arithmetic that takes several standard nodes, on operands of one type."""

import math
from typing import Final

import ml_dtypes
import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import checked, everywhere
from onnx_ferry.graphs.types.tensor_type import FLOATS, DType
from onnx_ferry.graphs.value import Value

_NEGATIVE_POWER: Final = "an integer has no negative powers"


def select(condition: Value, a: Value, b: Value) -> Value:
    """`a` where `condition` holds and `b` elsewhere, all three broadcast."""
    return a.builder.op.Where(
        condition.astype(bool), a, b, zero="signed" if a.dtype in FLOATS else None
    )


def extremum(op_type: str, a: Value, b: Value) -> Value:
    """Max or Min, which is NaN where either operand is."""
    return a.builder.op[op_type](a, b, nan="propagate" if a.dtype in FLOATS else None)


def has_minus_sign(x: Value) -> Value:
    """A reciprocal shows a zero's sign. No standard node shows a NaN's, so it counts as plus."""
    return x + x.builder.op.Reciprocal(x) < 0


def floor_div(a: Value, b: Value) -> Value:
    """The quotient, rounded down. A float's is first rounded as by `/`."""
    quotient = a / b
    if a.dtype in FLOATS:
        return a.builder.op.Floor(quotient)
    if a.dtype.kind == "u":
        return quotient
    return quotient - _signs_differ(a - quotient * b, b).astype(a.dtype)


def floor_mod(a: Value, b: Value) -> Value:
    """The remainder that has the divisor's sign, unless it is zero."""
    op = a.builder.op
    if a.dtype not in FLOATS:
        return op.Mod(a, b)
    remainder = op.Mod(a, b, fmod=1)
    return op.Where(_signs_differ(remainder, b), remainder + b, remainder)


def floor_divide(a: Value, b: Value) -> Value:
    op = a.builder.op
    if a.dtype not in FLOATS:
        divisor, is_replaced = _harmless(b)
        quotient = floor_div(a, divisor)
        return quotient if is_replaced is None else quotient * (is_replaced * (b - 1) + 1)
    # From the exact remainder, so that 1 // 0.1 is 9.
    remainder = op.Mod(a, b, fmod=1)
    rough = (a - remainder) / b - _signs_differ(remainder, b).astype(a.dtype)
    whole = op.Floor(rough)
    whole += (rough - whole > 0.5).astype(a.dtype)
    return op.Where(op.Abs(whole) > 0, whole, a / b * (b == 0).astype(a.dtype))


def remainder(a: Value, b: Value) -> Value:
    if a.dtype not in FLOATS:
        return floor_mod(a, _harmless(b)[0])
    return a.builder.op.Abs(floor_mod(a, b)) * a.builder.op.Sign(b)  # A zero has the sign too.


def fmod(a: Value, b: Value) -> Value:
    if a.dtype in FLOATS:
        return a.builder.op.Mod(a, b, fmod=1)
    divisor, _ = _harmless(b)
    return a - a / divisor * divisor  # Mod takes them through floats.


def power(base: Value, exponent: Value) -> Value:
    """Integers by squaring, since Pow takes them through floats."""
    builder = base.builder
    if base.dtype in FLOATS:
        return builder.op.Pow(base, exponent)
    if exponent.constant is not None:
        if (exponent.constant < 0).any():
            raise FerryError(_NEGATIVE_POWER)
        if exponent.ndim == 0:
            return fixed_power(base, int(exponent.constant))
    elif exponent.dtype.kind == "i":
        exponent = checked(exponent, exponent >= 0, _NEGATIVE_POWER)

    def step(_: Value, product: Value, square: Value, bits: Value) -> list[Value]:
        return [product * (bits % 2 * (square - 1) + 1), square * square, bits / 2]

    ones = base * exponent * 0 + 1
    return loop(builder, step, [ones, base, exponent], None, lambda *x: ~everywhere(x[2] == 0))[0]


def fixed_power(base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else base * 0 + 1
    root = fixed_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def hypot(a: Value, b: Value) -> Value:
    op, x, y = a.builder.op, abs(a).astype(np.float64), abs(b).astype(np.float64)
    if a.dtype == np.float64:  # A power of two keeps the squares in range, and rounds nothing.
        scale = op.Where(x + y > 2.0**500, 2.0**-600, np.float64(1))
        scale = op.Where(x + y < 2.0**-400, 2.0**600, scale)
        x, y = x * scale, y * scale
        length = op.Sqrt(x * x + y * y) / scale
    else:
        length = op.Sqrt(x * x + y * y).astype(a.dtype)
    return op.Where((abs(a) > _largest(a)) | (abs(b) > _largest(b)), np.inf, length)


def _largest(x: Value) -> float:
    return float(np.finfo(x.dtype).max)


def copysign(a: Value, b: Value) -> Value:
    return abs(a) * a.builder.op.Where(has_minus_sign(b), -1, np.ones((), a.dtype))


def atan2(y: Value, x: Value) -> Value:
    op = y.builder.op
    rise, run = op.Abs(y), op.Abs(x)
    # 0/0 and inf/inf have angles too.
    slope = op.Where(op.Equal(rise, run), op.Sign(rise), rise / run)
    angle = op.Where(has_minus_sign(x), np.pi - op.Atan(slope), op.Atan(slope))
    return angle * (1 - 2 * has_minus_sign(y).astype(y.dtype))


def expm1(x: Value) -> Value:
    """Near 0, from the exponential's rounded value and its logarithm, whose errors cancel."""
    power = x.builder.op.Exp(x)
    near = select(power == 1, x, (power - 1) * (x / x.builder.op.Log(power)))
    return select(abs(x) < 1, near, power - 1)


def logarithm(x: Value, base: int) -> Value:
    """A power of the base gives a whole number. For float32, computing in float64 sees to that."""
    op = x.builder.op
    y = op.Log(x.astype(np.float64)) / math.log(base)
    if x.dtype != np.float64:
        return y
    return op.Where(op.Pow(np.float64(base), whole := op.Round(y)) == x, whole, y)


def next_after(x: Value, towards: Value, dtype: DType) -> Value:
    """A step of just over half the spacing rounds to the neighbour, if it is taken in float64."""
    if dtype == np.float64:
        raise FerryError("no type is wider than float64, and standard nodes can't read its bits")
    op, limits = x.builder.op, ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    epsilon, least, most = (float(n) for n in (limits.eps, limits.smallest_subnormal, limits.max))
    x, towards = x.astype(np.float64), towards.astype(np.float64)
    step = op.Max(abs(x) * (epsilon / 2 * (1 + epsilon)), least) * op.Sign(towards - x)
    moved = op.Where(abs(x) > most, abs(op.Sign(step)) * op.Sign(x) * most, x + step)
    return select(x == towards, towards, select(towards == towards, moved, towards))


def frexp(x: Value) -> tuple[Value, Value]:
    """Both in float64."""
    op, x = x.builder.op, x.astype(np.float64)
    is_ordinary = (abs(x) > 0) & (abs(x) < np.inf)
    guess = op.Where(is_ordinary, op.Round(op.Log(abs(x)) / math.log(2)), 0)
    half = op.Floor(guess / 2)  # The whole power may overflow.
    fraction = x * op.Pow(np.float64(2), -half) * op.Pow(np.float64(2), half - guess)
    excess = (is_ordinary & (abs(fraction) >= 1)).astype(np.float64)
    return fraction / (excess + 1), guess + excess


def shift(direction: str, x: Value, bits: Value) -> Value:
    """By the type's width or more, or by a negative count, only the sign is left."""
    op, count = x.builder.op, bits.astype(np.uint64)
    is_signed = direction == "RIGHT" and x.dtype.kind == "i"
    sign = (-(x < 0).astype(np.int64)).astype(np.uint64) if is_signed else None
    y = x.astype(np.uint64) if sign is None else op.BitwiseXor(x.astype(np.uint64), sign)
    y = op.BitShift(y, op.BitwiseAnd(count, 63), direction=direction)
    y *= (count < 64).astype(np.uint64)
    return y if sign is None else op.BitwiseXor(y, sign)


def extreme_of_numbers(op_type: str, loser: float, a: Value, b: Value) -> Value:
    op = a.builder.op
    if a.dtype not in FLOATS:
        return op[op_type](a, b)
    # Where loses the sign of a zero on its other side, to which a Not would move it.
    a_is_nan, b_is_nan = ((x == x) ^ np.True_ for x in (a, b))
    extreme = op[op_type](op.Where(a_is_nan, loser, a), op.Where(b_is_nan, loser, b))
    return op.Where(a_is_nan & b_is_nan, np.nan, extreme)


def _harmless(divisor: Value) -> tuple[Value, Value | None]:
    """1 in place of 0, which fails, and of -1, which can kill the process; and 1 at such places."""
    if divisor.constant is not None and not np.isin(divisor.constant, (0, -1)).any():
        return divisor, None
    is_harmful = divisor == 0 if divisor.dtype.kind == "u" else (divisor == 0) | (divisor == -1)
    is_replaced = is_harmful.astype(divisor.dtype)
    return divisor + is_replaced * (1 - divisor), is_replaced


def _signs_differ(a: Value, b: Value) -> Value:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))
