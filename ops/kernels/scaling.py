"""Rescale's arithmetic on a vector of elements, in generic code that suits any processor."""

from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.types import Type, i32, i64, u64
from onnx_ferry.ops.compiler.values import Value, as_value, select, shuffle


def scale_wide(value: Value, multiplier: Value, shift: Value, double_round: Value) -> Value:
    """`value * multiplier / 2**shift` as the operator defines it, in int64. `shift` is in 0..63."""
    value, multiplier, shift = (operand.to(i64) for operand in (value, multiplier, shift))
    half = ((1 << shift).to(u64) >> 1).to(i64)
    nudge = _rounds_twice(shift, double_round) << 30
    return (value * multiplier + select(value < 0, half - nudge, half + nudge)) >> shift


def scale_narrow(value: Value, multiplier: Value, shift: Value, double_round: Value) -> Value:
    """The same on an even number of int32 lanes, provided that no shift is 0, no multiplier is
    negative, and twice each result fits int32.

    It takes three steps, of which only the first, by up to 31 places, needs 64 bits. Rounding half
    up is shifting by one place less, then halving upwards. Double rounding's -2**30 is 2**30 before
    the first step and -1 after it.
    """
    lanes, twice = value.type.lanes, _rounds_twice(shift, double_round)
    first = minimum(shift - 1, 31)
    factors = (_alternate(as_value(x, value.type), i64) for x in (value, multiplier))
    others = (_alternate(as_value(x, value.type), u64) for x in (twice << 30, first))
    even, odd = (
        ((v * m).to(u64) + nudge >> places).view(value.type)
        for v, m, nudge, places in zip(*factors, *others, strict=True)
    )
    y = shuffle([even, odd], [lane - lane % 2 + lane % 2 * lanes for lane in range(lanes)])
    y = (y - (twice & (value < 0).to(i32))) >> (shift - 1 - first)
    return y - (y >> 1)


def _rounds_twice(shift: Value, double_round: Value) -> Value:
    """1 or 0. A comparison would pass through a mask, which takes shuffles to widen."""
    return double_round.to(shift.type.element) & shift >> 5


def _alternate(vector: Value, wide: Type) -> list[Value]:
    """The even, then the odd int32 lanes, widened in the way that widening multiplies take."""
    lanes = vector.type.lanes
    odd = shuffle([vector], [lane | 1 for lane in range(lanes)])
    return [(x.view(wide * (lanes // 2)) << 32) >> 32 for x in (vector, odd)]
