"""Rescale's rounding, as every kernel computes it: its own, a region's and a layer's epilogue.

It takes only Python's operators and no branch on a number, so an operand may be a staged value, a
term, or a NumPy array that is known as a model is bound. A shift is in 0..63.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

Integers: TypeAlias = Any


def offsets(shift: Integers) -> tuple[Integers, Integers]:
    """In int64: half of the divisor, and what double rounding adds to that away from zero."""
    return 2**62 >> (63 - shift), shift >> 5 << 30


def rounded(product: Integers, v: Integers, shift: Integers, double_round: bool) -> Integers:
    """`product / 2**shift` in int64, where `product` is `v * multiplier`."""
    half, nudge = offsets(shift)
    if double_round:
        half = ((v >> 63) & nudge * -2) + (half + nudge)
    return (product + half) >> shift


class Halves(NamedTuple):
    """The same on int32 lanes, as two shifts, of which only the `first` needs 64 bits.

    No multiplier may be negative, and `shifted` must fit int32. The result is then
    `(shifted + half) >> rest`.
    """

    first: Integers
    rest: Integers
    nudge: Integers
    """Added before the first shift."""
    half: Integers
    twice: Integers | None
    """A mask of what rounds twice. Its -2**30 is 2**30 before the first shift, and -1 after it."""

    @classmethod
    def of(cls, shift: Integers, double_round: bool) -> Self:
        """For a shift under 63."""
        is_long = -(shift >> 5)
        rest = (shift - 31) & is_long
        first = shift - rest
        nudge, half = (2**30 >> (31 - places) for places in (first, rest))
        if double_round:
            return cls(first, rest, nudge, half, is_long)
        return cls(first, rest, nudge & ~is_long, half, None)

    def shifted(
        self, v: Integers, multiplier: Integers, multiply_shift: Callable[..., Integers]
    ) -> Integers:
        y = multiply_shift(v, multiplier, self.nudge, self.first)
        return y if self.twice is None else y + ((v >> 31) & self.twice)
