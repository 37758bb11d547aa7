"""Walks tensors that broadcast, for a callee that computes blocks of their rows (see `rows`).

Variant: none. Parameters: a `REGION`. Neighbouring axes along which the same tensors vary are
walked as one *group*, and the innermost is a *row*. If shapes belie what the callee takes to vary
along a row, a row is one element: slow, but right.

The callee adds floats one after another, which loses digits as a sum grows. So a long sum is made
in short parts, and each is *carried* into a total with its rounding error kept (Kahan's method).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import cases, continue_, loop, return_, when, while_
from onnx_ferry.ops.compiler.functions import call_void, subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, clear, memcpy, stack
from onnx_ferry.ops.compiler.types import Type, i64, signed, u8
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.copying import copy
from onnx_ferry.ops.kernels.fused_layouts import BLOCK, LAST_AXIS, REGION, RESULT, SCALARS, TABLE
from onnx_ferry.ops.kernels.host import Call, entry_point

_MOST_TENSORS = 64
_PART_ROWS = 256
"""How many rows a part of a sum takes,"""
_PART_WIDTH = 1 << 14
"""and how much of each. The callee's lanes share that."""


@dataclass(frozen=True)
class _Axes:
    sizes: Pointer
    varying: Pointer
    """A bit for each tensor that varies along the axis."""
    count: Value

    def product(self, tensors: Value | int) -> Value:
        size = variable(1)
        for axis in loop(self.count):
            size *= select(self.varying[axis] & tensors != 0, self.sizes[axis], 1)
        return size.get()


@dataclass(frozen=True)
class _Tensors:
    """The inputs, and then the outputs."""

    data: Pointer
    element_sizes: Pointer
    count: Value
    totals: Pointer
    """For each long sum, the address of what has been carried; otherwise zero."""

    def floats(self, bit: Value) -> Iterator[tuple[Pointer, Pointer]]:
        """A result and its totals, staged for each type."""
        for size in cases(self.element_sizes[bit], (4, 8)):
            element = Type("f", 8 * size)
            yield Pointer.at(self.data[bit], element), Pointer.at(self.totals[bit], element)


@entry_point
def main(call: Call) -> None:
    region = Record(call.parameters, REGION)
    input_sizes = region.end
    results = Record(input_sizes + call.input_count, RESULT)
    count = call.input_count + call.output_count
    data, element_sizes, totals = (stack(i64, _MOST_TENSORS) for _ in range(3))
    tensors = _Tensors(data, element_sizes, count, totals)
    memcpy(element_sizes, input_sizes, call.input_count * i64.size)
    axes = _broadcast(call, _rank(call, region, tensors, as_value(-1)), tensors)
    total = axes.product(-1)
    for index in loop(call.output_count):
        _add_output(call, index, results + index, region, axes, tensors, total)
    with when(total == 0):
        return_()

    with when(region["along_rows"] & LAST_AXIS != 0):
        last = axes.count - 1
        axes.varying[last] |= LAST_AXIS
        is_as_stated = (axes.varying[last] == region["along_rows"]) | (axes.sizes[last] == 1)
        call.require(is_as_stated, "tensors stated to have rows of one length don't")
    groups, rows, inseparable, summed = _group(axes, region)
    tail = variable(0)
    with when(region["joined_rows"] != 0):
        _join_rows(call, minimum(region["joined_rows"], rows), groups, tensors, rows, tail)
    length, scalars = groups.sizes[0], (results + call.output_count).start
    callee = call.callee()
    width, height, across, down = variable(length), variable(rows), variable(1), variable(1)
    with when(total > region["task_size"]):
        width.set(minimum(length, region["task_width"]))
        height.set(ceil_div(region["task_size"], width * inseparable) * inseparable)
        across.set(ceil_div(length, width))
        down.set(ceil_div(rows, height))
    is_long, kept = variable(False), variable(1)
    for index in loop(call.output_count):
        bit = call.input_count + index
        has_long_rows = (groups.varying[0] >> bit & 1 == 0) & (length > _PART_WIDTH)
        totals[bit] = 0
        adds_floats = (results + index)["adds_floats"] != 0
        with when(adds_floats & (has_long_rows | (summed > _PART_ROWS))):
            size = axes.product(1 << bit) * element_sizes[bit]
            clear(memory := call.scratch(u8, size), size)
            totals[bit] = memory.word
            is_long.set(True)
            kept.set(inseparable // summed)
    run_rows = select(is_long, inseparable, height)
    part_rows = select(is_long, kept * _PART_ROWS, height)
    part_width, first_result = select(is_long, _PART_WIDTH, width), call.input_count

    for task in call.parallel(across * down):
        block = Record.on_stack(BLOCK)
        top, left = variable(0), variable(0)
        with when(task != 0):
            top.set(task // across * height)
            left.set(task % across * width)
        block["scalars"], right = scalars, minimum(left + width, length)
        for run in loop(top, minimum(top + height, rows), run_rows):
            end = minimum(run + run_rows, rows)
            for row in loop(run, end, part_rows):
                for column in loop(left, right, part_width):
                    block["length"] = columns = minimum(part_width, right - column)
                    bottom = minimum(row + part_rows, end)
                    _run_blocks(callee, block, groups, tensors, row, bottom, column)
                    with when(is_long):
                        part = run // inseparable * kept, kept.get(), column, columns
                        _carry(tensors, first_result, groups, *part)
    with when(tail != 0):
        block = Record.on_stack(BLOCK).update(scalars=scalars, length=tail)
        _run_blocks(callee, block, groups, tensors, rows, rows + 1, as_value(0))

    for index in loop(call.output_count):
        bit, is_mean = first_result + index, (results + index)["is_mean"] != 0
        with when(is_mean | (totals[bit] != 0)):
            size = axes.product(1 << bit)
            _finish(tensors, bit, size, select(is_mean, total // size, 1))


def _rank(call: Call, region: Record, tensors: _Tensors, sources: Value) -> Value:
    """Of what these inputs give."""
    rank = variable(maximum(region["rank"], 0))
    for bit in loop(select(region["rank"] == SCALARS, call.input_count, 0)):
        with when((sources >> bit & 1 != 0) & (tensors.element_sizes[bit] != TABLE)):
            rank.set(maximum(rank, call.input(bit).rank))
    return rank.get()


def _broadcast(call: Call, rank: Value, tensors: _Tensors) -> _Axes:
    axes = _Axes(stack(i64, MAX_RANK), stack(i64, MAX_RANK), rank)
    for axis in loop(rank):
        axes.sizes[axis], axes.varying[axis] = 1, 0
    for bit in loop(call.input_count):
        x = call.input(bit)
        tensors.data[bit] = x.data.word
        with when(tensors.element_sizes[bit] == TABLE):
            continue_()
        call.require(x.rank <= rank, "a tensor stated to have {} axes has {}", rank, x.rank)
        for axis in loop(rank - x.rank, rank):
            size, known = x.shape[axis - (rank - x.rank)], axes.sizes[axis]
            with when(size != 1):
                agree = (known == 1) | (known == size)
                call.require(agree, "cannot broadcast {} with {} on axis {}", known, size, axis)
                axes.sizes[axis] = size
                axes.varying[axis] |= 1 << bit
    return axes


def _add_output(
    call: Call,
    index: Value,
    result: Record,
    region: Record,
    axes: _Axes,
    tensors: _Tensors,
    total: Value,
) -> None:
    bit, reduces = call.input_count + index, result["reduces"] != 0
    sources, reduced = result["sources"], select(reduces, region["reduced"], 0)
    dropped = result["dropped"] | (1 << axes.count - _rank(call, region, tensors, sources)) - 1
    with when(reduces | (total == 0)):
        message = "tensors stated to have one shape have {} and {} elements"
        call.require_equal(axes.product(sources), total, message)
    shape, rank, size = stack(i64, MAX_RANK), variable(0), variable(1)
    for axis in loop(axes.count):
        varies = (axes.varying[axis] & sources != 0) & (reduced >> axis & 1 == 0)
        axes.varying[axis] |= varies.to(i64) << bit
        shape[rank] = length = select(varies, axes.sizes[axis], 1)
        size *= length
        rank += ~dropped >> axis & 1
    data = call.output(index, shape, rank)
    tensors.data[bit], tensors.element_sizes[bit] = data.word, result["element_size"]
    with when(reduces):
        for type in map(signed, cases(result["element_size"], (4, 1, 2, 8))):
            initial = result["initial"].to(type)
            for position in loop(size, widen=type.size == 4):
                data.view(type)[position] = initial


def _group(axes: _Axes, region: Record) -> tuple[_Axes, Value, Value, Value]:
    """Two or more groups, innermost first; the rows; how many make a *run*, which shares no
    result with another; and how many go into each result."""
    sizes, varying = stack(i64, MAX_RANK + 2), stack(i64, MAX_RANK + 2)
    sizes[0], sizes[1], varying[0], varying[1] = 1, 1, region["along_rows"], 0
    last, rows, inseparable, summed = variable(0), variable(1), variable(1), variable(1)
    for index in loop(axes.count):
        axis = axes.count - 1 - index
        size = axes.sizes[axis]
        with when(size != 1):
            with when(axes.varying[axis] != varying[last]):
                last += 1
                sizes[last], varying[last] = 1, axes.varying[axis]
            sizes[last] *= size
            rows *= select(last > 0, size, 1)
            with when((region["reduced"] >> axis & 1 != 0) & (last > 0)):
                inseparable.set(rows)
                summed *= size
    groups = _Axes(sizes, varying, maximum(last + 1, 2))
    return groups, rows, inseparable.get(), summed.get()


def _join_rows(
    call: Call, count: Value, groups: _Axes, tensors: _Tensors, rows: Value, tail: Value
) -> None:
    """Make one row of `count` short ones, by repeating the inputs that have only one row.

    Sets `rows`, and the `tail`: the length of a last row that is shorter.
    """
    length, along, down = groups.sizes[0], groups.varying[0], groups.varying[1]
    repeated = along & ~down
    with when((groups.count == 2) & (down & ~along == 0) & (repeated >> call.input_count == 0)):
        for bit in loop(call.input_count):
            with when(repeated >> bit & 1 != 0):
                size = length * tensors.element_sizes[bit]
                memory = call.scratch(u8, count * size)
                for index in loop(count):
                    copy(memory + index * size, Pointer.at(tensors.data[bit]), size)
                tensors.data[bit] = memory.word
        tail.set(rows % count * length)
        rows //= count
        groups.sizes[0] = count * length


def _run_blocks(
    callee: Pointer,
    block: Record,
    groups: _Axes,
    tensors: _Tensors,
    top: Value,
    end: Value,
    left: Value,
) -> None:
    """A block's rows are evenly spaced, so it ends with the second group."""
    starts, steps, strides = (stack(i64, _MOST_TENSORS) for _ in range(3))
    block["starts"], block["steps"], row = starts, steps, variable(top)
    with while_(lambda: row < end):
        for bit in loop(tensors.count):
            size, varies = tensors.element_sizes[bit], groups.varying[0] >> bit & 1
            starts[bit] = tensors.data[bit] + varies * left * size
            strides[bit] = size * select(varies != 0, groups.sizes[0], 1)
            steps[bit] = strides[bit] * (groups.varying[1] >> bit & 1)
        rest, group, count = variable(row), variable(1), variable(groups.sizes[1])
        with while_(lambda: rest != 0):
            quotient, index = divmod(rest, groups.sizes[group])
            for bit in loop(tensors.count):
                with when(groups.varying[group] >> bit & 1 != 0):
                    starts[bit] += index * strides[bit]
                    strides[bit] *= groups.sizes[group]
            count -= select(group == 1, index, 0)
            rest.set(quotient)
            group += 1
        block["rows"] = minimum(count, end - row)
        call_void(callee, block.start)
        row += block["rows"]


@subroutine
def _carry(
    tensors: _Tensors,
    first: Value,
    groups: _Axes,
    top: Value,
    rows: Value,
    left: Value,
    width: Value,
) -> None:
    """Move a rectangle of each long sum into its totals. What those can't hold stays behind."""
    for bit in loop(first, tensors.count):
        with when(tensors.totals[bit] == 0):
            continue_()
        varies = groups.varying[0] >> bit & 1 != 0
        for sums, totals in tensors.floats(bit):
            for row in loop(top, top + rows):
                start = select(varies, row * groups.sizes[0] + left, row)
                for place in loop(start, start + select(varies, width, 1), widen=True):
                    old, part = totals[place], sums[place]
                    totals[place] = new = old + part
                    sums[place] = select(abs(new) < math.inf, part - (new - old), 0.0)


def _finish(tensors: _Tensors, bit: Value, size: Value, divisor: Value) -> None:
    for sums, totals in tensors.floats(bit):
        with when(totals.word != 0):
            for place in loop(size):
                sums[place] += totals[place]
        with when(divisor != 1):
            for place in loop(size, widen=True):
                sums[place] /= divisor.to(sums.element)
