"""Transposing one block, small enough for the cache.

A block has `rows` runs in the source, at `source + row_offsets[j]`, each of `columns` units.
Unit `i` of run `j` becomes unit `j` of the run at `target + column_offsets[i]`.

Blocks pass through a buffer. Both sides of memory then see whole runs, one after the other, and
strides that are powers of two can't make the rows of a tile evict each other.
"""

from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import cases, continue_, loop, otherwise, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, memcpy, prefetch
from onnx_ferry.ops.compiler.types import unsigned
from onnx_ferry.ops.compiler.values import Index, Value, variable
from onnx_ferry.ops.kernels.copying import copy, prefetch_run, store
from onnx_ferry.ops.kernels.shuffles import (
    LANE_BYTES,
    VECTOR_BYTES,
    interleave,
    max_ways,
    transpose_tile,
)

ROW_PADDING = VECTOR_BYTES
"""Tiles read this many entries past the end of `row_offsets`, which must repeat a valid one."""
_UNIT_ROWS = 8
"""Short units are read from this many rows at a time."""
_RUN_ROWS = 4
"""Likewise long ones, from few enough for the processor to follow."""


@dataclass(frozen=True)
class Block:
    source: Pointer
    row_offsets: Pointer
    rows: Value
    farthest_row: Value
    """The largest of `row_offsets`."""
    target: Pointer
    column_offsets: Pointer
    columns: Value
    unit: Value
    readable: Value
    """Tiles read past the end of a run, but never more than this many bytes from `source`."""
    buffer: Pointer
    streaming: Value

    def row(self, j: Index) -> Pointer:
        return self.source + self.row_offsets[j]

    def column(self, i: Index) -> Pointer:
        return self.target + self.column_offsets[i]


def buffer_pitch(rows: Value, unit: Index) -> Value:
    """The distance between columns in the buffer: an odd number of cache lines."""
    return (ceil_div(rows * unit + VECTOR_BYTES, CACHE_LINE) | 1) * CACHE_LINE


def largest(offsets: Pointer, count: Index) -> Value:
    result = variable(0)
    for index in loop(count):
        result.set(maximum(result, offsets[index]))
    return result.get()


@subroutine
def move_units(block: Block) -> None:
    """Any block whose units are too short to copy straight to their places."""
    pitch = buffer_pitch(block.rows, block.unit)
    for j in loop(0, block.rows, _UNIT_ROWS):
        _read_units(block, pitch, j, minimum(j + _UNIT_ROWS, block.rows))
    _write_columns(block, pitch)


@subroutine
def move_runs(block: Block, size: Value) -> None:
    """A block of long units, of which the first `size` bytes are copied."""
    for first in loop(0, block.rows, _RUN_ROWS):
        for i in loop(block.columns):
            target, skipped = block.column(i), i * block.unit
            for j in loop(first, minimum(first + _RUN_ROWS, block.rows)):
                with when(j + _RUN_ROWS < block.rows):
                    prefetch_run(block.row(j + _RUN_ROWS) + skipped, minimum(size, 256))
                store(target + j * block.unit, block.row(j) + skipped, size, block.streaming)


@subroutine
def move_tiles(block: Block, unit: int) -> None:
    """Any block whose units are 1, 2, 4 or 8 bytes."""
    word, tile_columns, tile_rows = unsigned(unit), LANE_BYTES // unit, VECTOR_BYTES // unit
    pitch, run = buffer_pitch(block.rows, unit), block.columns * unit
    room = block.readable - run - LANE_BYTES
    for j in loop(0, block.rows, tile_rows):
        end_row, offsets = minimum(j + tile_rows, block.rows), block.row_offsets + j
        with when(block.farthest_row > room), when(largest(offsets, tile_rows) > room):
            _read_units(block, pitch, j, end_row)
            continue_()
        with when(offsets[1] - offsets[0] > CACHE_LINE):  # Else the processor sees them coming.
            for row in loop(end_row, minimum(end_row + tile_rows, block.rows)):
                prefetch_run(block.row(row), run)
        for i in loop(0, block.columns, tile_columns):
            source, target = block.source + i * unit, block.buffer + (i * pitch + j * unit)
            tile = [(source + offsets[k]).view(word).load(tile_columns) for k in range(tile_rows)]
            for k, column in enumerate(transpose_tile(tile)):
                (target + k * pitch).view(word).store(column)
    _write_columns(block, pitch)


def pick_units(block: Block, unit: int) -> None:
    """One column of such units."""
    target = block.column(0)
    for j in loop(block.rows, widen=True):
        memcpy(target + j * unit, block.row(j), unit)


@subroutine
def split_channels(block: Block, unit: int) -> None:
    """A few such columns whose rows follow each other, and so need no `row_offsets`."""
    word, step = unsigned(unit), VECTOR_BYTES // unit
    for ways in cases(block.columns, range(2, max_ways(unit) + 1)):
        planes = [block.column(i).view(word) for i in range(ways)]
        for start in loop(0, block.rows, step):
            j = minimum(start, block.rows - step)  # The last vector overlaps the one before.
            mixed = (block.source.view(word) + j * ways).load(step * ways)
            for plane, vector in zip(planes, [mixed[i::ways] for i in range(ways)], strict=True):
                (plane + j).store(vector)


@subroutine
def merge_channels(block: Block, unit: int) -> None:
    """A few such rows whose columns follow each other, and so need no `column_offsets`."""
    word, step = unsigned(unit), VECTOR_BYTES // unit
    for ways in cases(block.rows, range(2, max_ways(unit) + 1)):
        planes = [block.row(j).view(word) for j in range(ways)]
        for start in loop(0, block.columns, step):
            i = minimum(start, block.columns - step)
            mixed = interleave([(plane + i).load(step) for plane in planes])
            (block.target.view(word) + i * ways).store(mixed)


@subroutine
def _read_units(block: Block, pitch: Value, first_row: Value, end_row: Value) -> None:
    """Move a few rows' units into the buffer one by one. Scattered loads overlap; stores don't."""
    unit, run = block.unit, block.columns * block.unit
    for j in loop(end_row, minimum(2 * end_row - first_row, block.rows)):
        prefetch_run(block.row(j), minimum(run, 1024))
    farthest = largest(block.row_offsets + first_row, end_row - first_row)
    # The next row will overwrite what a wide move writes too much.
    wide = (unit <= LANE_BYTES) & (farthest + run + LANE_BYTES <= block.readable)
    for i in loop(block.columns):
        source, target = block.source + i * unit, block.buffer + i * pitch
        with when(wide):
            for j in loop(first_row, end_row, widen=True):
                memcpy(target + j * unit, source + block.row_offsets[j], LANE_BYTES)
        with otherwise():
            for j in loop(first_row, end_row):
                copy(target + j * unit, source + block.row_offsets[j], unit)


@subroutine
def _write_columns(block: Block, pitch: Value) -> None:
    size = block.rows * block.unit
    for i in loop(block.columns):
        # Partly written lines must be read first, even when streaming.
        with when(i + 4 < block.columns):
            ahead = block.column(i + 4)
            with when(~block.streaming):
                prefetch_run(ahead, minimum(size, 8 * CACHE_LINE))
            with otherwise((ahead.word | size) & (CACHE_LINE - 1) != 0):
                prefetch(ahead)
                prefetch(ahead + (size - 1))
        store(block.column(i), block.buffer + i * pitch, size, block.streaming)
