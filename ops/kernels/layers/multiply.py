"""Products of two stacks of matrices, neither of them constant.

Variant: their element types, the factors' and the tile. Settings: a `PRODUCT`. Each job
centres some rows of the first factor, and packs the second one block at a time.
"""

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, clear, stack
from onnx_ferry.ops.compiler.types import Type, f32, i64
from onnx_ferry.ops.compiler.values import Value, shuffle
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import make_output
from onnx_ferry.ops.kernels.layers.jobs import Job
from onnx_ferry.ops.kernels.layers.patches import convert, interleaved
from onnx_ferry.ops.kernels.layers.variants import PRODUCT, UNIT_BYTES, Tile


@entry_point
def main(call: Call, a_type: Type, b_type: Type, factor: Type, tile: Tile) -> None:
    a, b, settings = call.input(0), call.input(1), Record(call.parameters, PRODUCT)
    terms, columns, rank = settings["terms"], settings["columns"], a.rank
    call.require((rank == b.rank) & (rank > 1), "can't multiply ranks {} and {}", rank, b.rank)
    given = a.shape[rank - 1], b.shape[rank - 2], b.shape[rank - 1]
    call.require(
        (given[0] == terms) & (given[1] == terms) & (given[2] == columns),
        "expected {} terms and {} columns, got {} and {} terms and {} columns",
        *(terms, columns, *given),
    )
    for axis in loop(rank - 2):
        call.require_equal(a.shape[axis], b.shape[axis], "expected one batch size, got {} and {}")
    batch, height = a.size(0, rank - 2), a.shape[rank - 2]
    output = make_output(call, settings, 2, a.resized(rank - 1, columns), rank)

    callee, job_rows = call.callee(), settings["job_rows"]
    bands, units = ceil_div(height, job_rows), ceil_div(terms * factor.size, UNIT_BYTES)
    runs = stack(i64)
    runs[0] = 0
    for jobs in call.parallel_ranges(batch * bands, settings["jobs_per_task"]):
        job = Job(callee, output, runs, 1, units)
        line = factor * (tile.vectors * tile.lanes * UNIT_BYTES // factor.size)
        centred_bytes = 0 if factor == f32 else (job_rows * terms + 1) * factor.size
        packed, centred = call.local((units + 1) * line.size, centred_bytes)
        panel, memory = packed.view(line), centred.view(factor)
        clear(panel, 1)
        for number in loop(*jobs):
            index, band = divmod(number, bands)
            first = index * height + band * job_rows
            rows = minimum(job_rows, height - band * job_rows)
            job.list_pixels("sources", (1, rows), 0, 0, terms * factor.size)
            job.list_pixels("targets", (1, rows), first, 0, 1)
            left = a.data.view(a_type) + first * terms
            if factor == f32:
                memory = left
            else:
                zero = settings["a_zero"].to(factor)
                convert(memory, left, rows * terms, lambda x: x.to(factor) - zero)
            for start in loop(0, columns, tile.width):
                column = minimum(start, columns - tile.width)
                matrix = b.data.view(b_type) + (index * terms * columns + column)
                _pack(panel + 1, matrix, settings, tile)
                job.run_block(memory, panel, column)


def _pack(panel: Pointer, matrix: Pointer, settings: Record, tile: Tile) -> None:
    terms, factor = settings["terms"], panel.element.element

    def row(term: Value) -> Value:
        return (matrix + term * settings["columns"]).load(tile.width)

    if factor == f32:
        for term in loop(terms):
            panel[term] = interleaved([row(term)], tile)
        return
    zero = settings["b_zero"].to(matrix.element)

    def put(unit: Value, pair: list[Value]) -> None:
        panel[unit] = interleaved(pair, tile).to(factor) - zero.to(factor)

    for unit in loop(terms >> 1):
        put(unit, [row(2 * unit), row(2 * unit + 1)])
    with when(terms & 1 != 0):
        put(terms >> 1, [row(terms - 1), shuffle([zero], [0] * tile.width)])
