"""Copying a tensor whose axes have other strides in the target: the work of Permute and Unstack.

Whatever is contiguous on both sides is one *unit*. The axes around it fall into three groups:
*columns*, which together are contiguous in the source; *rows*, contiguous in the target; and the
outer rest. A group acts as one long axis with a table of offsets, so that many short axes still
fill vector tiles and cache lines. Rows and columns are cut into blocks, and blocks into tasks.
"""

from dataclasses import dataclass
from enum import IntEnum, auto

from onnx_ferry.ops.compiler.control import cases, loop, otherwise, return_, when, while_
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, lanewise, maximum, minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, fence
from onnx_ferry.ops.compiler.types import f64, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels import blocks
from onnx_ferry.ops.kernels.abi import words
from onnx_ferry.ops.kernels.copying import STREAMING_BYTES
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call
from onnx_ferry.ops.kernels.shuffles import LANE_BYTES, VECTOR_BYTES, max_ways

AXIS = words("size", "source_stride", "target_stride")

_BLOCK_BYTES = 1 << 16
_UNIT_BLOCK_BYTES = 1 << 14
"""Stores that straddle cache lines are slow unless the buffer stays in the first-level cache."""
_BUFFER_BYTES = 2 * _BLOCK_BYTES
_MAX_SIDE = 1024
_LONG_UNIT = 128
"""Units of this many bytes are copied straight to their places."""
_PIECE = 2 * TASK_BYTES
"""How many bytes of a unit one task copies."""


class _Method(IntEnum):
    UNITS = auto()
    RUNS = auto()
    TILES = auto()
    PICK = auto()
    SPLIT = auto()
    MERGE = auto()


@dataclass(frozen=True)
class Group:
    """Axes, innermost first, that count as one of length `size`."""

    axes: Record
    rank: Index
    size: Index


@dataclass(frozen=True)
class Layout:
    source: Pointer
    target: Pointer
    element_size: int
    unit: Value
    columns: Group
    rows: Group
    outer: Group
    column_targets: Pointer | None = None
    """A table of each column's offset in the target, where no stride describes that."""


def set_axis(axis: Record, size: Index, source_stride: Index, target_stride: Index) -> None:
    axis["size"], axis["source_stride"], axis["target_stride"] = size, source_stride, target_stride


def fits_lanes(unit: Value) -> Value:
    return (unit < LANE_BYTES) & (unit & (unit - 1) == 0)


def are_channels(few: Group, many: Group, unit: Value, side: str) -> Value:
    """Whether `few` are channels that shuffles can take, interleaved on the side of this stride."""
    most = select(unit <= 2, max_ways(2), max_ways(4))
    ways, adjacent = as_value(few.size), variable(False)
    with when(as_value(many.rank) == 1):
        adjacent.set(many.axes[side] == ways * unit)
    long_enough = many.size * unit >= VECTOR_BYTES
    return adjacent & fits_lanes(unit) & (ways >= 2) & (ways <= most) & long_enough


def rearrange(call: Call, layout: Layout) -> None:
    """Copy a tensor that is not empty."""
    unit, method = layout.unit, _choose_method(layout)
    block_columns, block_rows = _block_shape(layout, method)
    outer_step = ceil_div(TASK_BYTES, block_columns * block_rows * unit)
    total_bytes = unit * layout.columns.size * layout.rows.size * layout.outer.size
    pieces, down = ceil_div(unit, _PIECE), ceil_div(layout.rows.size, block_rows)
    across = ceil_div(layout.columns.size, block_columns)

    # Only some methods have tables, and fewer a buffer.
    row_count = select(method == _Method.SPLIT, 0, block_rows + blocks.ROW_PADDING)
    column_count = 0 if layout.column_targets else select(method == _Method.MERGE, 0, block_columns)
    buffer_bytes = select(
        (method == _Method.TILES) | (method == _Method.UNITS),
        (block_columns + LANE_BYTES // unit) * blocks.buffer_pitch(block_rows, unit),
        0,
    )

    for task in call.parallel(pieces * down * across * ceil_div(layout.outer.size, outer_step)):
        skipped, row = task % pieces * _PIECE, task // pieces % down * block_rows
        column = task // (pieces * down) % across * block_columns
        first = task // (pieces * down * across) * outer_step
        rows = minimum(block_rows, layout.rows.size - row)
        columns = minimum(block_columns, layout.columns.size - column)

        source, target = variable(column * unit + skipped), variable(row * unit + skipped)
        *tables, buffer = call.local(8 * row_count, 8 * column_count, buffer_bytes)
        row_offsets, column_offsets = (table.view(i64) for table in tables)
        with when(method == _Method.SPLIT):
            source += row * columns * unit
        with otherwise():
            _fill_table(row_offsets, layout.rows, row, rows, "source_stride")
            for padding in loop(blocks.ROW_PADDING):
                row_offsets[rows + padding] = row_offsets[0]
        if layout.column_targets:
            column_offsets = layout.column_targets + column
        else:
            with when(method == _Method.MERGE):
                target += column * rows * unit
            with otherwise():
                _fill_table(column_offsets, layout.columns, column, columns, "target_stride")

        farthest_row = blocks.largest(row_offsets, select(method == _Method.TILES, rows, 0))
        streaming = total_bytes >= STREAMING_BYTES
        for outer in loop(first, minimum(first + outer_step, layout.outer.size)):
            source_offset, target_offset = _offsets(layout.outer, outer)
            start = source + source_offset
            block = blocks.Block(
                source=layout.source + start,
                row_offsets=row_offsets,
                rows=rows,
                farthest_row=farthest_row,
                target=layout.target + (target + target_offset),
                column_offsets=column_offsets,
                columns=columns,
                unit=unit,
                readable=total_bytes - start,
                buffer=buffer,
                streaming=streaming,
            )
            _move(block, layout, method, minimum(_PIECE, unit - skipped))
        with when(streaming):
            fence()


def _move(block: blocks.Block, layout: Layout, method: Value, piece: Value) -> None:
    movers = {
        _Method.TILES: blocks.move_tiles,
        _Method.PICK: blocks.pick_units,
        _Method.SPLIT: blocks.split_channels,
    }
    if not layout.column_targets:
        movers[_Method.MERGE] = blocks.merge_channels
    units = [size for size in (1, 2, 4, 8) if size >= layout.element_size]
    for choice in cases(method, movers):
        for unit in cases(block.unit, units):
            movers[_Method(choice)](block, unit)
    with otherwise(method == _Method.UNITS):
        blocks.move_units(block)
    with otherwise():
        blocks.move_runs(block, piece)


def _choose_method(layout: Layout) -> Value:
    unit, columns, rows = layout.unit, layout.columns, layout.rows
    method = variable(select(unit < _LONG_UNIT, _Method.UNITS, _Method.RUNS))
    with when(fits_lanes(unit)):
        method.set(select(as_value(columns.size) == 1, _Method.PICK, _Method.TILES))
    if not layout.column_targets:
        with when(are_channels(rows, columns, unit, "target_stride")):
            method.set(_Method.MERGE)
    with when(are_channels(columns, rows, unit, "source_stride")):
        method.set(_Method.SPLIT)
    return method.get()


def _block_shape(layout: Layout, method: Value) -> tuple[Value, Value]:
    unit, columns, rows = layout.unit, as_value(layout.columns.size), as_value(layout.rows.size)
    block_columns, block_rows = variable(0), variable(0)
    with when((method == _Method.SPLIT) | (method == _Method.MERGE)):
        length = TASK_BYTES // (unit * minimum(columns, rows))
        block_columns.set(_even_cut(columns, length, unit))
        block_rows.set(_even_cut(rows, length, unit))
    with otherwise():
        units = maximum(select(method == _Method.UNITS, _UNIT_BLOCK_BYTES, _BLOCK_BYTES) // unit, 1)
        side = maximum(lanewise("sqrt", units.to(f64)).to(i64), units // columns)
        block_rows.set(_even_cut(rows, minimum(side, _MAX_SIDE), unit))
        room = variable(units // block_rows)
        with when(method != _Method.RUNS):
            fitting = _BUFFER_BYTES // blocks.buffer_pitch(block_rows, unit)
            room.set(minimum(room, fitting - LANE_BYTES))
        block_columns.set(_even_cut(columns, clamp(room, 1, _MAX_SIDE), unit))
    return block_columns.get(), block_rows.get()


@subroutine
def _even_cut(size: Value, limit: Value, unit: Value) -> Value:
    """A block length up to `limit` that cuts `size` evenly, in whole cache lines if it can."""
    with when(size <= limit):
        return_(size)
    whole = CACHE_LINE // minimum(unit & -unit, CACHE_LINE)
    line = select(limit < whole, 1, whole)
    return ceil_div(ceil_div(size, ceil_div(size, limit // line * line)), line) * line


def _offsets(group: Group, index: Value) -> tuple[Value, Value]:
    """Where the group's `index` is in the source and in the target."""
    rest, source, target = variable(index), variable(0), variable(0)
    for number in loop(group.rank):
        axis = group.axes + number
        quotient, position = divmod(rest, axis["size"])
        source += position * axis["source_stride"]
        target += position * axis["target_stride"]
        rest.set(quotient)
    return source.get(), target.get()


@subroutine
def _fill_table(table: Pointer, group: Group, start: Value, count: Value, side: str) -> None:
    with when(as_value(group.rank) == 0):
        table[0] = 0
        return_()
    size, stride, done = group.axes["size"], group.axes[side], variable(0)
    with while_(lambda: done < count):
        offset = _offsets(group, start + done)[side == "target_stride"]
        run = minimum(size - (start + done) % size, count - done)
        for index in loop(run, widen=True):
            table[done + index] = offset + index * stride
        done += run
