"""Interval arithmetic. It is exact on integers of any size; `wrapped` accounts for a type."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import numpy as np

from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, DType

if TYPE_CHECKING:
    from onnx_ferry.graphs.value import Value

RANGE_KEY: Final = "onnx_ferry.range"
"""Where in `ir.Value.meta` the range analysis keeps what it found."""
ASSUMED_KEY: Final = "onnx_ferry.assumed_range"

Bound: TypeAlias = Any
"""An int, or a float, which may be infinite."""


@dataclass(frozen=True, slots=True)
class Range:
    """The numbers from `low` to `high`, both included. It says nothing of NaN.

    An operand may be a number. Each result holds every value that the operation can give.
    """

    low: Bound = -math.inf
    high: Bound = math.inf

    @staticmethod
    @cache
    def of_type(dtype: DType) -> Range:
        if dtype.kind in "iu":
            return Range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
        return Range(0, 1) if dtype.kind == "b" else Range()

    @staticmethod
    def of_array(array: Array) -> Range:
        if array.dtype.kind in "biu":
            return Range(int(array.min()), int(array.max())) if array.size else Range(0, 0)
        numbers = array[~np.isnan(array)]
        return Range(float(numbers.min()), float(numbers.max())) if numbers.size else Range(0, 0)

    @staticmethod
    def hull(parts: Iterable[Range | Bound]) -> Range:
        """The least range that holds them all."""
        ranges = [*map(_range, parts)]
        return Range(min(x.low for x in ranges), max(x.high for x in ranges))

    @property
    def magnitude(self) -> Bound:
        return max(-self.low, self.high)

    def __contains__(self, other: Range | Bound) -> bool:
        other = _range(other)
        return bool(self.low <= other.low and other.high <= self.high)

    def fits(self, dtype: DType) -> bool:
        return self in Range.of_type(dtype)

    def wrapped(self, dtype: DType) -> Range:
        """As an integer type holds it: all of that type, unless it fits."""
        return self if self.fits(dtype) else Range.of_type(dtype)

    def held_as(self, dtype: DType) -> Range:
        """Wrapped, or rounded to a float type, which keeps the order."""
        if dtype not in FLOATS:
            return self.wrapped(dtype)
        with np.errstate(over="ignore"):
            return Range(*map(float, np.array([self.low, self.high], float).astype(dtype)))

    def within(self, other: Range) -> Range:
        """Clamped to `other`, which is also what is left once that is known to hold."""
        return self.maximum(other.low).minimum(other.high)

    def maximum(self, other: Range | Bound) -> Range:
        return self._corners(max, other)

    def minimum(self, other: Range | Bound) -> Range:
        return self._corners(min, other)

    def __neg__(self) -> Range:
        return Range(-self.high, -self.low)

    def __abs__(self) -> Range:
        return Range(max(self.low, -self.high, 0), self.magnitude)

    def __add__(self, other: Range | Bound) -> Range:
        return self._corners(operator.add, other)

    def __sub__(self, other: Range | Bound) -> Range:
        return self._corners(operator.sub, other)

    def __mul__(self, other: Range | Bound) -> Range:
        return self._corners(lambda a, b: a and b and a * b, other)

    def __truediv__(self, other: Range | Bound) -> Range:
        return Range() if 0 in _range(other) else self._corners(operator.truediv, other)

    # The rest are for integers.

    def quotient(self, other: Range | Bound) -> Range:
        """Rounded toward zero, for each divisor but zero."""
        if 0 in _range(other):
            return Range(-self.magnitude, self.magnitude)
        return self._corners(lambda a, b: abs(a) // abs(b) * (1 if a * b > 0 else -1), other)

    def remainder(self, other: Range | Bound) -> Range:
        """With the dividend's sign, as in C."""
        most = max(_range(other).magnitude - 1, 0)
        return Range.hull([self, 0]).within(Range(-most, most))

    def __mod__(self, other: Range | Bound) -> Range:
        """With the divisor's sign, as in Python."""
        other = _range(other)
        return Range(min(other.low + 1, 0), max(other.high - 1, 0))

    def __rshift__(self, places: Range | Bound) -> Range:
        return self._corners(operator.rshift, _range(places).within(Range(0, 64)))

    def __lshift__(self, places: Range | Bound) -> Range:
        return self._corners(operator.lshift, _range(places).within(Range(0, 64)))

    def __invert__(self) -> Range:
        return -self - 1

    def __and__(self, other: Range | Bound) -> Range:
        masks = [x.high for x in (self, _range(other)) if x.low >= 0]
        return Range(0, min(masks)) if masks else self | other

    def __or__(self, other: Range | Bound) -> Range:
        both = Range.hull([self, other])
        top = 1 << max(both.high, ~both.low).bit_length()
        return Range(-top if both.low < 0 else 0, top - 1)

    __xor__ = __or__

    def _corners(self, function: Callable[[Bound, Bound], Bound], other: Range | Bound) -> Range:
        """For a function that is monotonic in each operand."""
        other = _range(other)
        ends = [function(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        is_defined = all(end == end for end in ends)  # inf - inf isn't.
        return Range(min(ends), max(ends)) if is_defined else Range()


def assume(x: Value, known: Range) -> Value:
    """Record what the analysis can't see, such as a user's word on an input. Gives `x`."""
    if x.constant is None:
        meta = x.ir.meta
        meta[ASSUMED_KEY] = meta.get(ASSUMED_KEY, Range()).within(known)
        if RANGE_KEY in meta:
            meta[RANGE_KEY] = meta[RANGE_KEY].within(known)
    return x


def _range(x: Range | Bound) -> Range:
    return x if isinstance(x, Range) else Range(x, x)
