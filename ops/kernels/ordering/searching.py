"""SearchSorted. Variant: the element type, and whether a value goes right of its equals.

A block of values takes each step of the search together, with no branch, so that their reads
overlap. A block in ascending order looks only between the places of its ends.
"""

import math

from onnx_ferry.ops.compiler.control import loop, when, while_
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, stack
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels.host import Call, entry_point

_BLOCK = 128
_TASK_VALUES = 1 << 13


@entry_point
def main(call: Call, element: Type, right: bool) -> None:
    sequence, values = call.input(0), call.input(1)
    last = sequence.rank - 1
    call.require(
        (last == 0) | ((last > 0) & (values.rank == sequence.rank)),
        "a sequence of rank {} doesn't fit values of rank {}",
        *(sequence.rank, values.rank),
    )
    for axis in loop(last):
        message = "the batch sizes {} and {} differ on axis {}"
        call.require_equal(sequence.shape[axis], values.shape[axis], message, axis)
    places = call.output(0, values.shape, values.rank).view(i64)
    length, width = sequence.shape[last], values.size(last)
    for start, end in call.parallel_ranges(values.size(), _TASK_VALUES):
        for batch in loop(start // width, ceil_div(end, width)):
            row = sequence.data.view(element) + batch * length
            stop = minimum(end, (batch + 1) * width)
            for first in loop(maximum(start, batch * width), stop, _BLOCK):
                sought, count = values.data.view(element) + first, minimum(stop - first, _BLOCK)
                _search_block(row, length, sought, places + first, count, right)


def _search_block(
    row: Pointer, length: Value, sought: Pointer, places: Pointer, count: Value, right: bool
) -> None:
    ends, bounds = stack(row.element, 2), stack(i64, 2)
    bounds[0], bounds[1] = 0, length
    descents = variable(0)
    for index in loop(count - 1, widen=True):
        descents += (~(sought[index] <= sought[index + 1])).to(i64)
    with when((descents == 0) & (count > 8)):
        ends[0], ends[1] = sought[0], sought[count - 1]
        _search(row, as_value(0), length, ends, bounds, 2, right)
    _search(row, bounds[0], bounds[1], sought, places, count, right)
    if row.element.kind != "f":
        return
    nans = variable(0)
    for index in loop(count, widen=True):
        nans += (sought[index] != sought[index]).to(i64)
    with when(nans > 0):
        ends[0], bounds[0] = math.inf, length
        if not right:
            _search(row, as_value(0), length, ends, bounds, 1, True)
        for index in loop(count):
            places[index] = select(sought[index] != sought[index], bounds[0], places[index])


@subroutine
def _search(
    row: Pointer,
    low: Value,
    high: Value,
    sought: Pointer,
    places: Pointer,
    count: Index,
    right: bool,
) -> None:
    """The places, from `low` to `high`, of values other than NaN."""
    for index in loop(count, widen=True):
        places[index] = low
    left = variable(high - low)
    with while_(lambda: left > 0):
        half = (left + 1) >> 1
        probes = row + (half - 1)

        def step(index: Value) -> None:
            place, value = places[index], sought[index]
            is_passed = probes[place] <= value if right else probes[place] < value
            places[index] = place + (-is_passed.to(i64) & half)

        for index in loop(0, count & -4, 4):
            for offset in range(4):
                step(index + offset)
        for index in loop(count & -4, count):
            step(index)
        left -= half
