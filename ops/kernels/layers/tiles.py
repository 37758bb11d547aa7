"""The inner loops of a product: sums that stay in registers until they are finished.

This is the callee of `convolve` and `multiply`, which take longer to compile but come in fewer
variants. Its own are the `Arithmetic` and the epilogue. It computes one block of a `JOB`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import break_, loop, when, while_
from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32, i16, i32, i64
from onnx_ferry.ops.compiler.values import Value, as_value, variable
from onnx_ferry.ops.kernels.layers.epilogues import OUTPUT, Finisher
from onnx_ferry.ops.kernels.layers.jobs import JOB
from onnx_ferry.ops.kernels.layers.variants import PART_TERMS, UNIT_BYTES, Arithmetic, Epilogue


@dataclass(frozen=True)
class _Runs:
    offsets: Pointer
    count: Value
    units: Value


def main(argument: Pointer, arithmetic: Arithmetic, epilogue: Epilogue) -> None:
    job, tile, is_float = Record(argument, JOB), arithmetic.tile, arithmetic.sums == f32
    finisher = Finisher(epilogue, job.follow("output", OUTPUT), job["channel"], tile.width)
    runs = _Runs(job.pointer("runs", i64), job["run_count"], job["run_units"])
    patch, panel = job.pointer("patch"), job.pointer("panel")
    sources, targets = job.pointer("sources", i64), job.pointer("targets", i64)
    pitch = tile.vectors * tile.lanes
    results, together = stack(arithmetic.sums, tile.rows * pitch), 1
    most = 1 if is_float else target().isa.vector_bytes // pitch  # They fill a register with bytes.
    while 2 * together <= most and tile.rows % (2 * together) == 0:
        together *= 2
    for first in loop(0, job["pixels"], tile.rows):
        windows = [patch + sources[first + row] for row in range(tile.rows)]
        _sum_tile(arithmetic, windows, runs, panel, results.view(arithmetic.sums * tile.lanes))
        # Floats have short epilogues, and unrolled they never leave the registers.
        for start in range(tile.rows) if is_float else loop(0, tile.rows, together):
            rows = [start + row for row in range(together)]
            sums = [(results + row * pitch).load(tile.width) for row in rows]
            finisher.finish(sums, [targets[first + row] for row in rows])


def _sum_tile(
    arithmetic: Arithmetic, windows: list[Pointer], runs: _Runs, panel: Pointer, results: Pointer
) -> None:
    tile, factor, is_wide = arithmetic.tile, arithmetic.factor, arithmetic.sums == i64
    vectors, vector = range(tile.vectors), (f32 if factor == f32 else i32) * tile.lanes
    initial, is_emptied = panel.view(results.element), is_wide or arithmetic.in_parts
    sums = {
        (row, v): variable(0, vector) if is_emptied else variable(initial[v])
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
            lanes.set(target().isa.add_products(lanes, x, factors[v], factor))

    def empty() -> None:
        for (row, v), lanes in sums.items():
            results[row * tile.vectors + v] += lanes.to(results.element)
            lanes.set(0)

    if is_emptied:
        for row, v in sums:
            results[row * tile.vectors + v] = initial[v]
    terms = variable(0)
    for run in _nonempty(runs.count):
        start = runs.offsets[run]
        if arithmetic.in_parts:
            for first in loop(0, runs.units, PART_TERMS):
                count = minimum(runs.units - first, PART_TERMS)
                for index in [0] if arithmetic.depthwise else _nonempty(count):
                    step(start + (first + index) * UNIT_BYTES)
                terms += count
                with when(terms > PART_TERMS // 2):
                    empty()
                    terms.set(0)
        else:
            for index in [0] if arithmetic.depthwise else _nonempty(runs.units):
                step(start + index * UNIT_BYTES)
        if is_wide:
            empty()
    if arithmetic.in_parts:
        empty()
    elif not is_wide:
        for (row, v), lanes in sums.items():
            results[row * tile.vectors + v] = lanes


def _nonempty(count: Value) -> Iterator[Value]:
    """`loop(count)`, with no path around its body for the registers to be shuffled on."""
    index = variable(0)
    with while_():
        yield index.get()
        index += 1
        with when(index == count):
            break_()
