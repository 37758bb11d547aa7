"""Transposing one block, small enough for the cache.

A block has `rows` runs in the source, at `source + row_offsets[j]`, each of `columns` units.
Unit `i` of run `j` becomes unit `j` of the run at `target + column_offsets[i]`.

Blocks pass through a buffer. Both sides of memory then see whole runs, one after the other, and
strides that are powers of two can't make the rows of a tile evict each other.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from onnx_ferry.ops.kernels.copying import copy, prefetch_run, store
from onnx_ferry.ops.kernels.host import CACHE_LINE
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    advance,
    compiled,
    inlined,
    memcpy,
    prefetch,
)
from onnx_ferry.ops.kernels.shuffles import (
    LANE_BYTES,
    VECTOR_BYTES,
    deinterleave,
    interleave,
    transpose_tile,
)

ROW_PADDING = VECTOR_BYTES
"""Tiles read this many entries past the end of `row_offsets`, which must repeat a valid one."""
_UNIT_ROWS = 8
"""Short units are read from this many rows at a time."""
_RUN_ROWS = 4
"""Likewise long ones, from few enough for the processor to follow."""


class Block(NamedTuple):
    source: int
    row_offsets: Pointer
    rows: int
    farthest_row: int
    """The largest of `row_offsets`."""
    target: int
    column_offsets: Pointer
    columns: int
    unit: int
    source_end: int
    """Tiles read past the end of a run, but never past this."""
    buffer: int
    streaming: bool


Mover: TypeAlias = Callable[[Block], None]


@inlined
def buffer_pitch(rows: int, unit: int) -> int:
    """The distance between columns in the buffer: an odd number of cache lines."""
    return ((rows * unit + VECTOR_BYTES + CACHE_LINE - 1) // CACHE_LINE | 1) * CACHE_LINE


@compiled
def largest(offsets: Pointer, count: int) -> int:
    result = 0
    for index in range(count):
        result = max(result, offsets[index])
    return result


@compiled
def _write_columns(block: Block, pitch: int) -> None:
    size = block.rows * block.unit
    for i in range(block.columns):
        if i + 4 < block.columns:  # Partly written lines must be read first, even when streaming.
            ahead = block.target + block.column_offsets[i + 4]
            if not block.streaming:
                prefetch_run(ahead, min(size, 8 * CACHE_LINE))
            elif (ahead | size) & (CACHE_LINE - 1):
                prefetch(ahead)
                prefetch(ahead + size - 1)
        store(
            block.target + block.column_offsets[i], block.buffer + i * pitch, size, block.streaming
        )


@compiled
def _read_units(block: Block, pitch: int, first_row: int, end_row: int) -> None:
    """Move a few rows' units into the buffer one by one. Scattered loads overlap; stores don't."""
    unit, run = block.unit, block.columns * block.unit
    for j in range(end_row, min(2 * end_row - first_row, block.rows)):
        prefetch_run(block.source + block.row_offsets[j], min(run, 1024))
    farthest = largest(advance(block.row_offsets, first_row), end_row - first_row)
    # The next row will overwrite what a wide move writes too much.
    wide = unit <= LANE_BYTES and block.source + farthest + run + LANE_BYTES <= block.source_end
    for i in range(block.columns):
        source, target = block.source + i * unit, block.buffer + i * pitch
        for j in range(first_row, end_row):
            if wide:
                memcpy(target + j * unit, source + block.row_offsets[j], LANE_BYTES)
            else:
                copy(target + j * unit, source + block.row_offsets[j], unit)


@compiled
def move_units(block: Block) -> None:
    """Any block whose units are too short to copy straight to their places."""
    pitch = buffer_pitch(block.rows, block.unit)
    for j in range(0, block.rows, _UNIT_ROWS):
        _read_units(block, pitch, j, min(j + _UNIT_ROWS, block.rows))
    _write_columns(block, pitch)


@compiled
def move_runs(block: Block, size: int) -> None:
    """A block of long units, of which the first `size` bytes are copied."""
    for first in range(0, block.rows, _RUN_ROWS):
        for i in range(block.columns):
            source, target = block.source + i * block.unit, block.target + block.column_offsets[i]
            for j in range(first, min(first + _RUN_ROWS, block.rows)):
                if j + _RUN_ROWS < block.rows:
                    prefetch_run(source + block.row_offsets[j + _RUN_ROWS], min(size, 256))
                store(target + j * block.unit, source + block.row_offsets[j], size, block.streaming)


def _tile_mover(unit: int) -> Mover:
    tile_columns, tile_rows = LANE_BYTES // unit, VECTOR_BYTES // unit

    @compiled
    def move_tiles(block: Block) -> None:
        pitch, run = buffer_pitch(block.rows, unit), block.columns * unit
        for j in range(0, block.rows, tile_rows):
            end_row = min(j + tile_rows, block.rows)
            rows = advance(block.row_offsets, j)
            room = block.source_end - block.source - run - LANE_BYTES
            if block.farthest_row > room and largest(rows, tile_rows) > room:
                _read_units(block, pitch, j, end_row)
                continue
            if rows[1] - rows[0] > CACHE_LINE:  # Else the processor sees the next rows coming.
                for row in range(end_row, min(end_row + tile_rows, block.rows)):
                    prefetch_run(block.source + block.row_offsets[row], run)
            for i in range(0, block.columns, tile_columns):
                target = block.buffer + i * pitch + j * unit
                transpose_tile(unit, block.source + i * unit, rows, target, pitch)
        _write_columns(block, pitch)

    return move_tiles


def _channel_splitter(unit: int) -> Mover:
    step = VECTOR_BYTES // unit

    @compiled
    def split(block: Block) -> None:
        ways, planes = block.columns, block.column_offsets
        for start in range(0, block.rows, step):
            j = min(start, block.rows - step)  # The last vector overlaps the one before.
            deinterleave(
                unit, ways, block.source + j * ways * unit, block.target + j * unit, planes
            )

    return split


def _channel_merger(unit: int) -> Mover:
    step = VECTOR_BYTES // unit

    @compiled
    def merge(block: Block) -> None:
        ways, planes = block.rows, block.row_offsets
        for start in range(0, block.columns, step):
            i = min(start, block.columns - step)
            interleave(unit, ways, block.source + i * unit, planes, block.target + i * ways * unit)

    return merge


def _picker(unit: int) -> Mover:
    @compiled
    def pick(block: Block) -> None:
        target = block.target + block.column_offsets[0]
        for j in range(block.rows):
            memcpy(target + j * unit, block.source + block.row_offsets[j], unit)

    return pick


def _for_each_unit(specialize: Callable[[int], Mover]) -> Mover:
    one, two, four, eight = map(specialize, (1, 2, 4, 8))

    @inlined
    def move(block: Block) -> None:
        if block.unit == 1:
            one(block)
        elif block.unit == 2:
            two(block)
        elif block.unit == 4:
            four(block)
        else:
            eight(block)

    return move


move_tiles = _for_each_unit(_tile_mover)
"""Any block whose units are 1, 2, 4 or 8 bytes."""
pick_units = _for_each_unit(_picker)
"""One column of such units."""
split_channels = _for_each_unit(_channel_splitter)
"""A few such columns whose rows follow each other, and so need no `row_offsets`."""
merge_channels = _for_each_unit(_channel_merger)
"""A few such rows whose columns follow each other, and so need no `column_offsets`."""
