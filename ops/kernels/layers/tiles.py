"""The inner loops of a product: sums that stay in registers until they are finished.

This is the callee of `convolve` and `multiply`, which take longer to compile but come in fewer
variants. Its own are the `Arithmetic` and the epilogue. It computes one block of a `JOB`.
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

from onnx_ferry.ops.compiler.control import break_, cases, loop, when, while_
from onnx_ferry.ops.compiler.intrinsics import ceil_div, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, prefetch, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32, i16, i32, i64
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels.layers.epilogues import OUTPUT, Finisher
from onnx_ferry.ops.kernels.layers.jobs import JOB
from onnx_ferry.ops.kernels.layers.variants import PART_TERMS, UNIT_BYTES, Arithmetic, Epilogue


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
            # Short epilogues of floats never leave the registers, if they are unrolled.
            is_unrolled = arithmetic.sums == f32 and not arithmetic.in_parts
            starts = (range if is_unrolled else loop)(0, tile.rows, together)
        for start in starts:
            rows = [start + row for row in range(together)]
            rows = [minimum(row, last) for row in rows] if arithmetic.has_short_tiles else rows
            sums = [(results + row * pitch).load(tile.width) for row in rows]
            finisher.finish(sums, [targets[first + row] for row in rows])


def _sum_tile(
    arithmetic: Arithmetic, windows: list[Pointer], block: _Block, results: Pointer
) -> None:
    tile, factor, is_wide = arithmetic.tile, arithmetic.factor, arithmetic.sums == i64
    vectors, vector = range(tile.vectors), (f32 if factor == f32 else i32) * tile.lanes
    initial, is_emptied = block.panel.view(results.element), is_wide or arithmetic.in_parts
    sums = {
        (row, v): variable(0, vector) if is_emptied else variable(initial[v])
        for row in range(len(windows))
        for v in vectors
    }
    packed, units = arithmetic.weight * (vector.size // factor.size), range(arithmetic.step_units)
    weights = Pointer(variable((initial + tile.vectors).address), packed)
    pairs = target().isa.pair_product(tile.lanes) if arithmetic.pair_units else None

    def step(offset: Value) -> None:
        loaded = [weights[index] for index in range(len(units) * tile.vectors)]
        factors = [(w.to(i16) if factor == i16 else w).view(vector) for w in loaded]
        weights.address.set((weights + len(loaded)).address)
        if arithmetic.prefetches and len(windows) > 1:  # One row already waits for memory.
            prefetch(Pointer.at(block.ahead))
            block.ahead.set(block.ahead + block.pace)
        for (row, v), lanes in sums.items():
            window = (windows[row] + offset).view(
                vector if arithmetic.depthwise else vector.element
            )
            x = [window[v] if arithmetic.depthwise else as_value(window[i], vector) for i in units]
            if pairs:
                products = map(pairs.multiply, x, factors[v :: tile.vectors])
                lanes.set(pairs.add(lanes, reduce(operator.add, products)))
            else:
                lanes.set(target().isa.add_products(lanes, x[0], factors[v], factor))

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
                for index in [0] if arithmetic.depthwise else _nonempty(count):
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
    if pairs:
        with while_(lambda: weights.view(i32)[0] >= 0):  # See `packing.panels`.
            run, unit = (weights.view(i32)[index].to(i64) for index in (0, 1))
            weights.address.set((weights + 1).address)
            step(block.runs[run] + unit * UNIT_BYTES)
    if arithmetic.in_parts:
        empty()
    elif not is_wide:
        for (row, v), lanes in sums.items():
            results[row * tile.vectors + v] = lanes


def _nonempty(count: Value, step: int = 1) -> Iterator[Value]:
    """`loop(0, count, step)`, with no path around its body for the registers to be shuffled on."""
    index = variable(0)
    with while_():
        yield index.get()
        index += step
        with when(index == count):
            break_()
