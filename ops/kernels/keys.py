"""Elements as 64-bit keys that are equal, and ordered, as the elements are."""

from collections.abc import Callable
from typing import NamedTuple

from onnx_ferry.ops.kernels.machine import Pointer, inlined, int64

NAN_KEY = -1
"""Every NaN's key. Keys are ordered as unsigned numbers, so it is the last."""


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
def as_rows(slices: Slices, width: int) -> Slices:
    """`slices`, which are rows of `width`, for code that is to know so as it is compiled."""
    data, _, length, _, infinity, sign, equal_nan, seed = slices
    return Slices(data, int64(1), length, int64(width), infinity, sign, equal_nan, seed)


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
