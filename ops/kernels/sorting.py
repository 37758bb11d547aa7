"""A stable radix sort of distinct slices, most significant digit first.

Each range is split on the highest bits in which its keys differ. A range of equal keys goes on
with the slices' next elements, so slices cost only as many elements as tell them apart.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.host import scratch
from onnx_ferry.ops.kernels.keys import KeyFunction, Slices
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    bit_length,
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


class _Items(NamedTuple):
    keys: Pointer
    numbers: Pointer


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
    def sort(call: Record, slices: Slices, first: Pointer, count: int) -> Pointer:
        items, spare = _allocate(call, count), _allocate(call, count)
        # Pending ranges are disjoint and hold two or more items: (start, end, element) for each.
        pending = pointer(scratch(call, 12 * count + 24), np.int64)
        if call.failed:
            return items.numbers
        for number in range(count):
            items.numbers[number] = number
        elements, depth = slices.outer * slices.inner, 0
        if count > 1:
            load_keys(slices, first, items, 0, count, 0)
            depth = _push(pending, depth, 0, count, 0)
        while depth:
            depth -= 3
            start, end, element = pending[depth], pending[depth + 1], pending[depth + 2]
            varying = 0
            for index in range(start, end):
                varying |= items.keys[index] ^ items.keys[start]
            if varying:
                depth = _split(
                    items,
                    spare,
                    start,
                    end,
                    varying,
                    pending,
                    depth,
                    element,
                    element + 1 < elements,
                )
            elif element + 1 < elements:
                load_keys(slices, first, items, start, end, element + 1)
                depth = _push(pending, depth, start, end, element + 1)
        return items.numbers

    return sort


@compiled
def _allocate(call: Record, count: int) -> _Items:
    return _Items(
        pointer(scratch(call, 8 * count), np.int64), pointer(scratch(call, 4 * count), np.int32)
    )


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
