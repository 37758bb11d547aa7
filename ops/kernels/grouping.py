"""Numbering equal slices in order of first occurrence, with a hash table.

The slices are taken in rounds of growing length. In each, all threads hash them and look them up
in the table, which stands still meanwhile; one thread then inserts those not found, in order.

A slot holds 32 bits of a slice's hash above its group's number plus one. The hash's top bits
choose the slot, so the table grows in one sequential pass that never looks at a slice. The hash
is seeded anew in each process, so that no input is reliably slow.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.hashing import equality, fold, scramble
from onnx_ferry.ops.kernels.host import ceil_div, parallel, scratch
from onnx_ferry.ops.kernels.keys import KeyFunction, Slices, as_rows
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    advance,
    bit_length,
    clear,
    closure,
    compiled,
    inlined,
    int64,
    pointer,
    prefetch,
    shift_right,
    stack,
)

_TASK_ELEMENTS = 1 << 13
_ROUND_TASKS = 32
_CACHED_BITS = 15
"""A table of up to this many slots stays in the cache, and can afford to be nearly empty."""
_AHEAD = 16
_NOT_FOUND = -1


class Groups(NamedTuple):
    numbers: Pointer
    """uint32, for each slice: its hash until it has its group's number."""
    first: Pointer
    """int32, for each group: its first slice."""
    keys: Pointer
    """int64, for each group of single 8-byte elements: their key."""


class _Table(NamedTuple):
    slots: Pointer
    bits: int


class _Round(NamedTuple):
    start: int
    end: int
    step: int
    """Slices a task."""
    searching: bool
    """False while most slices are new, when a search would only be done twice."""
    missing: Pointer
    """int32: from `task * step` on, the slices that the task didn't find."""
    missing_counts: Pointer


def grouper(
    key_at: KeyFunction, size: int, floating: bool, elementwise: bool
) -> Callable[[Record, Slices, Groups], int]:
    """A function that fills `Groups` and returns how many there are."""
    hash_is_key = elementwise and size <= 4
    equals_nothing, hash_slices, equal_slices = equality(key_at, floating)

    @inlined
    def hash_elements(slices: Slices, hashes: Pointer, start: int, end: int) -> None:
        for index in range(start, end):
            key = key_at(slices, index)
            hashes[index] = scramble(key ^ slices.seed if hash_is_key else fold(key, slices.seed))

    fill_hashes = hash_elements if elementwise else hash_slices

    @inlined
    def belongs(slices: Slices, groups: Groups, index: int, number: int) -> bool:
        if elementwise:
            return hash_is_key or bool(groups.keys[number] == key_at(slices, index))
        return equal_slices(slices, index, int64(groups.first[number]))

    @inlined
    def probe(slices: Slices, groups: Groups, table: _Table, index: int) -> tuple[int, int]:
        """The slice's group, or _NOT_FOUND and the free slot for it."""
        digest = int64(groups.numbers[index])
        position = digest >> (32 - table.bits)
        while True:
            slot = table.slots[position]
            number = slot - (digest << 32) - 1
            if np.uint64(number) < np.uint64(2**31) and belongs(slices, groups, index, number):
                return number, position
            if slot == 0:
                return _NOT_FOUND, position
            position = (position + 1) & ((1 << table.bits) - 1)

    @compiled
    def search(task: int, slices: Slices, groups: Groups, table: _Table, this: _Round) -> None:
        """A short row costs mostly its loops, which vanish where its width is a constant."""
        width = 0 if elementwise or slices.outer != 1 else slices.inner
        if width == 2:
            search_task(task, as_rows(slices, 2), groups, table, this)
        elif width == 3:
            search_task(task, as_rows(slices, 3), groups, table, this)
        elif width == 4:
            search_task(task, as_rows(slices, 4), groups, table, this)
        else:
            search_task(task, slices, groups, table, this)

    @inlined
    def search_task(task: int, slices: Slices, groups: Groups, table: _Table, this: _Round) -> None:
        start = this.start + task * this.step
        end, missing = min(start + this.step, this.end), advance(this.missing, task * this.step)
        fill_hashes(slices, groups.numbers, start, end)
        count = 0
        for index in range(start, end):
            number = _NOT_FOUND
            if this.searching:
                if table.bits > _CACHED_BITS:
                    _prefetch_slot(table, groups.numbers[min(index + _AHEAD, end - 1)])
                number = probe(slices, groups, table, index)[0]
            if number == _NOT_FOUND:
                missing[count], count = index, count + 1
            else:
                groups.numbers[index] = number
        this.missing_counts[task] = count

    @compiled
    def insert(
        slices: Slices, groups: Groups, table: _Table, missing: Pointer, length: int, count: int
    ) -> int:
        for entry in range(min(_AHEAD, length)):
            _prefetch_slot(table, groups.numbers[missing[entry]])
        for entry in range(length):
            _prefetch_slot(table, groups.numbers[missing[min(entry + _AHEAD, length - 1)]])
            index = int64(missing[entry])
            number, position = probe(slices, groups, table, index)
            if number == _NOT_FOUND:
                number, count = count, count + 1
                groups.first[number] = index
                if not (elementwise and equals_nothing(slices, key_at(slices, index))):
                    table.slots[position] = int64(groups.numbers[index]) << 32 | count
                if elementwise and not hash_is_key:
                    groups.keys[number] = key_at(slices, index)
            groups.numbers[index] = number
        return count

    @compiled
    def group(call: Record, slices: Slices, groups: Groups) -> int:
        total = slices.length
        step = ceil_div(_TASK_ELEMENTS, max(slices.outer * slices.inner, 1))
        step = max(step, 64) if slices.outer > 1 else step  # Neighbours share cache lines.
        missing = pointer(scratch(call, 4 * min(total, _ROUND_TASKS * step)), np.int32)
        table, missing_counts = _Table(pointer(0, np.int64), 0), stack(_ROUND_TASKS)
        start = count = 0
        novelty = 1.0  # The share of new groups among the latest slices.
        while start < total and not call.failed:
            end = min(start + min(max(start, step), _ROUND_TASKS * step), total)
            this = _Round(start, end, step, novelty < 0.6, missing, missing_counts)
            tasks = ceil_div(end - start, step)
            parallel(call, tasks, closure(search, (slices, groups, table, this)))
            for task in range(tasks):
                length, done = missing_counts[task], start + task * step
                bits = _bits_wanted(table.bits, count, length, done, total)
                table = _grown(call, table, bits) if bits > table.bits else table
                if call.failed:
                    break
                added = (
                    insert(slices, groups, table, advance(missing, task * step), length, count)
                    - count
                )
                count, novelty = count + added, added / step
            start = end
        return count

    return group


@inlined
def _prefetch_slot(table: _Table, digest: int) -> None:
    prefetch(address(advance(table.slots, int64(digest) >> (32 - table.bits))))


@compiled
def _bits_wanted(bits: int, count: int, coming: int, done: int, total: int) -> int:
    """The size of a table that takes `coming` more groups, with `count` in `done` slices so far."""
    bits = max(bits, min(bit_length(16 * count), _CACHED_BITS))
    if 2 * (count + coming) <= 1 << bits:
        return bits
    # Growing costs a pass over the table, so grow at once as far as new groups look set to come.
    expected = total if count > 0.97 * done > 0 else min(total, 2 * count + coming)
    return int(bit_length(2 * expected - 1))


@compiled
def _grown(call: Record, old: _Table, bits: int) -> _Table:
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
    return _Table(slots, bits)
