"""Distinct. Variant: the element size, and whether it is a float, there is an axis, and it sorts.

Parameters: the bits of infinity, 1 for signed integers, axis, equal_nan, the index size.
"""

from collections.abc import Iterator

from onnx_ferry.ops.compiler.control import cases, loop, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum
from onnx_ferry.ops.compiler.memory import Pointer, clear, stack
from onnx_ferry.ops.compiler.types import i32, i64, signed, u8, u32, u64, unsigned
from onnx_ferry.ops.compiler.values import Value, as_value, constant, select, variable
from onnx_ferry.ops.kernels.copying import copy
from onnx_ferry.ops.kernels.dense import group_if_dense
from onnx_ferry.ops.kernels.grouping import Groups, group
from onnx_ferry.ops.kernels.hashing import mix
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, entry_point
from onnx_ferry.ops.kernels.keys import Slices
from onnx_ferry.ops.kernels.sorting import sort

_MAX_SLICES = 2**31 - 1
_TASK_ITEMS = TASK_BYTES // 4


@entry_point
def main(call: Call, size: int, floating: bool, along_axis: bool, ascending: bool) -> None:
    x = call.input(0)
    infinity, is_signed, given_axis, equal_nan, index_size = (call.parameters[i] for i in range(5))
    axis = call.axis(given_axis, x.rank) if along_axis else as_value(0)
    total = x.shape[axis] if along_axis else x.size()
    call.require(
        total <= _MAX_SLICES, "takes at most {} elements or slices, got {}", _MAX_SLICES, total
    )
    slices = Slices(
        data=x.data.view(unsigned(size)),
        outer=x.size(0, axis) if along_axis else 1,
        length=total,
        inner=x.size(axis + 1) if along_axis else 1,
        elementwise=not along_axis,
        floating=floating,
        infinity=infinity,
        sign=select(floating | (is_signed != 0), constant(1 << 8 * size - 1, u64), 0),
        equal_nan=equal_nan != 0,
        # The operating system randomizes addresses.
        seed=mix((call.record.start.word ^ x.data.word).to(u64)) | 1,
    )

    def typed(indices: Pointer) -> Iterator[Pointer]:
        for choice in cases(index_size, (4, 8)):
            yield indices.view(signed(choice))

    inverse = call.output(1, *((x.shape + axis, 1) if along_axis else (x.shape, x.rank)))
    numbers = Pointer(variable(inverse.address), u32)
    with when(index_size != 4):
        numbers.address.set(call.scratch(u32, total).address)
    keys = call.scratch(u64, total + 1) + 1 if size == 8 and not along_axis else None
    groups = Groups(numbers, call.scratch(i32, total), stack(i64), keys)
    count = variable(-1)
    if not (floating or along_axis):
        count.set(group_if_dense(call, slices, groups))
    if size > 1 or along_axis:  # Bytes are always dense.
        with when(count < 0):
            count.set(group(call, slices, groups))
    first, places = groups.first, None
    if ascending:
        first, places = _reorder(call, sort(call, slices, first, count), first, count)

    shape = x.resized(axis, count)
    _copy_values(call, slices, first, count, call.output(0, shape, x.rank if along_axis else 1))
    with when(ascending | (index_size == 8)):
        for start, end in call.parallel_ranges(total, _TASK_ITEMS):
            for target in typed(inverse):
                for index in loop(start, end, widen=True):
                    number = places[numbers[index]] if places else numbers[index]
                    target[index] = number.to(target.element)
    with when(call.output_count > 2):
        for target in typed(call.output(2, shape + axis, 1)):
            for number in loop(count, widen=True):
                target[number] = first[number].to(target.element)
    with when(call.output_count > 3):
        for target in typed(call.output(3, shape + axis, 1)):
            clear(target, count)
            for index in loop(total):
                target[inverse.view(target.element)[index]] += 1


def _reorder(call: Call, order: Pointer, first: Pointer, count: Value) -> tuple[Pointer, Pointer]:
    """`first` in sorted order, and each group's place in that order."""
    reordered, places = call.scratch(i32, count), call.scratch(i32, count)
    for start, end in call.parallel_ranges(count, _TASK_ITEMS):
        for place in loop(start, end):
            reordered[place], places[order[place]] = first[order[place]], place.to(i32)
    return reordered, places


def _copy_values(call: Call, slices: Slices, first: Pointer, count: Value, target: Pointer) -> None:
    word = slices.data.element
    run = as_value(slices.inner * word.size)
    step = ceil_div(_TASK_ITEMS, maximum(slices.elements, 1))
    for start, end in call.parallel_ranges(count, step):
        for outer in loop(slices.outer):
            for number in loop(start, end):
                source = slices.data + slices.start(outer, first[number].to(i64))
                copy(target + (outer * count + number) * run, source.view(u8), run)
