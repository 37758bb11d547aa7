"""Numbering integers that lie close together, as most ids do: each has a slot of its own."""

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, intrinsic, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear, stack
from onnx_ferry.ops.compiler.types import i32, i64, u32, u64
from onnx_ferry.ops.compiler.values import Value, as_value, variable
from onnx_ferry.ops.kernels.grouping import Groups
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.keys import Slices

_SLOTS_AN_ELEMENT = 2
_FREE_SLOTS = 256
_SAMPLE = 256
"""So many elements show most inputs to be sparse, at no cost."""
_TASKS = 16
_TASK_ELEMENTS = 1 << 15


def group_if_dense(call: Call, slices: Slices, groups: Groups) -> Value:
    """As `group`, of single integers; or -1 if they are too far apart."""
    total, count = slices.length, variable(-1)
    most_slots = (_SLOTS_AN_ELEMENT * total + _FREE_SLOTS).to(u64)
    bounds = stack(slices.key_type * 3, _TASKS)
    _measure(slices, as_value(0), minimum(total, _SAMPLE), bounds)
    with when(_spacing(bounds, as_value(1))[2] < most_slots):
        step = maximum(ceil_div(total, _TASKS), _TASK_ELEMENTS)
        for start, end in call.parallel_ranges(total, step):
            _measure(slices, start, end, bounds + start // step)
        least, shift, last_slot = _spacing(bounds, ceil_div(total, step))
        with when(last_slot < most_slots):
            slots = call.scratch(u32, last_slot.to(i64) + 1)
            clear(slots, last_slot.to(i64) + 1)
            count.set(_number(slices, groups, slots, least, shift))
    return count.get()


@subroutine
def _measure(slices: Slices, start: Value, end: Value, result: Pointer) -> None:
    """The least key, the largest, and the bits in which keys differ from the tensor's first."""
    key_type = slices.key_type
    least, largest, varying = (variable(x, key_type) for x in (key_type.limits[1], 0, 0))
    for index in loop(start, end, widen=True):
        key = slices.key(index)
        least.set(minimum(least, key))
        largest.set(maximum(largest, key))
        varying |= key ^ slices.key(as_value(0))
    for place, value in enumerate((least, largest, varying)):
        result.view(key_type)[place] = value


def _spacing(bounds: Pointer, count: Value) -> tuple[Value, Value, Value]:
    """The least key, how many low bits all keys share, and the largest key's slot."""
    key_type = bounds.element.element
    least, largest, varying = (variable(x, key_type) for x in (key_type.limits[1], 0, 0))
    for index in loop(count):
        least.set(minimum(least, bounds[index][0]))
        largest.set(maximum(largest, bounds[index][1]))
        varying |= bounds[index][2]
    shift = intrinsic("cttz", key_type, varying, False) % key_type.bits
    return least.get(), shift, ((largest - least) >> shift).to(u64)


@subroutine
def _number(slices: Slices, groups: Groups, slots: Pointer, least: Value, shift: Value) -> Value:
    count = variable(0, u32)
    for index in loop(slices.length, widen=True):
        slot = slots + ((slices.key(index) - least) >> shift)
        number = variable(slot[0])  # Plus one.
        with when(number == 0):
            groups.first[count] = index.to(i32)
            count += 1
            number.set(count)
            slot[0] = count
        groups.numbers[index] = number - 1
    return count.to(i64)
