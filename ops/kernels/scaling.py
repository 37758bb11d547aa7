"""Rescale's arithmetic on a vector of elements, in generic code that suits any processor."""

from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.types import i32, i64, u64
from onnx_ferry.ops.compiler.values import Value, as_value, select, shuffle


def scale_wide(value: Value, multiplier: Value, shift: Value, double_round: Value) -> Value:
    """`value * multiplier / 2**shift` as the operator defines it, in int64. `shift` is in 0..63."""
    value, multiplier, shift = (operand.to(i64) for operand in (value, multiplier, shift))
    half = ((1 << shift).to(u64) >> 1).to(i64)
    nudge = (double_round & (shift > 31)).to(i64) << 30
    return (value * multiplier + select(value < 0, half - nudge, half + nudge)) >> shift


def scale_narrow(value: Value, multiplier: Value, shift: Value, double_round: Value) -> Value:
    """The same on an even number of int32 lanes, provided that no shift is 0, no multiplier is
    negative, and twice each result fits int32.

    It takes three steps, of which only the first, by up to 31 places, needs 64 bits. Rounding half
    up is shifting by one place less, then halving upwards. Double rounding's -2**30 is 2**30 before
    the first step and -1 after it.
    """
    lanes, twice = value.type.lanes, (double_round & (shift > 31)).to(i32)
    first = minimum(shift - 1, 31)
    operands = (as_value(x, value.type) for x in (value, multiplier, twice << 30, first))
    even, odd = (
        ((v * m + nudge).to(u64) >> places.to(u64)).view(value.type)
        for v, m, nudge, places in zip(*map(_alternate, operands), strict=True)
    )
    y = shuffle([even, odd], [lane - lane % 2 + lane % 2 * lanes for lane in range(lanes)])
    y = (y - (twice & (value < 0).to(i32))) >> (shift - 1 - first)
    return y - (y >> 1)


def _alternate(vector: Value) -> list[Value]:
    """The even, then the odd int32 lanes, widened in the way that widening multiplies take."""
    lanes = vector.type.lanes
    odd = shuffle([vector], [lane | 1 for lane in range(lanes)])
    return [(x.view(i64 * (lanes // 2)) << 32) >> 32 for x in (vector, odd)]
