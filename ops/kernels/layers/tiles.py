"""The inner loops of a product: sums that stay in registers until they are finished."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import break_, loop, when, while_
from onnx_ferry.ops.compiler.memory import Pointer, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32, i16, i32, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, constant, variable
from onnx_ferry.ops.kernels.layers.epilogues import Block
from onnx_ferry.ops.kernels.layers.products import add_products
from onnx_ferry.ops.kernels.layers.variants import (
    MOST_PATCH_PIXELS,
    MOST_ROWS,
    UNIT_BYTES,
    Arithmetic,
)


@dataclass(frozen=True)
class Runs:
    """The stretches of units, all of one length, that make up a window."""

    offsets: Pointer
    """In bytes, from a window's first unit."""
    count: Index
    units: Value


class PixelList:
    """A number for each pixel of a job. The last repeats, for a tile that reaches beyond it."""

    def __init__(self) -> None:
        self.numbers = stack(i64, MOST_PATCH_PIXELS + 2 * MOST_ROWS)

    def fill(self, rows: Index, columns: Value, first: Index, down: Index, across: Index) -> None:
        ramp = constant(range(MOST_ROWS), i64) * across
        for row in loop(rows):
            for column in loop(0, columns, MOST_ROWS):
                start = first + row * down + column * across
                (self.numbers + (row * columns + column)).store(ramp + start)
        last = first + (rows - 1) * down + (columns - 1) * across
        (self.numbers + rows * columns).store(as_value(last, i64 * MOST_ROWS))


@dataclass(frozen=True)
class Job:
    patch: Pointer
    runs: Runs
    pixels: Value
    sources: PixelList
    """Where each pixel's window starts in the patch, in bytes."""
    targets: PixelList
    """Which pixel of the output each is."""


def multiply(arithmetic: Arithmetic, job: Job, panel: Pointer, block: Block) -> None:
    """One block of channels. `panel` holds their initial sums, then their weights."""
    tile, is_float = arithmetic.tile, arithmetic.sums == f32
    pitch = tile.vectors * tile.lanes
    results, together = stack(arithmetic.sums, tile.rows * pitch), 1
    while not is_float and tile.rows % (2 * together) == 0 and 2 * together * pitch <= _long():
        together *= 2
    for first in loop(0, job.pixels, tile.rows):
        windows = [job.patch + job.sources.numbers[first + row] for row in range(tile.rows)]
        _sum_tile(arithmetic, windows, job.runs, panel, results.view(arithmetic.sums * tile.lanes))
        # Floats have short epilogues, and unrolled they never leave the registers.
        for start in range(tile.rows) if is_float else loop(0, tile.rows, together):
            rows = [start + row for row in range(together)]
            sums = [(results + row * pitch).load(tile.width) for row in rows]
            block.finish(sums, [job.targets.numbers[first + row] for row in rows])


def _long() -> int:
    """So many lanes make a register of bytes."""
    return target().vector_bytes


def _sum_tile(
    arithmetic: Arithmetic, windows: list[Pointer], runs: Runs, panel: Pointer, results: Pointer
) -> None:
    tile, factor, is_wide = arithmetic.tile, arithmetic.factor, arithmetic.sums == i64
    vectors, vector = range(tile.vectors), (f32 if factor == f32 else i32) * tile.lanes
    initial = panel.view(results.element)
    sums = {
        (row, v): variable(0, vector) if is_wide else variable(initial[v])
        for row in range(tile.rows)
        for v in vectors
    }
    packed = arithmetic.weight * (vector.size // factor.size)
    weights = Pointer(variable((initial + tile.vectors).address), packed)

    def step(offset: Value) -> None:
        loaded = [weights[v] for v in vectors]
        factors = [(w.to(i16) if factor == i16 else w).view(vector) for w in loaded]
        weights.address.set((weights + tile.vectors).address)
        for (row, v), lanes in sums.items():
            units = (windows[row] + offset).view(vector if arithmetic.depthwise else vector.element)
            x = units[v] if arithmetic.depthwise else as_value(units[0], vector)
            lanes.set(add_products(lanes, x, factors[v], factor))

    if is_wide:
        for row, v in sums:
            results[row * tile.vectors + v] = initial[v]
    for run in _nonempty(runs.count):
        start = runs.offsets[run]
        for index in [0] if arithmetic.depthwise else _nonempty(runs.units):
            step(start + index * UNIT_BYTES)
        if is_wide:
            for (row, v), lanes in sums.items():
                results[row * tile.vectors + v] += lanes.to(i64)
                lanes.set(0)
    if not is_wide:
        for (row, v), lanes in sums.items():
            results[row * tile.vectors + v] = lanes


def _nonempty(count: Index) -> Iterator[Value]:
    """`loop(count)`, with no path around its body for the registers to be shuffled on."""
    index = variable(0)
    with while_():
        yield index.get()
        index += 1
        with when(index == count):
            break_()
