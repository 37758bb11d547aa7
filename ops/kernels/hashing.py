"""Hashing slices, and telling whether two are equal. Equal slices have equal 32-bit hashes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.keys import NAN_KEY, KeyFunction, Slices
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    address,
    advance,
    clear,
    compiled,
    inlined,
    int64,
    shift_right,
    stack,
)

_MIX_1 = 0xBF58476D1CE4E5B9 - 2**64  # SplitMix64's multipliers, as int64.
_MIX_2 = 0x94D049BB133111EB - 2**64
_SALTS = 128


class Equality(NamedTuple):
    """Compiled functions for one element type."""

    equals_nothing: Callable[[Slices, int], bool]
    """Whether a key is that of a NaN that differs even from itself."""
    hash_slices: Callable[[Slices, Pointer, int, int], None]
    """Fills a range of a uint32 array."""
    equal_slices: Callable[[Slices, int, int], bool]


def equality(key_at: KeyFunction, floating: bool) -> Equality:
    @inlined
    def equals_nothing(slices: Slices, key: int) -> bool:
        return floating & (key == NAN_KEY) & (slices.equal_nan == 0)

    @inlined
    def hash_slices(slices: Slices, hashes: Pointer, start: int, end: int) -> None:
        salts = stack(_SALTS)
        for place in range(min(slices.inner, _SALTS)):
            word = mix(slices.seed + place * _MIX_2)
            salts[place] = word ^ shift_right(word, 32)
        clear(address(advance(hashes, start)), 4 * (end - start))
        for outer in range(slices.outer):
            for first in range(0, slices.inner, _SALTS):
                for index in range(start, end):
                    base = (outer * slices.length + index) * slices.inner + first
                    total, alone = int64(hashes[index]) * slices.seed, False
                    for place in range(min(slices.inner - first, _SALTS)):
                        key = key_at(slices, base + place)
                        total += _multiply_halves(key, salts[place])
                        alone |= equals_nothing(slices, key)
                    # Slices that equal nothing would otherwise pile up in one place.
                    hashes[index] = mix(total + (index if alone else 0)) >> 32

    @compiled
    def same_keys(slices: Slices, index: int, other: int) -> bool:
        differences = 0
        for outer in range(slices.outer):
            first = (outer * slices.length + index) * slices.inner
            second = (outer * slices.length + other) * slices.inner
            for inner in range(slices.inner):
                key = key_at(slices, first + inner)
                differences |= (key ^ key_at(slices, second + inner)) | equals_nothing(slices, key)
        return differences == 0

    @inlined
    def equal_slices(slices: Slices, index: int, other: int) -> bool:
        if (not floating or slices.equal_nan) and _same_bits(slices, index, other):
            return True
        return floating and same_keys(slices, index, other)

    return Equality(equals_nothing, hash_slices, equal_slices)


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
def fold(key: int, salt: int) -> int:
    """32 bits that depend on all of `key`, from the narrow multiply that every vector unit has."""
    word = _multiply_halves(key, salt)
    return word ^ shift_right(word, 32)


@inlined
def _multiply_halves(key: int, salt: int) -> int:
    """A term of UMAC's NH: summed over a slice, a universal hash at one narrow multiply a key."""
    low, high = np.uint32(key + salt), np.uint32(shift_right(key, 32) + shift_right(salt, 32))
    return int64(np.uint64(low) * np.uint64(high))


@inlined
def _same_bits(slices: Slices, index: int, other: int) -> bool:
    differs = False
    for outer in range(slices.outer):
        first = advance(slices.data, (outer * slices.length + index) * slices.inner)
        second = advance(slices.data, (outer * slices.length + other) * slices.inner)
        for inner in range(slices.inner):
            differs |= first[inner] != second[inner]
    return not differs
