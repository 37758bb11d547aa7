"""Numbering equal slices in order of first occurrence, with a hash table.

The slices are taken in rounds. In each, all threads hash them and look them up in the table, which
stands still meanwhile; one thread then inserts those not found, in order. Whether a slice is new is
a coin toss, so the search takes a vector of them with no branch, and leaves whatever is unusual to
the insertion. The hash is seeded anew in each process, so that no input is reliably slow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnx_ferry.ops.compiler import memory
from onnx_ferry.ops.compiler.control import cases, continue_, loop, otherwise, return_, when, while_
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, lanewise, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, memcpy, stack
from onnx_ferry.ops.compiler.types import boolean, i32, i64, u8, u32
from onnx_ferry.ops.compiler.values import Value, as_value, concatenate, constant, select, variable
from onnx_ferry.ops.kernels.buckets import AHEAD, BATCH, LANES, Table
from onnx_ferry.ops.kernels.hashing import equal_slices, fill_hashes
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.keys import Slices

_TASK_ELEMENTS = 1 << 13
_ROUND_TASKS = 32
_FEW_GROUPS = 1 << 13
"""Up to this many, the table simply doubles."""
_BINS = 256
"""A survey's error is about one part in the root of this."""


@dataclass(frozen=True)
class Groups:
    numbers: Pointer
    """uint32, for each slice: its hash until it has its group's number."""
    first: Pointer
    """int32, for each group: its first slice."""
    loners: Pointer
    """One int64: how many groups are of a NaN that equals nothing, and so not in the table."""
    keys: Pointer | None
    """For each group of single 8-byte elements, which their hashes don't identify: their key. The
    entry before the first may be read too."""


def group(call: Call, slices: Slices, groups: Groups) -> Value:
    """Fill `groups`, and return how many there are."""
    # With an outer axis, neighbouring slices share cache lines.
    total, least = slices.length, select(as_value(slices.outer) > 1, 64, 1)
    step = maximum(ceil_div(_TASK_ELEMENTS, maximum(slices.elements, 1)), least)
    missing = call.scratch(i32, minimum(total, _ROUND_TASKS * step))
    homes = call.scratch(u32, minimum(total, step) + AHEAD)
    missing_counts, table = stack(i64, _ROUND_TASKS), Table.empty()
    groups.loners[0] = 0
    start, count, surveyed = variable(0), variable(0), variable(False)
    added = variable(0)  # By the latest task.
    with while_(lambda: start < total):
        # While most slices are new, a search would only be done twice.
        searching = (start > 0) & (8 * added < 7 * step)
        # Within a round, a new slice's repeats are left to one thread. While that matters, rounds
        # are short; otherwise threads should meet seldom.
        settled = select(searching, 32 * added < step, start >= _ROUND_TASKS * step)
        tasks = select(settled, _ROUND_TASKS, clamp(start // (4 * step), 2, _ROUND_TASKS))
        end = minimum(start + tasks * step, total)
        for low, high in call.parallel_ranges(end - start, step):
            job = groups, table, start + low, start + high, surveyed, searching, missing + low
            for known in _specialized(slices):
                missing_counts[low // step] = _search(known, *job)
        for task in loop(ceil_div(end - start, step)):
            coming, entries = missing_counts[task], count - groups.loners[0]
            with when(entries + coming > table.capacity):
                expected = variable(2 * entries + coming)
                # Growing costs a pass over the table, so grow at once as far as will be needed.
                with when(~surveyed & (entries >= _FEW_GROUPS)):
                    surveyed.set(True)
                    later = _survey(call, slices, groups, end, step)
                    expected.set(maximum(expected, later + coming))
                table.resize(call, minimum(expected, total))
            listed = missing + task * step
            added.set(_insert(slices, groups, table, listed, homes, coming, count) - count)
            count += added
        start.set(end)
    return count.get()


def _survey(call: Call, slices: Slices, groups: Groups, start: Value, step: Value) -> Value:
    """Hash the slices from `start` on, and estimate how many of them are distinct.

    The more distinct hashes fall into a bin, the smaller is the least of them.
    """
    length = slices.length - start
    share = maximum(ceil_div(length, _ROUND_TASKS), step)
    least = call.scratch(u32, _ROUND_TASKS * _BINS)
    for low, high in call.parallel_ranges(length, share):
        bins = least + low // share * _BINS
        for index in loop(_BINS, widen=True):
            bins[index] = u32.limits[1]
        for first in loop(start + low, start + high, step):
            end = minimum(first + step, start + high)
            fill_hashes(slices, groups.numbers, first, end)
            for index in loop(first, end, widen=True):
                digest = groups.numbers[index]
                with when(digest < bins[digest % _BINS]):
                    bins[digest % _BINS] = digest
    total = variable(_BINS)
    for index in loop(_BINS):
        smallest = variable(u32.limits[1], u32)
        for task in loop(ceil_div(length, share)):
            smallest.set(minimum(smallest, least[task * _BINS + index]))
        total += smallest.to(i64)
    return minimum((_BINS * _BINS << 32) // total, length)


def _specialized(slices: Slices) -> Iterator[Slices]:
    """A short row costs mostly its loops, which vanish where its width is a constant."""
    if slices.elementwise:
        yield slices
        return
    for width in cases(select(as_value(slices.outer) == 1, slices.inner, 0), (2, 3, 4)):
        yield replace(slices, outer=1, inner=width)
    with otherwise():
        yield slices


@subroutine
def _search(
    slices: Slices,
    groups: Groups,
    table: Table,
    start: Value,
    end: Value,
    hashed: Value,
    searching: Value,
    missing: Pointer,
) -> Value:
    """Number the slices that are in the table. List the others in `missing`, and count them."""
    with when(~hashed):
        fill_hashes(slices, groups.numbers, start, end)
    with when(~searching):
        for index in loop(start, end, widen=True):
            missing[index - start] = index.to(i32)
        return_(end - start)
    count, whole = variable(0), end - (end - start) % LANES
    digests, guesses = stack(u32, BATCH), stack(i32, BATCH)
    for first in loop(start, whole, BATCH):
        length, numbers = minimum(whole - first, BATCH), groups.numbers + first
        memcpy(digests, numbers, length * u32.size)
        table.guess(digests, length, guesses)
        for offset in loop(0, length, LANES):
            found = _confirm(slices, groups, first + offset, guesses + offset)
            new, old = ((x + offset).view(u32).load(LANES) for x in (guesses, digests))
            (numbers + offset).store(select(found, new, old))
            absent = (~found).view(u8)
            (missing + count).store((first + offset).to(i32) + _set_bits(absent))
            count += lanewise("ctpop", absent.to(i64))
    for index in loop(whole, end):
        missing[count] = index.to(i32)
        count += 1
    return count


def _confirm(slices: Slices, groups: Groups, index: Value, guesses: Pointer) -> Value:
    """Whether each of the slices from `index` on is in the group that was guessed for it."""
    if not slices.elementwise:
        bits = variable(0, u8)
        for lane in loop(LANES):
            with when(guesses[lane] >= 0):
                equal = _belongs(slices, groups, index + lane, guesses[lane].to(i64))
                bits |= equal.to(u8) << lane.to(u8)
        return bits.view(boolean * LANES)
    found = guesses.load(LANES) >= 0
    if not groups.keys:
        return found
    known = concatenate([groups.keys[guesses[lane]] for lane in range(LANES)])
    return found & (known == slices.key(index, LANES))


def _set_bits(byte: Value) -> Value:
    """Their positions, in the first of eight lanes."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    positions = np.argsort(1 - bits, axis=1, kind="stable").astype(np.uint8)
    return memory.table(positions).view(u8 * 8)[byte].to(i32)


@subroutine
def _insert(
    slices: Slices,
    groups: Groups,
    table: Table,
    missing: Pointer,
    homes: Pointer,
    length: Value,
    known: Value,
) -> Value:
    """Number the `missing` slices, after the `known` groups. Returns how many groups there are."""
    count = variable(known)
    for entry in loop(length):
        homes[entry] = table.home(groups.numbers[missing[entry]]).to(u32)
    (homes + length).store(constant(0, u32 * AHEAD))
    for entry in loop(length):
        table[homes[entry + AHEAD].to(i64)].prefetch()
        index, bucket = missing[entry].to(i64), table[homes[entry].to(i64)]
        digest = groups.numbers[index]
        alone = slices.equals_nothing(slices.key(index)) if slices.elementwise else as_value(False)
        with when(alone):
            groups.loners[0] += 1
        with otherwise(bucket.is_open_to(digest)):
            bucket.append(digest, count)
        with otherwise():
            number = _find(slices, groups, table, index)
            with when(number >= 0):
                groups.numbers[index] = number.to(u32)
                continue_()
            table.add(digest, count)
        groups.first[count], groups.numbers[index] = index.to(i32), count.to(u32)
        if groups.keys:
            groups.keys[count] = slices.key(index)
        count += 1
    return count


def _find(slices: Slices, groups: Groups, table: Table, index: Value) -> Value:
    """The slice's group, or -1."""
    digest = groups.numbers[index]
    found = variable(-1)
    for number in table.candidates(digest, until=lambda: found >= 0):
        with when(_belongs(slices, groups, index, number)):
            found.set(number)
    return found.get()


def _belongs(slices: Slices, groups: Groups, index: Value, number: Value) -> Value:
    """Whether a slice is in a group that has its hash."""
    if not slices.elementwise:
        return equal_slices(slices, index, groups.first[number].to(i64))
    return groups.keys[number] == slices.key(index) if groups.keys else as_value(True)
