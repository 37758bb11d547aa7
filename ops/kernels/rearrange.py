"""Copying a tensor whose axes have other strides in the target: the work of Permute and Unstack.

Whatever is contiguous on both sides is one *unit*. The axes around it fall into three groups:
*columns*, which together are contiguous in the source; *rows*, contiguous in the target; and the
outer rest. A group acts as one long axis with a table of offsets, so that many short axes still
fill vector tiles and cache lines. Rows and columns are cut into blocks, and blocks into tasks.
"""

from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.abi import words
from onnx_ferry.ops.kernels.blocks import (
    ROW_PADDING,
    Block,
    buffer_pitch,
    largest,
    merge_channels,
    move_runs,
    move_tiles,
    move_units,
    pick_units,
    split_channels,
)
from onnx_ferry.ops.kernels.copying import STREAMING_BYTES
from onnx_ferry.ops.kernels.host import CACHE_LINE, TASK_BYTES, ceil_div, parallel
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    closure,
    compiled,
    divide,
    fence,
    inlined,
    pointer,
    record,
    stack,
)
from onnx_ferry.ops.kernels.shuffles import LANE_BYTES, VECTOR_BYTES, max_ways

AXIS = words("size", "source_stride", "target_stride")
AXIS_BYTES = AXIS.itemsize

_BLOCK_BYTES = 1 << 16
_UNIT_BLOCK_BYTES = 1 << 14
"""Stores that straddle cache lines are slow unless the buffer stays in the first-level cache."""
_BUFFER_WORDS = 2 * _BLOCK_BYTES // 8
_MAX_SIDE = 1024
_TABLE_WORDS = _MAX_SIDE + ROW_PADDING
_LONG_UNIT = 128
"""Units of this many bytes are copied straight to their places."""

_UNITS, _TILES, _RUNS, _PICK, _SPLIT, _MERGE = range(6)
_max_ways = inlined(max_ways)


class Group(NamedTuple):
    """Axes, innermost first, that count as one of length `size`."""

    axes: int
    rank: int
    size: int


class Layout(NamedTuple):
    source: int
    target: int
    unit: int
    columns: Group
    rows: Group
    outer: Group
    column_targets: int
    """If not zero, a table of each column's offset in the target, which no stride describes."""


class _Plan(NamedTuple):
    method: int
    block_columns: int
    block_rows: int
    outer_step: int
    piece: int
    """How many bytes of a unit one task copies."""
    total_bytes: int


@inlined
def axis_at(axes: int, index: int) -> Record:
    return record(axes + index * AXIS_BYTES, AXIS)


@inlined
def set_axis(axes: int, index: int, size: int, source_stride: int, target_stride: int) -> None:
    axis = axis_at(axes, index)
    axis.size, axis.source_stride, axis.target_stride = size, source_stride, target_stride


@compiled
def splits_channels(columns: Group, rows: Group, unit: int) -> bool:
    """Whether the columns are a few channels, interleaved in the source."""
    adjacent = rows.rank == 1 and axis_at(rows.axes, 0).source_stride == columns.size * unit
    return adjacent and _suits_shuffles(columns.size, rows.size, unit)


@compiled
def merges_channels(columns: Group, rows: Group, unit: int) -> bool:
    """Whether the rows are a few channels, interleaved in the target."""
    adjacent = columns.rank == 1 and axis_at(columns.axes, 0).target_stride == rows.size * unit
    return adjacent and _suits_shuffles(rows.size, columns.size, unit)


@inlined
def _suits_shuffles(ways: int, length: int, unit: int) -> bool:
    return _fits_lanes(unit) and 2 <= ways <= _max_ways(unit) and length * unit >= VECTOR_BYTES


@inlined
def _fits_lanes(unit: int) -> bool:
    return unit < LANE_BYTES and unit & (unit - 1) == 0


@compiled
def rearrange(call: Record, layout: Layout) -> None:
    """Copy a tensor that is not empty."""
    plan = _plan(layout)
    count = (
        ceil_div(layout.unit, plan.piece)
        * ceil_div(layout.rows.size, plan.block_rows)
        * ceil_div(layout.columns.size, plan.block_columns)
        * ceil_div(layout.outer.size, plan.outer_step)
    )
    parallel(call, count, closure(_task, (layout, plan)))


@compiled
def _plan(layout: Layout) -> _Plan:
    unit, columns, rows = layout.unit, layout.columns, layout.rows
    method = _TILES if _fits_lanes(unit) else _UNITS if unit < _LONG_UNIT else _RUNS
    if method == _TILES and columns.size == 1:
        method = _PICK
    elif splits_channels(columns, rows, unit):
        method = _SPLIT
    elif merges_channels(columns, rows, unit):
        method = _MERGE

    if method in (_SPLIT, _MERGE):
        length = TASK_BYTES // (unit * min(columns.size, rows.size))
        block_columns, block_rows = (
            _even_cut(columns.size, length, unit),
            _even_cut(rows.size, length, unit),
        )
    else:
        units = max((_UNIT_BLOCK_BYTES if method == _UNITS else _BLOCK_BYTES) // unit, 1)
        side = max(int(np.sqrt(units)), units // columns.size)
        block_rows = _even_cut(rows.size, min(side, _MAX_SIDE), unit)
        room = units // block_rows
        if method != _RUNS:
            room = min(room, 8 * _BUFFER_WORDS // buffer_pitch(block_rows, unit) - LANE_BYTES)
        block_columns = _even_cut(columns.size, max(min(room, _MAX_SIDE), 1), unit)
    outer_step = ceil_div(TASK_BYTES, block_columns * block_rows * unit)
    total_bytes = unit * columns.size * rows.size * layout.outer.size
    return _Plan(method, block_columns, block_rows, outer_step, 2 * TASK_BYTES, total_bytes)


@compiled
def _even_cut(size: int, limit: int, unit: int) -> int:
    """A block length up to `limit` that cuts `size` evenly, in whole cache lines if it can."""
    if size <= limit:
        return size
    line = CACHE_LINE // min(unit & -unit, CACHE_LINE)
    if limit < line:
        line = 1
    return ceil_div(ceil_div(size, ceil_div(size, limit // line * line)), line) * line


@compiled
def _offsets(group: Group, index: int) -> tuple[int, int]:
    """Where the group's `index` is in the source and in the target."""
    source = target = 0
    for number in range(group.rank):
        axis = axis_at(group.axes, number)
        index, position = divide(index, axis.size)
        source += position * axis.source_stride
        target += position * axis.target_stride
    return source, target


@compiled
def _fill_table(table: Pointer, group: Group, start: int, count: int, in_target: bool) -> None:
    if not group.rank:
        table[0] = 0
        return
    inner = axis_at(group.axes, 0)
    stride = inner.target_stride if in_target else inner.source_stride
    done = 0
    while done < count:
        source, target = _offsets(group, start + done)
        offset = target if in_target else source
        run = min(inner.size - (start + done) % inner.size, count - done)
        for index in range(run):
            table[done + index] = offset + index * stride
        done += run


@compiled
def _task(index: int, layout: Layout, plan: _Plan) -> None:
    unit, method = layout.unit, plan.method
    index, piece = divide(index, ceil_div(unit, plan.piece))
    index, row = divide(index, ceil_div(layout.rows.size, plan.block_rows))
    index, column = divide(index, ceil_div(layout.columns.size, plan.block_columns))
    row, column, skipped = row * plan.block_rows, column * plan.block_columns, piece * plan.piece
    rows = min(plan.block_rows, layout.rows.size - row)
    columns = min(plan.block_columns, layout.columns.size - column)

    source, target = layout.source + column * unit + skipped, layout.target + row * unit + skipped
    row_offsets, column_offsets = stack(_TABLE_WORDS), stack(_TABLE_WORDS)
    if method == _SPLIT:
        source += row * columns * unit
    else:
        _fill_table(row_offsets, layout.rows, row, rows, False)
        for padding in range(rows, rows + ROW_PADDING):
            row_offsets[padding] = row_offsets[0]
    if method == _MERGE:
        target += column * rows * unit
    elif layout.column_targets:
        column_offsets = pointer(layout.column_targets + 8 * column, np.int64)
    else:
        _fill_table(column_offsets, layout.columns, column, columns, True)

    farthest_row = largest(row_offsets, rows) if method == _TILES else 0
    buffer = address(stack(_BUFFER_WORDS))
    streaming = plan.total_bytes >= STREAMING_BYTES
    for outer in range(
        index * plan.outer_step, min((index + 1) * plan.outer_step, layout.outer.size)
    ):
        source_offset, target_offset = _offsets(layout.outer, outer)
        block = Block(
            source + source_offset,
            row_offsets,
            rows,
            farthest_row,
            target + target_offset,
            column_offsets,
            columns,
            unit,
            layout.source + plan.total_bytes,
            buffer,
            streaming,
        )
        if method == _RUNS:
            move_runs(block, min(plan.piece, unit - skipped))
        elif method == _UNITS:
            move_units(block)
        elif method == _TILES:
            move_tiles(block)
        elif method == _PICK:
            pick_units(block)
        elif method == _SPLIT:
            split_channels(block)
        else:
            merge_channels(block)
    if streaming:
        fence()
