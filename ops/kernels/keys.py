"""Elements as 64-bit keys that are equal, and ordered, as the elements are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.machine import Pointer, inlined, int64, shift_right

NAN_KEY = -1
"""Every NaN's key. Keys are ordered as unsigned numbers, so it is the last."""

_MIX_1 = 0xBF58476D1CE4E5B9 - 2**64  # SplitMix64's multipliers, as int64.
_MIX_2 = 0x94D049BB133111EB - 2**64


class Slices(NamedTuple):
    """A tensor [outer, length, inner] of unsigned words, whose `length` slices are compared."""

    data: Pointer
    outer: int
    length: int
    inner: int
    infinity: int
    """Its bits, for floats."""
    sign: int
    """The sign bit, or zero for unsigned integers."""
    equal_nan: int
    seed: int


@inlined
def mix(word: int) -> int:
    """A hash whose upper half depends on every bit of `word`."""
    word *= _MIX_1
    return (word ^ shift_right(word, 32)) * _MIX_2


@inlined
def scramble(word: int) -> int:
    """A one-to-one hash of the lower 32 bits, with lowbias32's multipliers."""
    half = np.uint32(np.uint32(word) * np.uint32(0x7FEB352D))
    half = np.uint32((half ^ (half >> np.uint32(15))) * np.uint32(0x846CA68B))
    return int64(half)


@inlined
def integer_key(slices: Slices, position: int) -> int:
    return int64(slices.data[position]) ^ slices.sign


@inlined
def float_key(slices: Slices, position: int) -> int:
    """The magnitude, counted up or down from the middle of the range: both zeros meet there."""
    bits = int64(slices.data[position])
    magnitude = bits & ~slices.sign
    key = slices.sign - magnitude if bits != magnitude else slices.sign + magnitude
    return NAN_KEY if magnitude > slices.infinity else key


KeyFunction = Callable[[Slices, int], int]
