"""Permute. Variant: the element size. Parameters: 1 to reverse the axes, or 0 and their order."""

from onnx_ferry.ops.compiler.control import (
    break_,
    continue_,
    loop,
    otherwise,
    return_,
    when,
    while_,
)
from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.rearrange import (
    AXIS,
    Group,
    Layout,
    are_channels,
    fits_lanes,
    rearrange,
    set_axis,
)

_LONG_RUN = 1024
"""A group stops taking axes once it spans this many bytes."""
_CHANNEL_RUN = 128
"""Channels this long are better shuffled as they are than joined by further axes."""
_TINY_MATRIX = 128


@entry_point
def main(call: Call, element_size: int) -> None:
    x, reverse, entries = call.input(0), call.parameters[0] != 0, call.parameter_count - 1
    call.require(
        reverse | (entries == x.rank),
        "perm must have one entry an axis, got {} entries for rank {}",
        *(entries, x.rank),
    )
    shape, strides = stack(i64, MAX_RANK), stack(i64, MAX_RANK)
    for index in loop(x.rank):
        axis = variable(x.rank - 1 - index)
        with when(~reverse):
            axis.set(call.parameters[1 + index])
        shape[index], strides[index] = x.shape[axis], element_size * x.size(axis + 1)
    target = call.output(0, shape, x.rank)
    with when(x.size() == 0):
        return_()

    for attempt in loop(2):
        axes, count, unit = _coalesce(shape, strides, x.rank, element_size)
        columns, rows, outer = _group(axes, count, unit, with_columns=attempt == 0)
        # Tiny matrices cost more to set up than to move; their units are better picked singly.
        tiny = fits_lanes(unit) & (columns.size * rows.size < _TINY_MATRIX)
        with when(~tiny | (attempt == 1)):
            rearrange(call, Layout(x.data, target, element_size, unit, columns, rows, outer))
            return_()


def _coalesce(
    shape: Pointer, strides: Pointer, rank: Value, element_size: int
) -> tuple[Record, Value, Value]:
    """The target's axes innermost first, without those of size 1 and with neighbours in both
    tensors joined; their number; and the size of what is contiguous in both."""
    axes, count = Record.on_stack(AXIS, MAX_RANK), variable(0)
    unit, target_stride = variable(element_size), variable(element_size)
    set_axis(axes, 0, 0, 0)
    for index in loop(rank):
        size, stride = shape[rank - 1 - index], strides[rank - 1 - index]
        with when(size == 1):
            continue_()
        last = axes + maximum(count - 1, 0)
        with when((count == 0) & (stride == unit)):
            unit *= size
        with otherwise((count > 0) & (stride == last["size"] * last["source_stride"])):
            last["size"] *= size
        with otherwise():
            set_axis(axes + count, size, stride, target_stride)
            count += 1
        target_stride *= size
    return axes, count.get(), unit.get()


def _group(
    axes: Record, rank: Value, unit: Value, with_columns: Value
) -> tuple[Group, Group, Group]:
    """Columns, rows and outer axes. The shorter of the first two takes its next axis, if free."""
    column_axes, count = Record.on_stack(AXIS, MAX_RANK), variable(rank)
    column_rank, columns, row_rank, rows = map(variable, (0, 1, 0, 1))
    across, down = Group(column_axes, column_rank, columns), Group(axes, row_rank, rows)
    with while_():
        found, deepen = variable(-1), variable(False)
        for index in loop(row_rank, count):
            with when((axes + index)["source_stride"] == columns * unit):
                found.set(index)
        widen = with_columns & (found >= 0) & (columns * unit < _LONG_RUN)
        with when((row_rank < count) & (rows * unit < _LONG_RUN)):
            deepen.set((axes + row_rank)["target_stride"] == rows * unit)
        with when(widen & ((columns <= rows) | ~deepen)):
            _copy_axis(column_axes + column_rank, axes + found)
            columns *= (axes + found)["size"]
            column_rank += 1
            count -= 1
            for index in loop(found, count):
                _copy_axis(axes + index, axes + (index + 1))
        with otherwise(deepen):
            rows *= (axes + row_rank)["size"]
            row_rank += 1
        with otherwise():
            break_()
        splits = are_channels(across, down, unit, "source_stride")
        merges = are_channels(down, across, unit, "target_stride")
        long = (minimum(columns, rows) > 1) & (maximum(columns, rows) * unit >= _CHANNEL_RUN)
        with when(long & (splits | merges)):
            break_()
    outer = variable(1)
    for index in loop(row_rank, count):
        outer *= (axes + index)["size"]
    return across, down, Group(axes + row_rank, count - row_rank, outer)


def _copy_axis(target: Record, source: Record) -> None:
    set_axis(target, source["size"], source["source_stride"], source["target_stride"])
