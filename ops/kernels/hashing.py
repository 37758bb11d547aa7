"""Hashing slices, and telling whether two are equal. Equal slices have equal 32-bit hashes."""

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, stack
from onnx_ferry.ops.compiler.types import u32, u64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.keys import Slices

_MIX_1 = 0xBF58476D1CE4E5B9  # SplitMix64's multipliers.
_MIX_2 = 0x94D049BB133111EB
_SALTS = 128
_LANES = 16


def mix(word: Value) -> Value:
    """A hash whose upper half depends on every bit of the uint64 `word`."""
    word = word * _MIX_1
    return (word ^ (word >> 32)) * _MIX_2


@subroutine
def fill_hashes(slices: Slices, hashes: Pointer, start: Value, end: Value) -> None:
    """Elements of up to 4 bytes have equal hashes only if they are equal."""
    if slices.elementwise:
        whole = end - (end - start) % _LANES
        for first, last, lanes in ((start, whole, _LANES), (whole, end, 1)):
            for index in loop(first, last, lanes):
                (hashes + index).store(_hash_element(slices.key(index, lanes), slices.seed))
        return
    salts = stack(u64, _SALTS)
    for place in loop(minimum(slices.inner, _SALTS)):
        word = mix(slices.seed + place.to(u64) * _MIX_2)
        salts[place] = word ^ (word >> 32)
    clear(hashes + start, end - start)
    for outer in loop(slices.outer):
        for first in loop(0, slices.inner, _SALTS):
            for index in loop(start, end, widen=True):
                total, alone = variable(hashes[index].to(u64) * slices.seed), variable(False)
                for place in loop(minimum(slices.inner - first, _SALTS), widen=True):
                    key = slices.key(slices.start(outer, index) + first + place)
                    total += _multiply_halves(key.to(u64), salts[place])
                    alone |= slices.equals_nothing(key)
                # Slices that equal nothing would otherwise pile up in one place.
                hashes[index] = (mix(total + select(alone, index, 0).to(u64)) >> 32).to(u32)


def equal_slices(slices: Slices, index: Value, other: Value) -> Value:
    differences = variable(0, slices.data.element)
    for outer in loop(slices.outer):
        first, second = (slices.data + slices.start(outer, x) for x in (index, other))
        for place in loop(slices.inner, widen=True):
            differences |= first[place] ^ second[place]
    equal = variable(differences == 0)
    if slices.floating:
        with when(~(equal & slices.equal_nan)):
            equal.set(_same_keys(slices, index, other))
    return equal.get()


@subroutine
def _same_keys(slices: Slices, index: Value, other: Value) -> Value:
    differs = variable(False)
    for outer in loop(slices.outer):
        first, second = slices.start(outer, index), slices.start(outer, other)
        for place in loop(slices.inner, widen=True):
            key = slices.key(first + place)
            differs |= (key != slices.key(second + place)) | slices.equals_nothing(key)
    return ~differs


def _hash_element(key: Value, seed: Value) -> Value:
    """One to one on 32 bits, with lowbias32's multipliers. Wider keys are folded to those first."""
    if key.type.element == u64:
        product = _multiply_halves(key, seed)
        half = (product ^ (product >> 32)).to(u32) * 0x7FEB352D
    else:
        half = (key ^ seed.to(u32)) * 0x7FEB352D
    return (half ^ (half >> 15)) * 0x846CA68B


def _multiply_halves(key: Value, salt: Value) -> Value:
    """A term of UMAC's NH: summed over a slice, a universal hash at one narrow multiply a key."""
    low, high = (key + salt).to(u32), ((key >> 32) + (salt >> 32)).to(u32)
    return low.to(u64) * high.to(u64)
