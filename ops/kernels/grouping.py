"""Numbering equal slices in order of first occurrence, with a hash table.

A slot holds 32 bits of a slice's hash above its group's number plus one. The hash's top bits
choose the slot, so the table grows in one sequential pass that never looks at a slice. The hash
is seeded anew in each process, so that no input is reliably slow.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.host import TASK_BYTES, ceil_div, parallel, scratch
from onnx_ferry.ops.kernels.keys import NAN_KEY, KeyFunction, Slices, mix, shift_right
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    bit_length,
    clear,
    closure,
    compiled,
    inlined,
    pointer,
    prefetch,
)

_STRETCH = 2048
"""Slices inserted between two looks at how full the table is."""
_CACHED_BITS = 15
"""A table of up to this many slots stays in the cache, and can afford to be nearly empty."""
_AHEAD = 16
_LOOKUP_TASK = 1 << 14
_NOT_FOUND = -1


class Table(NamedTuple):
    slots: Pointer
    bits: int


class Groups(NamedTuple):
    numbers: Pointer
    """uint32, for each slice: its hash until it has its group's number."""
    first: Pointer
    """int32, for each group: its first slice."""
    keys: Pointer
    """int64, for each group of single elements: their key."""


def grouper(
    key_at: KeyFunction, floating: bool, elementwise: bool
) -> Callable[[Record, Slices, Groups], int]:
    """A function that fills `Groups` and returns how many there are."""

    @inlined
    def element_hash(slices: Slices, index: int, key: int, salt: int) -> int:
        if floating and key == NAN_KEY and not slices.equal_nan:
            salt += mix(index + slices.seed)  # Equal to nothing, so kept from piling up.
        return mix(key + salt)

    @compiled
    def hash_slices(task: int, slices: Slices, hashes: Pointer, step: int) -> None:
        start, end = task * step, min((task + 1) * step, slices.count)
        if elementwise:
            for index in range(start, end):
                hashes[index] = (
                    element_hash(slices, index, key_at(slices, index), slices.seed) >> 32
                )
            return
        for index in range(start, end):
            hashes[index] = 0
        for outer in range(slices.outer):
            for index in range(start, end):
                base, total = (outer * slices.count + index) * slices.inner, 0
                salt = (outer * slices.inner + 1) * slices.seed
                for inner in range(slices.inner):
                    total += element_hash(slices, index, key_at(slices, base + inner), salt)
                    salt += slices.seed
                hashes[index] += total >> 32

    @inlined
    def belongs(slices: Slices, groups: Groups, index: int, number: int) -> bool:
        if elementwise:
            key = key_at(slices, index)
            lonely = floating and key == NAN_KEY and not slices.equal_nan
            return groups.keys[number] == key and not lonely
        differences = 0
        for outer in range(slices.outer):
            one = (outer * slices.count + index) * slices.inner
            other = (outer * slices.count + groups.first[number]) * slices.inner
            for inner in range(slices.inner):
                key = key_at(slices, one + inner)
                differences |= key ^ key_at(slices, other + inner)
                if floating:
                    differences |= (key == NAN_KEY) & (slices.equal_nan == 0)
        return differences == 0

    @inlined
    def probe(
        slices: Slices, groups: Groups, table: Table, index: int, digest: int
    ) -> tuple[int, int]:
        """The slice's group, or _NOT_FOUND and the free slot for it."""
        position = digest >> (32 - table.bits)
        while True:
            slot = table.slots[position]
            if slot == 0:
                return _NOT_FOUND, position
            number = (slot & 0xFFFFFFFF) - 1
            if shift_right(slot, 32) == digest and belongs(slices, groups, index, number):
                return number, position
            position = (position + 1) & ((1 << table.bits) - 1)

    @inlined
    def look_ahead(groups: Groups, table: Table, index: int, end: int) -> None:
        if table.bits > _CACHED_BITS and index + _AHEAD < end:
            ahead = np.int64(groups.numbers[index + _AHEAD]) >> (32 - table.bits)
            prefetch(address(table.slots) + 8 * ahead)

    @compiled
    def insert(
        slices: Slices, groups: Groups, table: Table, start: int, end: int, count: int
    ) -> int:
        for index in range(start, end):
            look_ahead(groups, table, index, slices.count)
            digest = np.int64(groups.numbers[index])
            number, position = probe(slices, groups, table, index, digest)
            if number == _NOT_FOUND:
                number, count = count, count + 1
                table.slots[position] = digest << 32 | count
                groups.first[number] = index
                if elementwise:
                    groups.keys[number] = key_at(slices, index)
            groups.numbers[index] = number
        return count

    @compiled
    def group(call: Record, slices: Slices, groups: Groups) -> int:
        total = slices.count
        step = ceil_div(TASK_BYTES // 8, max(slices.outer * slices.inner, 1))
        parallel(call, ceil_div(total, step), closure(hash_slices, (slices, groups.numbers, step)))
        table, count, fresh = Table(pointer(0, np.int64), 0), 0, 0
        for start in range(0, total, _STRETCH):
            end = min(start + _STRETCH, total)
            bits = _bits_wanted(table.bits, count, end - start, total - start, fresh)
            if bits > table.bits:
                table = _grown(call, table, bits)
                if call.failed:
                    break
            fresh = insert(slices, groups, table, start, end, count) - count
            count += fresh
        return count

    return group


@compiled
def _bits_wanted(bits: int, count: int, stretch: int, remaining: int, fresh: int) -> int:
    """The table's size for the next stretch, given that the last one held `fresh` new groups."""
    sparse = min(bit_length(8 * max(count, stretch // 2)), _CACHED_BITS)
    if 2 * (count + stretch) <= 1 << max(bits, sparse):
        return max(bits, sparse)
    # Growing costs a pass over the table, so grow at once as far as new groups look set to come.
    steady = fresh > _STRETCH * 0.95
    expected = count + (remaining if steady else min(remaining, 3 * count + stretch))
    return min(bit_length(2 * expected - 1), 32)


@compiled
def _grown(call: Record, old: Table, bits: int) -> Table:
    memory = scratch(call, 8 << bits)
    slots = pointer(memory, np.int64)
    if not call.failed:
        clear(memory, 8 << bits)
        for old_position in range(1 << old.bits if old.bits else 0):
            slot = old.slots[old_position]
            if slot:
                position = shift_right(slot, 64 - bits)
                while slots[position]:
                    position = (position + 1) & ((1 << bits) - 1)
                slots[position] = slot
    return Table(slots, bits)
