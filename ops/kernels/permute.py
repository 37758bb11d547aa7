"""Permute. Parameters: the element size; 1 to reverse the axes, or 0 and then the permutation."""

from collections.abc import Callable

from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import entry_point, fail, input_tensor, output, parameters, product
from onnx_ferry.ops.kernels.machine import Pointer, Record, address, c_string, compiled, stack
from onnx_ferry.ops.kernels.rearrange import (
    AXIS_BYTES,
    Group,
    Layout,
    axis_at,
    merges_channels,
    rearrange,
    set_axis,
    splits_channels,
)

_AXES_WORDS = MAX_RANK * AXIS_BYTES // 8
_LONG_RUN = 1024
"""A group stops taking axes once it spans this many bytes."""
_CHANNEL_RUN = 128
"""Channels this long are better shuffled as they are than joined by further axes."""
_TINY_MATRIX = 128


def specialize() -> Callable[[int], None]:
    return entry_point(_permute)


@compiled
def _permute(call: Record) -> None:
    source, rank, shape = input_tensor(call, 0)
    given = parameters(call)
    element_size, reverse = given[0], given[1]
    if not reverse and call.parameter_count - 2 != rank:
        template = c_string("perm must have one entry an axis, got %lld entries for rank %lld")
        fail(call, template, (call.parameter_count - 2, rank))
        return
    permuted, strides = stack(MAX_RANK), stack(MAX_RANK)
    for index in range(rank):
        axis = rank - 1 - index if reverse else given[2 + index]
        permuted[index], strides[index] = shape[axis], element_size * product(shape, axis + 1, rank)
    target = output(call, 0, permuted, rank)
    if call.failed or not product(shape, 0, rank):
        return

    axes, column_axes = address(stack(_AXES_WORDS)), address(stack(_AXES_WORDS))
    for with_columns in (True, False):
        count, unit = _coalesce(axes, permuted, strides, rank, element_size)
        columns, rows, outer = _group(axes, count, unit, column_axes, with_columns)
        # Tiny matrices cost more to set up than to move; their units are better picked singly.
        if columns.size * rows.size >= _TINY_MATRIX or unit > 8 or unit & (unit - 1):
            break
    rearrange(call, Layout(source, target, unit, columns, rows, outer, 0))


@compiled
def _coalesce(axes: int, shape: Pointer, strides: Pointer, rank: int, unit: int) -> tuple[int, int]:
    """List the target's axes innermost first, without those of size 1 and with neighbours in both
    tensors joined. Returns their number and the size of what is contiguous in both."""
    count, target_stride = 0, unit
    for index in range(rank - 1, -1, -1):
        size, stride = shape[index], strides[index]
        if size == 1:
            continue
        last = axis_at(axes, max(count - 1, 0))
        if count == 0 and stride == unit:
            unit *= size
        elif count > 0 and stride == last.size * last.source_stride:
            last.size *= size
        else:
            set_axis(axes, count, size, stride, target_stride)
            count += 1
        target_stride *= size
    return count, unit


@compiled
def _group(
    axes: int, count: int, unit: int, column_axes: int, with_columns: bool
) -> tuple[Group, Group, Group]:
    """Columns, rows and outer axes. The shorter of the first two takes its next axis, if free."""
    column_rank = row_rank = 0
    columns = rows = 1
    while True:
        found = -1
        for index in range(row_rank, count):
            if axis_at(axes, index).source_stride == columns * unit:
                found = index
        widen = with_columns and found >= 0 and columns * unit < _LONG_RUN
        deepen = row_rank < count and axis_at(axes, row_rank).target_stride == rows * unit
        deepen = deepen and rows * unit < _LONG_RUN
        if widen and (columns <= rows or not deepen):
            axis = axis_at(axes, found)
            set_axis(column_axes, column_rank, axis.size, axis.source_stride, axis.target_stride)
            column_rank, columns, count = column_rank + 1, columns * axis.size, count - 1
            for index in range(found, count):
                axis = axis_at(axes, index + 1)
                set_axis(axes, index, axis.size, axis.source_stride, axis.target_stride)
        elif deepen:
            row_rank, rows = row_rank + 1, rows * axis_at(axes, row_rank).size
        else:
            break
        across, down = Group(column_axes, column_rank, columns), Group(axes, row_rank, rows)
        if (
            min(columns, rows) > 1
            and max(columns, rows) * unit >= _CHANNEL_RUN
            and (splits_channels(across, down, unit) or merges_channels(across, down, unit))
        ):
            break
    outer = 1
    for index in range(row_rank, count):
        outer *= axis_at(axes, index).size
    return (
        Group(column_axes, column_rank, columns),
        Group(axes, row_rank, rows),
        Group(axes + row_rank * AXIS_BYTES, count - row_rank, outer),
    )
