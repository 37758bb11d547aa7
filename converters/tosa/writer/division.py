"""Quotients, remainders and powers of floats. TOSA has only a reciprocal, and a partial POW."""

import itertools
import math
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, elementwise, made_by, tosa
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import fixed_power
from onnx_ferry.graphs.decompositions.steps import halves
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()

_ON_THE_WAY: Final = ("Add", "Clip", "Sub")
_ROUNDED_WITHIN: Final = 2
_MOST_FACTORS: Final = 64
_FAR: Final = 2.0**64
_QUOTIENT_BITS: Final = 20
"""Of a quotient that is sure to be right to the nearest whole number."""


@SELECT.add("Div")
def divide(node: Node, a: Value, b: Value) -> Value:
    op = node.op
    if node.number(a) == 1:
        return op.Reciprocal(b)
    is_exact = b.constant is not None and bool((np.abs(np.frexp(b.constant)[0]) == 0.5).all())
    is_corrected = not is_exact and _is_rounded(node, _ROUNDED_WITHIN)
    if (factor := _moderator(b, lowers=is_corrected)) is not None:
        a, b = a * factor, b * factor
    inverse = op.Reciprocal(b)
    quotient = a * inverse
    if not is_corrected:
        return quotient
    corrected = quotient + _remainder(a, b, quotient) * inverse  # 41 * (1 / 41) is less than 1.
    return op.Where(op.Abs(corrected) < math.inf, corrected, quotient)


def _moderator(divisor: Value, *, lowers: bool) -> Value | None:
    """A power of two for both operands, if the reciprocal, or else `halves`, could overflow."""
    op, sizes, factor = divisor.builder.op, _sizes(divisor), None
    is_root = any(made_by(x, "RSQRT") for x in made_by(divisor, "RECIPROCAL"))  # Never extreme.
    if sizes.low < 1 / _FAR and not is_root:
        factor = op.Where(op.Abs(divisor) < 1 / _FAR, np.float32(_FAR), np.float32(1))
    if sizes.high > _FAR and not is_root and (lowers or divisor.constant is not None):
        rest = np.float32(1) if factor is None else factor
        factor = op.Where(op.Abs(divisor) > _FAR, np.float32(1 / _FAR), rest)
    return factor


def _sizes(x: Value) -> Range:
    return abs(range_of(x)) if x.constant is None else Range.of_array(np.abs(x.constant))


def _remainder(a: Value, b: Value, quotient: Value) -> Value:
    """`a - quotient * b`, unrounded, since products of halves are exact."""
    for first, second in itertools.product(halves(quotient), halves(b)):
        a -= first * second
    return a


def _is_rounded(node: Node, steps: int) -> bool:
    """Whether the result is about to become a whole number, so that its last bit counts."""
    return any(
        reader.op_type in ("Ceil", "Floor", "Round")
        or (reader.ir.op_type in ("Cast", "CAST") and reader.output.dtype.kind in "iu")
        or (reader.op_type in _ON_THE_WAY and steps > 0 and _is_rounded(reader, steps - 1))
        for reader in node.readers(node.output)
    )


@SELECT.add("Mod")
def modulo(node: Node, a: Value, b: Value, *, fmod: int) -> Value:
    """By long division, in as many rounds as the ranges of the operands need."""
    op, limits = node.op, np.finfo(np.float32)
    largest = min(max(_sizes(a).high, 1), float(limits.max))
    least = min(max(_sizes(b).low, float(limits.smallest_subnormal)), largest)
    rest, divisors = op.Abs(a), [op.Abs(b)]
    for _ in range(int(math.log2(largest / least) / _QUOTIENT_BITS)):
        divisors.append(divisors[-1] * 2.0**_QUOTIENT_BITS)
    for divisor in reversed(divisors):
        factor = _moderator(divisor, lowers=True)
        left, size = (x if factor is None else x * factor for x in (rest, divisor))
        left = _remainder(left, size, op.Floor(left * op.Reciprocal(size) + 0.5))
        left = op.Where(left < 0, left + size, left)
        left = left if factor is None else left * op.Reciprocal(factor)
        rest = op.Where(rest < divisor, rest, left)
    rest = op.Where(a == 0, a * (rest + 1), op.Where(a < 0, -rest, rest))
    return rest if fmod else op.Where((rest != 0) & op.Xor(rest < 0, b < 0), rest + b, rest)


@SELECT.add("Reciprocal")
def reciprocal(node: Node, x: Value) -> Value:
    inverse = made_by(x, "RECIPROCAL")
    return inverse[0] if inverse and made_by(inverse[0], "RSQRT") else tosa("RECIPROCAL", x)


@SELECT.add("Sqrt")
def square_root(node: Node, x: Value) -> Value:
    return tosa("RECIPROCAL", tosa("RSQRT", x))


@SELECT.add("Pow")
def power(node: Node, x: Value, y: Value) -> Value:
    """As C's `pow`."""
    op, number, is_positive = node.op, node.number(y), range_of(x).low > 0
    if number is not None and 1 <= abs(2 * number) <= _MOST_FACTORS and not (2 * number) % 1:
        if number % 1 and not is_positive:  # A root of these would keep their sign.
            x = op.Where((x == 0) | (x == -math.inf), op.Abs(x), x)
        base, count = (op.Sqrt(x), 2 * number) if number % 1 else (x, number)
        if number < 0 and x.dtype not in FLOATS:
            raise FerryError(f"a negative power of {x.dtype} is no integer")
        return fixed_power(base if number > 0 else 1 / base, int(abs(count)))
    if x.dtype not in FLOATS:
        raise FerryError(f"a power of {x.dtype} needs one small constant exponent")
    y = y.astype(x.dtype)
    if is_positive:
        return _any_power(x, y)
    magnitude, is_whole = _any_power(op.Abs(x), y), op.Floor(y) == y
    is_odd = is_whole & (op.Floor(y * 0.5) != y * 0.5)
    if is_odd.constant is None or is_odd.constant.any():
        magnitude = op.Where(is_odd & ((x < 0) | (1 / x < 0)), -magnitude, magnitude)
    return op.Where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, magnitude)


def _any_power(x: Value, y: Value) -> Value:
    """POW takes a positive base, and only what is finite."""
    op = x.builder.op
    is_usual = (x > 0) & (x < math.inf) & (op.Abs(y) < math.inf)
    usual = elementwise("POW", op.Where(is_usual, x, 1), op.Where(is_usual, y, 1))
    return op.Where(is_usual | (y == 0) | (x == 1), usual, op.Exp(y * op.Log(x)))
