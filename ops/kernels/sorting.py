"""A stable radix sort of distinct slices, most significant digit first.

Each range is split on the highest bits in which its keys differ. A range of equal keys goes on
with the slices' next elements, so slices cost only as many elements as tell them apart. One thread
splits until the ranges are short; all then finish them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.host import ceil_div, parallel, scratch
from onnx_ferry.ops.kernels.keys import KeyFunction, Slices
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    advance,
    bit_length,
    closure,
    compiled,
    divide,
    inlined,
    memcpy,
    pointer,
    shift_right,
    stack,
)

_DIGIT_BITS = 11
_BUCKETS = 1 << _DIGIT_BITS
_SHORT = 24
"""Ranges up to this long are sorted by insertion."""
_TASK_ITEMS = 1 << 13
_SHARES = 8
"""No thread is handed a range of more than one such share of the items."""


class _Items(NamedTuple):
    keys: Pointer
    numbers: Pointer


class _Job(NamedTuple):
    slices: Slices
    first: Pointer
    items: _Items
    spare: _Items
    pending: Pointer
    """Room for stacks of ranges. That of the range from `start` on is at entry `start // 2`."""


def sorter(key_at: KeyFunction) -> Callable[[Record, Slices, Pointer, int], Pointer]:
    """A function from each group's first slice to the groups' numbers in ascending order."""

    @compiled
    def load_keys(
        slices: Slices, first: Pointer, items: _Items, start: int, end: int, element: int
    ) -> None:
        outer, inner = divide(element, slices.inner)
        base = outer * slices.length * slices.inner + inner
        for index in range(start, end):
            items.keys[index] = key_at(slices, base + first[items.numbers[index]] * slices.inner)

    @compiled
    def refine(job: _Job, pending: Pointer, depth: int, start: int, end: int, element: int) -> int:
        """Take one step on a range, and push what is left of it."""
        items, varying = job.items, 0
        more = element + 1 < job.slices.outer * job.slices.inner
        for index in range(start, end):
            varying |= items.keys[index] ^ items.keys[start]
        if varying:
            return _split(items, job.spare, start, end, varying, pending, depth, element, more)
        if not more:
            return depth
        load_keys(job.slices, job.first, items, start, end, element + 1)
        return _push(pending, depth, start, end, element + 1)

    @compiled
    def finish(task: int, job: _Job, ranges: Pointer, count: int, step: int) -> None:
        for entry in range(task * step, min((task + 1) * step, count)):
            start, end, element = _range_at(ranges, 3 * entry)
            pending = advance(job.pending, 3 * (start // 2))
            depth = _push(pending, 0, start, end, element)
            while depth:
                start, end, element = _range_at(pending, depth - 3)
                depth = refine(job, pending, depth - 3, start, end, element)

    @compiled
    def sort(call: Record, slices: Slices, first: Pointer, count: int) -> Pointer:
        items, short = _allocate(call, count), _allocate_ranges(call, count)
        job = _Job(slices, first, items, _allocate(call, count), _allocate_ranges(call, count))
        if call.failed:
            return items.numbers
        for number in range(count):
            items.numbers[number] = number
        depth = filled = 0
        if count > 1:
            load_keys(slices, first, items, 0, count, 0)
            depth = _push(job.pending, depth, 0, count, 0)
        while depth:
            depth -= 3
            start, end, element = _range_at(job.pending, depth)
            if end - start > max(count // _SHARES, _TASK_ITEMS):
                depth = refine(job, job.pending, depth, start, end, element)
            else:
                filled = _push(short, filled, start, end, element)
        ranges = filled // 3
        step = max(ceil_div(ranges * _TASK_ITEMS, max(count, 1)), 1)
        parallel(call, ceil_div(ranges, step), closure(finish, (job, short, ranges, step)))
        return items.numbers

    return sort


@compiled
def _allocate(call: Record, count: int) -> _Items:
    return _Items(
        pointer(scratch(call, 8 * count), np.int64), pointer(scratch(call, 4 * count), np.int32)
    )


@compiled
def _allocate_ranges(call: Record, count: int) -> Pointer:
    """(start, end, element) for each of the disjoint ranges, which hold two items or more."""
    return pointer(scratch(call, 12 * count + 24), np.int64)


@inlined
def _range_at(ranges: Pointer, position: int) -> tuple[int, int, int]:
    return ranges[position], ranges[position + 1], ranges[position + 2]


@inlined
def _push(pending: Pointer, depth: int, start: int, end: int, element: int) -> int:
    pending[depth], pending[depth + 1], pending[depth + 2] = start, end, element
    return depth + 3


@compiled
def _split(
    items: _Items,
    spare: _Items,
    start: int,
    end: int,
    varying: int,
    pending: Pointer,
    depth: int,
    element: int,
    break_ties: bool,
) -> int:
    """Order a range by one digit, finish its short buckets, and push whatever is left to do."""
    width = min(bit_length(end - start), bit_length(varying), _DIGIT_BITS)
    shift, mask = bit_length(varying) - width, (1 << width) - 1
    ends = stack(_BUCKETS)
    for digit in range(mask + 1):
        ends[digit] = 0
    for index in range(start, end):
        ends[shift_right(items.keys[index], shift) & mask] += 1
    position = start
    for digit in range(mask + 1):
        ends[digit], position = position, position + ends[digit]
    for index in range(start, end):
        digit = shift_right(items.keys[index], shift) & mask
        spare.keys[ends[digit]], spare.numbers[ends[digit]] = (
            items.keys[index],
            items.numbers[index],
        )
        ends[digit] += 1

    # Short buckets come back by insertion, which never moves an item out of its bucket.
    done = low = start
    for digit in range(mask + 1):
        high = ends[digit]
        if high - low > _SHORT:
            _insert(items, spare, done, low)
            if break_ties:
                depth = _push_ties(items, done, low, pending, depth, element)
            memcpy(address(items.keys) + 8 * low, address(spare.keys) + 8 * low, 8 * (high - low))
            memcpy(
                address(items.numbers) + 4 * low, address(spare.numbers) + 4 * low, 4 * (high - low)
            )
            depth, done = _push(pending, depth, low, high, element), high
        low = high
    _insert(items, spare, done, end)
    return _push_ties(items, done, end, pending, depth, element) if break_ties else depth


@compiled
def _insert(target: _Items, source: _Items, start: int, end: int) -> None:
    for index in range(start, end):
        key, position = source.keys[index], index
        while position > start and np.uint64(target.keys[position - 1]) > np.uint64(key):
            target.keys[position] = target.keys[position - 1]
            target.numbers[position] = target.numbers[position - 1]
            position -= 1
        target.keys[position], target.numbers[position] = key, source.numbers[index]


@compiled
def _push_ties(
    items: _Items, start: int, end: int, pending: Pointer, depth: int, element: int
) -> int:
    for index in range(start + 1, end + 1):
        if index == end or items.keys[index] != items.keys[start]:
            if index - start > 1:
                depth = _push(pending, depth, start, index, element)
            start = index
    return depth
