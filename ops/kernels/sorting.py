"""A stable radix sort of distinct slices, most significant digit first.

Each range is split on the highest bits in which its keys differ. A range of equal keys goes on
with the slices' next elements, so slices cost only as many elements as tell them apart. One thread
splits until the ranges are short; all then finish them.
"""

from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import break_, loop, otherwise, when, while_
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import bit_length, ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, memcpy, stack
from onnx_ferry.ops.compiler.types import i32, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, variable
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.keys import Slices

_DIGIT_BITS = 11
_SHORT = 24
"""Ranges up to this long are sorted by insertion."""
_TASK_ITEMS = 1 << 13
_SHARES = 8
"""No thread is handed a range of more than one such share of the items."""


@dataclass(frozen=True)
class Items:
    keys: Pointer
    numbers: Pointer

    def put(self, position: Value, source: "Items", index: Value) -> None:
        self.keys[position], self.numbers[position] = source.keys[index], source.numbers[index]


@dataclass(frozen=True)
class _Job:
    slices: Slices | None
    """None if the keys are all there is to compare."""
    first: Pointer
    items: Items
    spare: Items


class _Stack:
    """Disjoint ranges of two items or more, each with the element that its keys are from."""

    def __init__(self, memory: Pointer, depth: Index = 0) -> None:
        self.memory, self.depth = memory, variable(depth)

    def __getitem__(self, entry: Value) -> tuple[Value, Value, Value]:
        return self.memory[3 * entry], self.memory[3 * entry + 1], self.memory[3 * entry + 2]

    def push(self, start: Index, end: Index, element: Index) -> None:
        for offset, number in enumerate((start, end, element)):
            self.memory[3 * self.depth + offset] = number
        self.depth += 1

    def pop(self) -> tuple[Value, Value, Value]:
        self.depth -= 1
        return self[self.depth]

    def refine(self, job: _Job, start: Value, end: Value, element: Value) -> None:
        self.depth.set(_refine(job, self.memory, self.depth, start, end, element))


def sort(call: Call, slices: Slices, first: Pointer, count: Value) -> Pointer:
    """From each group's `first` slice to the groups' numbers in ascending order."""
    items, spare = (
        Items(call.scratch(slices.key_type, count), call.scratch(i32, count)) for _ in range(2)
    )
    job = _Job(slices, first, items, spare)
    pending, short = (_Stack(call.scratch(i64, pending_words(count))) for _ in range(2))
    for number in loop(count, widen=True):
        items.numbers[number] = number.to(i32)
    with when(count > 1):
        _load_keys(job, as_value(0), count, as_value(0))
        pending.push(0, count, 0)
    with while_(lambda: pending.depth > 0):
        start, end, element = pending.pop()
        with when(end - start > maximum(count // _SHARES, _TASK_ITEMS)):
            pending.refine(job, start, end, element)
        with otherwise():
            short.push(start, end, element)
    step = maximum(ceil_div(short.depth * _TASK_ITEMS, maximum(count, 1)), 1)
    for low, high in call.parallel_ranges(short.depth, step):
        for entry in loop(low, high):
            start, end, element = short[entry]
            # No other range's stack reaches here.
            _finish(job, pending.memory + 3 * (start // 2), start, end, element)
    return items.numbers


def sort_items(items: Items, spare: Items, memory: Pointer, count: Value) -> None:
    """Sort two or more by their keys alone, on this thread. `memory` is `pending_words` long."""
    _finish(_Job(None, memory, items, spare), memory, 0, count, 0)


def pending_words(count: Value) -> Value:
    return 3 * (count // 2 + 1)


def _finish(job: _Job, memory: Pointer, start: Index, end: Index, element: Index) -> None:
    pending = _Stack(memory)
    pending.push(start, end, element)
    with while_(lambda: pending.depth > 0):
        pending.refine(job, *pending.pop())


@subroutine
def _load_keys(job: _Job, start: Value, end: Value, element: Value) -> None:
    if (slices := job.slices) is None:
        return
    outer, inner = divmod(element, as_value(slices.inner))
    for index in loop(start, end):
        first = job.first[job.items.numbers[index]].to(i64)
        job.items.keys[index] = slices.key(slices.start(outer, first) + inner)


@subroutine
def _refine(
    job: _Job, memory: Pointer, depth: Value, start: Value, end: Value, element: Value
) -> Value:
    """Take one step on a range, and push what is left of it. Returns the stack's depth."""
    keys, pending = job.items.keys, _Stack(memory, depth)
    varying = variable(0, keys.element)
    more = element + 1 < (job.slices.elements if job.slices else 1)
    for index in loop(start, end, widen=True):
        varying |= keys[index] ^ keys[start]
    with when(varying != 0):
        _split(job, pending, start, end, element, bit_length(varying).to(i64), more)
    with otherwise(more):
        _load_keys(job, start, end, element + 1)
        pending.push(start, end, element + 1)
    return pending.depth


def _split(
    job: _Job, pending: _Stack, start: Value, end: Value, element: Value, bits: Value, more: Value
) -> None:
    """Order a range by one digit, finish its short buckets, and push whatever is left to do."""
    items, spare, ends = job.items, job.spare, stack(i32, 1 << _DIGIT_BITS)
    width = minimum(bit_length(end - start), bits, _DIGIT_BITS)

    def digit_at(index: Value) -> Value:
        leading = items.keys[index] >> (bits - width).to(items.keys.element)
        return leading.to(i64) & (1 << width) - 1

    def settle(low: Value, high: Value) -> None:
        """Bring short buckets back by insertion, which never moves an item out of its bucket."""
        _insert(items, spare, low, high)
        with when(more):
            _push_ties(items, pending, low, high, element)

    clear(ends, 1 << width)
    for index in loop(start, end):
        ends[digit_at(index)] += 1
    position = variable(start.to(i32))
    for digit in loop(1 << width):
        size = ends[digit]
        ends[digit] = position
        position += size
    for index in loop(start, end):
        digit = digit_at(index)
        spare.put(ends[digit], items, index)
        ends[digit] += 1

    done, low = variable(start), variable(start)
    for digit in loop(1 << width):
        high = ends[digit].to(i64)
        with when(high - low > _SHORT):
            settle(done, low)
            for target, source in ((items.keys, spare.keys), (items.numbers, spare.numbers)):
                memcpy(target + low, source + low, (high - low) * target.element.size)
            pending.push(low, high, element)
            done.set(high)
        low.set(high)
    settle(done, end)


def _insert(target: Items, source: Items, start: Value, end: Value) -> None:
    for index in loop(start, end):
        key, position = source.keys[index], variable(index)
        with while_(lambda: position > start):
            with when(target.keys[position - 1] <= key):
                break_()
            target.put(position, target, position - 1)
            position -= 1
        target.put(position, source, index)


def _push_ties(items: Items, pending: _Stack, start: Value, end: Value, element: Value) -> None:
    first = variable(start)
    for index in loop(start + 1, end + 1):
        with when((index == end) | (items.keys[minimum(index, end - 1)] != items.keys[first])):
            with when(index - first > 1):
                pending.push(first, index, element)
            first.set(index)
