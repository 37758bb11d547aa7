"""Numbering equal slices in order of first occurrence, with a hash table.

The slices are taken in rounds of growing length. In each, all threads hash them and look them up
in the table, which stands still meanwhile; one thread then inserts those not found, in order.

A slot holds 32 bits of a slice's hash above its group's number plus one. The hash's top bits
choose the slot, so the table grows in one sequential pass that never looks at a slice. The hash
is seeded anew in each process, so that no input is reliably slow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx_ferry.ops.compiler.control import break_, cases, loop, otherwise, when, while_
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import bit_length, ceil_div, clamp, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, prefetch, stack
from onnx_ferry.ops.compiler.types import address, i32, i64, u32, u64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.kernels.hashing import equal_slices, fill_hashes
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.keys import Slices

_TASK_ELEMENTS = 1 << 13
_ROUND_TASKS = 32
_CACHED_BITS = 15
"""A table of up to this many slots stays in the cache, and can afford to be nearly empty."""
_AHEAD = 16
_BINS = 256
"""A survey's error is about one part in the root of this."""


@dataclass(frozen=True)
class Groups:
    numbers: Pointer
    """uint32, for each slice: its hash until it has its group's number."""
    first: Pointer
    """int32, for each group: its first slice."""
    keys: Pointer | None
    """For each group of single 8-byte elements, which their hashes don't identify: their key."""


@dataclass(frozen=True)
class _Table:
    slots: Pointer
    bits: Value

    def home(self, digest: Value) -> Value:
        return digest.to(i64) >> (32 - self.bits)

    def after(self, position: Value) -> Value:
        return (position + 1) & ((1 << self.bits) - 1)


def group(call: Call, slices: Slices, groups: Groups) -> Value:
    """Fill `groups`, and return how many there are."""
    total, least = slices.length, select(as_value(slices.outer) > 1, 64, 1)
    # With an outer axis, neighbouring slices share cache lines.
    step = maximum(ceil_div(_TASK_ELEMENTS, maximum(slices.elements, 1)), least)
    missing = call.scratch(i32, minimum(total, _ROUND_TASKS * step))
    missing_counts = stack(i64, _ROUND_TASKS)
    table = _Table(Pointer(variable(0, address), u64), variable(0))
    start, count, surveyed = variable(0), variable(0), variable(False)
    searching = variable(False)  # While most slices are new, a search would only be done twice.
    with while_(lambda: start < total):
        end = minimum(start + clamp(start, step, _ROUND_TASKS * step), total)
        for low, high in call.parallel_ranges(end - start, step):
            job = groups, table, start + low, start + high, surveyed, searching, missing + low
            for known in _specialized(slices):
                missing_counts[low // step] = _search(known, *job)
        for task in loop(ceil_div(end - start, step)):
            coming = missing_counts[task]
            bits = variable(maximum(table.bits, minimum(bit_length(16 * count), _CACHED_BITS)))
            with when(2 * (count + coming) > 1 << bits):
                expected = variable(count + coming + minimum(count, total - start - task * step))
                # Growing costs a pass over the table, so grow at once as far as will be needed.
                with when(~surveyed & (bits >= _CACHED_BITS)):
                    surveyed.set(True)
                    expected.set(
                        maximum(expected, count + _survey(call, slices, groups, end, step))
                    )
                bits.set(bit_length(2 * minimum(expected, total) - 1))
            with when(bits > table.bits):
                _grow(call, table, bits)
            new_count = _insert(slices, groups, table, missing + task * step, coming, count)
            searching.set(5 * (new_count - count) < 3 * step)
            count.set(new_count)
        start.set(end)
    return count.get()


def _survey(call: Call, slices: Slices, groups: Groups, start: Value, step: Value) -> Value:
    """Hash the slices from `start` on, and estimate how many of them are distinct.

    The more distinct hashes fall into a bin, the smaller is the least of them.
    """
    length = slices.length - start
    share = maximum(ceil_div(length, _ROUND_TASKS), step)
    least = stack(u32, _ROUND_TASKS * _BINS)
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
    table: _Table,
    start: Value,
    end: Value,
    hashed: Value,
    searching: Value,
    missing: Pointer,
) -> Value:
    """Number the slices that are in the table. List the others in `missing`, and count them."""
    with when(~hashed):
        fill_hashes(slices, groups.numbers, start, end)
    listed = variable(end - start)
    with when(searching & slices.elementwise):
        if slices.elementwise:
            listed.set(_glance(slices, groups, table, start, end, missing))
    with otherwise():
        for index in loop(start, end, widen=True):
            missing[index - start] = index.to(i32)
    count = variable(select(searching, 0, listed))
    for entry in loop(select(searching, listed, 0)):
        if not slices.elementwise:
            _prefetch_slot(table, groups, missing[minimum(entry + _AHEAD, listed - 1)])
        index = missing[entry].to(i64)
        number, _ = _probe(slices, groups, table, index)
        with when(number < 0):
            missing[count] = index.to(i32)
            count += 1
        with otherwise():
            groups.numbers[index] = number.to(u32)
    return count


def _glance(
    slices: Slices, groups: Groups, table: _Table, start: Value, end: Value, missing: Pointer
) -> Value:
    """`_search` in each element's first slot only. With no branch, many loads are under way."""
    count = variable(0)
    for index in loop(start, end, widen=True):
        digest = groups.numbers[index]
        number, found = _candidate(table.slots[table.home(digest)], digest)
        if groups.keys:
            found = found & (groups.keys[select(found, number, 0)] == slices.key(index))
        groups.numbers[index] = select(found, number.to(u32), digest)
        missing[count] = index.to(i32)
        count += (~found).to(i64)
    return count


def _candidate(slot: Value, digest: Value) -> tuple[Value, Value]:
    """A slot's group, and whether that has the hash `digest`."""
    number = slot - (digest.to(u64) << 32) - 1
    return number.to(i64), number < 2**31


def _probe(slices: Slices, groups: Groups, table: _Table, index: Value) -> tuple[Value, Value]:
    """The slice's group; or -1, and the free slot for it."""
    digest = groups.numbers[index]
    found, position = variable(-1), variable(table.home(digest))
    with while_(lambda: table.slots[position] != 0):
        number, same_hash = _candidate(table.slots[position], digest)
        with when(same_hash), when(_belongs(slices, groups, index, number)):
            found.set(number)
            break_()
        position.set(table.after(position))
    return found.get(), position.get()


def _belongs(slices: Slices, groups: Groups, index: Value, number: Value) -> Value | bool:
    """Whether a slice is in a group that has its hash."""
    if not slices.elementwise:
        return equal_slices(slices, index, groups.first[number].to(i64))
    return groups.keys[number] == slices.key(index) if groups.keys else True


@subroutine
def _insert(
    slices: Slices, groups: Groups, table: _Table, missing: Pointer, length: Value, known: Value
) -> Value:
    """Number the `missing` slices, after the `known` groups. Returns how many groups there are."""
    count = variable(known)
    for entry in loop(minimum(_AHEAD, length)):
        _prefetch_slot(table, groups, missing[entry])
    for entry in loop(length):
        _prefetch_slot(table, groups, missing[minimum(entry + _AHEAD, length - 1)])
        index = missing[entry].to(i64)
        number, position = _probe(slices, groups, table, index)
        with when(number < 0):
            groups.first[count] = index.to(i32)
            if groups.keys:
                groups.keys[count] = slices.key(index)
            with when(~slices.equals_nothing(slices.key(index)) if slices.elementwise else True):
                table.slots[position] = groups.numbers[index].to(u64) << 32 | (count + 1).to(u64)
            groups.numbers[index] = count.to(u32)
            count += 1
        with otherwise():
            groups.numbers[index] = number.to(u32)
    return count


def _prefetch_slot(table: _Table, groups: Groups, index: Value) -> None:
    prefetch(table.slots + table.home(groups.numbers[index]))


def _grow(call: Call, table: _Table, bits: Value) -> None:
    grown = _Table(call.scratch(u64, 1 << bits), bits)
    for start, end in call.parallel_ranges(1 << bits, 1 << _CACHED_BITS):
        clear(grown.slots + start, end - start)
    for old_position in loop(select(table.bits == 0, 0, 1 << table.bits)):
        slot = table.slots[old_position]
        with when(slot != 0):
            position = variable(grown.home(slot >> 32))
            with while_(lambda: grown.slots[position] != 0):
                position.set(grown.after(position))
            grown.slots[position] = slot
    table.slots.address.set(grown.slots.address)
    table.bits.set(bits)
