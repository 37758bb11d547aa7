"""Distinct. Variant: the element size, whether it is a float, and whether there is an axis.

Parameters: the bits of infinity, 1 for signed integers, axis, sorted, equal_nan, the index size.
"""

from collections.abc import Callable

import numpy as np

from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.copying import copy
from onnx_ferry.ops.kernels.grouping import Groups, grouper
from onnx_ferry.ops.kernels.hashing import mix
from onnx_ferry.ops.kernels.host import (
    TASK_BYTES,
    ceil_div,
    entry_point,
    fail,
    input_tensor,
    output,
    parallel,
    parameters,
    product,
    resolve_axis,
    scratch,
)
from onnx_ferry.ops.kernels.keys import Slices, float_key, integer_key
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    c_string,
    clear,
    closure,
    compiled,
    inlined,
    int64,
    pointer,
    stack,
)
from onnx_ferry.ops.kernels.sorting import sorter

_MAX_SLICES = 2**31 - 1
_TASK_ITEMS = TASK_BYTES // 4


def specialize(size: int, floating: bool, along_axis: bool) -> Callable[[int], None]:
    word = np.dtype(f"u{size}").type
    sign_bit = int(np.uint64(1 << (8 * size - 1)).astype(np.int64))
    key_at = float_key if floating else integer_key
    group, sort = grouper(key_at, size, floating, not along_axis), sorter(key_at)

    @compiled
    def copy_values(
        task: int, slices: Slices, first: Pointer, count: int, step: int, target: int
    ) -> None:
        run = slices.inner * size
        for outer in range(slices.outer):
            for number in range(task * step, min((task + 1) * step, count)):
                if along_axis:
                    source = address(slices.data) + (outer * slices.length + first[number]) * run
                    copy(target + (outer * count + number) * run, source, run)
                else:
                    pointer(target, word)[number] = slices.data[first[number]]

    @compiled
    def distinct(call: Record) -> None:
        data, rank, shape = input_tensor(call, 0)
        given = parameters(call)
        infinity, signed, ascending, equal_nan, index_size = (
            given[0],
            given[1],
            given[3],
            given[4],
            given[5],
        )
        axis = resolve_axis(call, given[2], rank) if along_axis else 0
        if call.failed:
            return
        behind = axis + 1 if along_axis else rank
        total = product(shape, axis, behind)
        if total > _MAX_SLICES:
            fail(
                call,
                c_string("takes at most %lld elements or slices, got %lld"),
                (_MAX_SLICES, total),
            )
            return
        slices = Slices(
            pointer(data, word),
            product(shape, 0, axis),
            total,
            product(shape, behind, rank),
            infinity,
            sign_bit if floating or signed else 0,
            equal_nan,
            mix(address(call) ^ data) | 1,  # The operating system randomizes addresses.
        )

        extent = stack(1)
        extent[0] = total
        inverse = output(call, 1, extent, 1) if along_axis else output(call, 1, shape, rank)
        groups = Groups(
            pointer(inverse if index_size == 4 else scratch(call, 4 * total), np.uint32),
            pointer(scratch(call, 4 * total), np.int32),
            pointer(0 if along_axis or size < 8 else scratch(call, 8 * total), np.int64),
        )
        count = 0 if call.failed else group(call, slices, groups)
        first, places = groups.first, pointer(0, np.int32)
        if ascending:
            first, places = _reorder(call, sort(call, slices, first, count), first, count)

        values_shape = stack(MAX_RANK)
        for index in range(rank):
            values_shape[index] = shape[index]
        values_shape[axis] = extent[0] = count
        values = output(call, 0, values_shape, rank if along_axis else 1)
        first_index = output(call, 2, extent, 1) if call.output_count > 2 else 0
        counts = output(call, 3, extent, 1) if call.output_count > 3 else 0
        if call.failed:
            return
        step = ceil_div(_TASK_ITEMS, max(slices.outer * slices.inner, 1))
        parallel(
            call, ceil_div(count, step), closure(copy_values, (slices, first, count, step, values))
        )
        if ascending or index_size == 8:
            job = (groups.numbers, places, total, inverse, index_size)
            parallel(call, ceil_div(total, _TASK_ITEMS), closure(_write_inverse, job))
        if first_index:
            for number in range(count):
                _set_index(first_index, index_size, number, first[number])
        if counts and index_size == 4:
            _count(pointer(inverse, np.int32), total, pointer(counts, np.int32), 4 * count)
        elif counts:
            _count(pointer(inverse, np.int64), total, pointer(counts, np.int64), 8 * count)

    return entry_point(distinct)


@compiled
def _reorder(call: Record, order: Pointer, first: Pointer, count: int) -> tuple[Pointer, Pointer]:
    """`first` in sorted order, and each group's place in that order."""
    reordered, places = (
        pointer(scratch(call, 4 * count), np.int32),
        pointer(scratch(call, 4 * count), np.int32),
    )
    job = (order, first, count, reordered, places)
    parallel(call, 0 if call.failed else ceil_div(count, _TASK_ITEMS), closure(_place, job))
    return reordered, places


@compiled
def _place(
    task: int, order: Pointer, first: Pointer, count: int, reordered: Pointer, places: Pointer
) -> None:
    for place in range(task * _TASK_ITEMS, min((task + 1) * _TASK_ITEMS, count)):
        reordered[place], places[order[place]] = first[order[place]], place


@inlined
def _set_index(target: int, index_size: int, position: int, value: int) -> None:
    if index_size == 4:
        pointer(target, np.int32)[position] = value
    else:
        pointer(target, np.int64)[position] = value


@compiled
def _write_inverse(
    task: int, numbers: Pointer, places: Pointer, total: int, target: int, index_size: int
) -> None:
    """`places` is null where groups keep their numbers."""
    for index in range(task * _TASK_ITEMS, min((task + 1) * _TASK_ITEMS, total)):
        number = int64(numbers[index])
        _set_index(target, index_size, index, places[number] if address(places) else number)


@compiled
def _count(inverse: Pointer, total: int, counts: Pointer, counts_bytes: int) -> None:
    clear(address(counts), counts_bytes)
    for index in range(total):
        counts[inverse[index]] += 1
