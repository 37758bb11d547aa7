"""Transposing one block, small enough for the cache.

A block has `rows` runs in the source, at `source + row_offsets[j]`, each of `columns` units.
Unit `i` of run `j` becomes unit `j` of the run at `target + column_offsets[i]`.

Blocks pass through a buffer. Both sides of memory then see whole runs, one after the other, and
strides that are powers of two can't make the rows of a tile evict each other.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from onnx_ferry.ops.kernels.copying import copy, copy_ends, prefetch_run, store
from onnx_ferry.ops.kernels.host import CACHE_LINE
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    address,
    compiled,
    inlined,
    pointer,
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


class Block(NamedTuple):
    source: int
    row_offsets: Pointer
    rows: int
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


@inlined
def _read_rows(block: Block, pitch: int, first_row: int, end_row: int, width: int) -> None:
    """Move units into the buffer one by one. `width` is constant: `unit`, or over half of it."""
    unit = block.unit
    for j in range(first_row, end_row):
        if j + 4 < block.rows:
            prefetch_run(block.source + block.row_offsets[j + 4], min(block.columns * unit, 1024))
        source, target = block.source + block.row_offsets[j], block.buffer + j * unit
        for i in range(block.columns):
            if width:
                copy_ends(target + i * pitch, source + i * unit, unit, width)
            else:
                copy(target + i * pitch, source + i * unit, unit)


@compiled
def _read_units(block: Block, pitch: int, first_row: int, end_row: int) -> None:
    if block.unit < 2 or block.unit > 32:
        _read_rows(block, pitch, first_row, end_row, 0)
    elif block.unit <= 4:
        _read_rows(block, pitch, first_row, end_row, 2)
    elif block.unit <= 8:
        _read_rows(block, pitch, first_row, end_row, 4)
    elif block.unit <= 16:
        _read_rows(block, pitch, first_row, end_row, 8)
    else:
        _read_rows(block, pitch, first_row, end_row, 16)


@compiled
def move_units(block: Block) -> None:
    """Any block whose units are too short to copy straight to their places."""
    pitch = buffer_pitch(block.rows, block.unit)
    _read_units(block, pitch, np.int64(0), block.rows)
    _write_columns(block, pitch)


@compiled
def move_runs(block: Block, size: int) -> None:
    """A block of long units, of which the first `size` bytes are copied."""
    for i in range(block.columns):
        source, target = block.source + i * block.unit, block.target + block.column_offsets[i]
        for j in range(block.rows):
            store(target + j * block.unit, source + block.row_offsets[j], size, block.streaming)


def _tile_mover(unit: int) -> Mover:
    tile_columns, tile_rows = LANE_BYTES // unit, VECTOR_BYTES // unit

    @compiled
    def move_tiles(block: Block) -> None:
        pitch, run = buffer_pitch(block.rows, unit), block.columns * unit
        for j in range(0, block.rows, tile_rows):
            end_row = min(j + tile_rows, block.rows)
            # Offsets grow along the innermost axis only, so any row may be the last in memory.
            farthest = 0
            for row in range(j, j + tile_rows):
                farthest = max(farthest, block.row_offsets[row])
            if block.source + farthest + run + LANE_BYTES > block.source_end:
                _read_units(block, pitch, j, end_row)
                continue
            for row in range(end_row, min(end_row + tile_rows, block.rows)):
                prefetch_run(block.source + block.row_offsets[row], run)
            rows = pointer(address(block.row_offsets) + 8 * j, np.int64)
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
            source, target = block.source + j * ways * unit, block.target + j * unit
            if ways == 2:
                deinterleave(unit, 2, source, target, planes)
            elif ways == 3:
                deinterleave(unit, 3, source, target, planes)
            else:
                deinterleave(unit, 4, source, target, planes)

    return split


def _channel_merger(unit: int) -> Mover:
    step = VECTOR_BYTES // unit

    @compiled
    def merge(block: Block) -> None:
        ways, planes = block.rows, block.row_offsets
        for start in range(0, block.columns, step):
            i = min(start, block.columns - step)
            source, target = block.source + i * unit, block.target + i * ways * unit
            if ways == 2:
                interleave(unit, 2, source, planes, target)
            elif ways == 3:
                interleave(unit, 3, source, planes, target)
            else:
                interleave(unit, 4, source, planes, target)

    return merge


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
split_channels = _for_each_unit(_channel_splitter)
"""2 to 4 such columns whose rows follow each other, and so need no `row_offsets`."""
merge_channels = _for_each_unit(_channel_merger)
"""2 to 4 such rows whose columns follow each other, and so need no `column_offsets`."""
