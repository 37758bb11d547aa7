"""The inner loops of a product: sums that stay in registers until they are finished.

This is the callee of `convolve` and `multiply`, which take longer to compile but come in fewer
variants. Its own are the `Arithmetic` and the epilogue. It computes one block of a `JOB`.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Final

from onnx_ferry.ops.compiler.control import break_, cases, loop, when, while_
from onnx_ferry.ops.compiler.intrinsics import ceil_div, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, prefetch, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32, i16, i32, i64
from onnx_ferry.ops.compiler.values import Index, Value, select, shuffle, variable
from onnx_ferry.ops.kernels.layers.epilogues import OUTPUT, Finisher
from onnx_ferry.ops.kernels.layers.jobs import JOB
from onnx_ferry.ops.kernels.layers.variants import PART_TERMS, UNIT_BYTES, Arithmetic, Epilogue

_RESCALE_STEPS: Final = 20
"""Enough for one Rescale."""


@dataclass(frozen=True)
class _Block:
    runs: Pointer
    """Their offsets."""
    run_count: Value
    run_units: Value
    panel: Pointer
    ahead: Value
    """The address of weights that are needed soon,"""
    pace: Value
    """and how far each step moves it."""


def main(argument: Pointer, arithmetic: Arithmetic, epilogue: Epilogue) -> None:
    job, tile = Record(argument, JOB), arithmetic.tile
    finisher = Finisher(epilogue, job.follow("output", OUTPUT), job["channel"], tile.width)
    patch, panel, pitch = job.pointer("patch"), job.pointer("panel"), tile.vectors * tile.lanes
    step_bytes = arithmetic.step_terms * pitch * arithmetic.weight.size
    pixels = job["pixels"]
    pace = ceil_div(step_bytes, ceil_div(pixels, tile.rows))
    ahead = variable((panel + job["panel_bytes"]).word)
    block = _Block(job.pointer("runs", i64), job["run_count"], job["run_units"], panel, ahead, pace)
    sources, targets = job.pointer("sources", i64), job.pointer("targets", i64)
    results = stack(arithmetic.sums, tile.rows * pitch)
    vectors = results.view(arithmetic.sums * tile.lanes)

    def sum_rows(first: Value, count: int) -> None:
        windows = [patch + sources[first + row] for row in range(count)]
        _sum_tile(arithmetic, windows, block, vectors)

    together, short = finisher.pixels_at_once(tile.rows), 2 * tile.rows // 3
    for first in loop(0, pixels, tile.rows):
        if arithmetic.has_short_tiles:
            last = minimum(tile.rows, pixels - first) - 1
            count = select(last >= short, tile.rows, select(last > 0, short, 1))
            for choice in cases(count, (tile.rows, short, 1)):
                sum_rows(first, choice)
            starts: Iterable[Index] = loop(0, last + 1, together)
        else:
            sum_rows(first, tile.rows)
            starts = (range if _is_short(arithmetic, epilogue) else loop)(0, tile.rows, together)
        for start in starts:
            rows = [start + row for row in range(together)]
            rows = [minimum(row, last) for row in rows] if arithmetic.has_short_tiles else rows
            sums = [(results + row * pitch).load(tile.width) for row in rows]
            finisher.finish(sums, [targets[first + row] for row in rows])


def _is_short(arithmetic: Arithmetic, epilogue: Epilogue) -> bool:
    """Whether the epilogue is worth unrolling, so that the sums never leave the registers."""
    if arithmetic.sums == i32:
        return target().isa.multiplies_high and len(epilogue.program.steps) <= _RESCALE_STEPS
    return arithmetic.sums == f32 and not arithmetic.in_parts


def _sum_tile(
    arithmetic: Arithmetic, windows: list[Pointer], block: _Block, results: Pointer
) -> None:
    tile, factor, is_wide = arithmetic.tile, arithmetic.factor, arithmetic.sums == i64
    vectors, vector = range(tile.vectors), (f32 if factor == f32 else i32) * tile.lanes
    initial, is_emptied = block.panel.view(results.element), is_wide or arithmetic.in_parts
    isa, side = target().isa, arithmetic.side
    sums = {
        (row, v): variable(0, vector) if is_emptied else variable(_part([initial[v]] * side, row))
        for row in range(len(windows))
        for v in vectors
    }
    packed, units = arithmetic.weight * (vector.size // factor.size), range(arithmetic.step_units)
    weights = Pointer(variable((initial + tile.vectors).address), packed)
    pairs = isa.pair_product(tile.lanes) if arithmetic.pair_units else None

    def factors_at(index: int) -> Value:
        return (weights[index].to(i16) if factor == i16 else weights[index]).view(vector)

    def from_memory(places: list[Pointer]) -> None:
        """The weights stay in registers, and each unit is spread as it is loaded."""
        factors = [*map(factors_at, range(len(units) * tile.vectors))]
        for (row, v), lanes in sums.items():
            if arithmetic.depthwise:
                x = [places[row].view(vector)[v]]
            else:
                x = [isa.spread(places[row][i], 0, factor, tile.lanes) for i in units]
            if pairs:
                products = map(pairs.multiply, x, factors[v :: tile.vectors])
                lanes.set(pairs.add(lanes, reduce(operator.add, products)))
            else:
                lanes.set(isa.add_products(lanes, x[0], factors[v], factor))

    def from_lanes(places: list[Pointer]) -> None:
        """The rows' units stay in registers, and the weights pass through one."""
        rows = [place.load(arithmetic.loaded_units) for place in places]
        dot = isa.dot_product(factor.size, tile.lanes, side)
        for unit, v, part in itertools.product(units[::side], vectors, range(side)):
            w = factors_at(unit * tile.vectors + v * side + part)
            for first in range(0, len(rows), side):
                lanes = sums[first + part, v]
                if dot and side > 1:
                    picks = [i * len(units) + unit + j for i in range(side) for j in range(side)]
                    lanes.set(dot.add(lanes, shuffle(rows[first : first + side], picks), w))
                else:
                    x = isa.spread(rows[first], unit, factor, tile.lanes)
                    lanes.set(isa.add_products(lanes, x, w, factor))

    def step(offset: Value) -> None:
        if arithmetic.prefetches and len(windows) > 1:  # One row already waits for memory.
            prefetch(Pointer.at(block.ahead))
            block.ahead.set(block.ahead + block.pace)
        places = [(window + offset).view(vector.element) for window in windows]
        (from_lanes if arithmetic.lane_units else from_memory)(places)
        weights.address.set((weights + len(units) * tile.vectors).address)

    def empty() -> None:
        for (row, v), lanes in sums.items():
            results[row * tile.vectors + v] += lanes.to(results.element)
            lanes.set(0)

    if is_emptied:
        for row, v in sums:
            results[row * tile.vectors + v] = initial[v]
    terms = variable(0)
    for run in _nonempty(block.run_count):
        start = block.runs[run]
        if arithmetic.in_parts:
            for first in loop(0, block.run_units, PART_TERMS):
                count = minimum(block.run_units - first, PART_TERMS)
                for index in [0] if arithmetic.depthwise else _nonempty(count, len(units)):
                    step(start + (first + index) * UNIT_BYTES)
                terms += count
                with when(terms > PART_TERMS // 2):
                    empty()
                    terms.set(0)
        else:
            for index in [0] if arithmetic.depthwise else _nonempty(block.run_units, len(units)):
                step(start + index * UNIT_BYTES)
        if is_wide:
            empty()
    if arithmetic.has_extra_steps:
        with while_(lambda: weights.view(i32)[0] >= 0):  # See `packing.panels`.
            run, unit = (weights.view(i32)[index].to(i64) for index in (0, 1))
            weights.address.set((weights + 1).address)
            step(block.runs[run] + unit * UNIT_BYTES)
            if is_wide:
                empty()
    if arithmetic.in_parts:
        empty()
    elif not is_wide:
        for row, v in sums:
            square = [sums[row - row % side + other, v] for other in range(side)]
            results[row * tile.vectors + v] = _part(square, row)


def _part(vectors: list[Value], row: int) -> Value:
    """A piece of each vector, by the row's place among as many. With a matrix instruction, this
    turns some rows' vectors into its squares of sums, and those back."""
    lanes, side = vectors[0].type.lanes, len(vectors)
    picks = [i for i in range(side * lanes) if i % lanes * side // lanes == row % side]
    return shuffle(vectors, picks) if side > 1 else vectors[0]


def _nonempty(count: Value, step: int = 1) -> Iterator[Value]:
    """`loop(0, count, step)`, with no path around its body for the registers to be shuffled on."""
    index = variable(0)
    with while_():
        yield index.get()
        index += step
        with when(index == count):
            break_()
