"""Products of two stacks of matrices, neither of them constant.

Variant: their element types, the factors' and the tile. Settings: a `PRODUCT`. Callees: `tiles`,
and perhaps those of a `COLUMN`, for matrices narrower than the tile. Each job centres some rows of
the first factor, and packs the second one block at a time.
"""

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, clear, stack
from onnx_ferry.ops.compiler.types import Type, f32, i64
from onnx_ferry.ops.compiler.values import Value, shuffle
from onnx_ferry.ops.kernels.broadcasting import batch_of, common_batch, own_index
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import make_output
from onnx_ferry.ops.kernels.layers.jobs import Job
from onnx_ferry.ops.kernels.layers.patches import convert, interleaved
from onnx_ferry.ops.kernels.layers.tiling import TASK_STEPS
from onnx_ferry.ops.kernels.layers.variants import COLUMN, PRODUCT, UNIT_BYTES, Tile


@entry_point
def main(call: Call, a_type: Type, b_type: Type, factor: Type, tile: Tile) -> None:
    a, b, settings = call.input(0), call.input(1), Record(call.parameters, PRODUCT)
    rank = a.rank
    call.require((rank == b.rank) & (rank > 1), "can't multiply ranks {} and {}", rank, b.rank)
    height, terms, columns = a.shape[rank - 2], a.shape[rank - 1], b.shape[rank - 1]
    call.require_equal(terms, b.shape[rank - 2], "can't multiply {} columns by {} rows")
    stated = settings["columns"]
    call.require((stated < 0) | (stated == columns), "expected {} columns, got {}", stated, columns)
    batch = common_batch(call, batch_of(a), batch_of(b))
    batch.shape[rank - 2], batch.shape[rank - 1] = height, columns
    output = make_output(call, settings, 2, batch.shape, rank)

    is_narrow, job_rows = columns < tile.width, settings["job_rows"]
    callee, bands = (
        call.callee(is_narrow.to(i64) & (stated < 0).to(i64)),
        ceil_div(height, job_rows),
    )
    units = maximum(ceil_div(terms * factor.size, UNIT_BYTES), 1)
    steps = minimum(job_rows, height) * units * columns // tile.lanes + 1
    runs = stack(i64)
    runs[0] = 0
    for jobs in call.parallel_ranges(batch.size() * bands, ceil_div(TASK_STEPS, steps)):
        job = Job(callee, output, runs, 1, units)
        line_bytes = tile.vectors * tile.lanes * UNIT_BYTES
        centred_bytes = 0 if factor == f32 else (job_rows * terms + 2) * factor.size
        panel, centred = call.local((units + 1) * line_bytes, centred_bytes)
        clear(panel, 2 * line_bytes)  # The initial sums, and the one unit that no terms have.
        for number in loop(*jobs):
            index, band = divmod(number, bands)
            rows = minimum(job_rows, height - band * job_rows)
            job.list_pixels("sources", (1, rows), 0, 0, terms * factor.size)
            job.list_pixels("targets", (1, rows), index * height + band * job_rows, 0, 1)
            first, second = (own_index(index, batch, batch_of(x)) for x in (a, b))
            memory = left = a.data.view(a_type) + (first * height + band * job_rows) * terms
            if factor != f32:
                zero, memory = settings["a_zero"].to(factor), centred.view(factor)
                convert(memory, left, rows * terms, lambda x: x.to(factor) - zero)
            matrix = b.data.view(b_type) + second * terms * columns

            def multiply(block: Tile) -> None:
                line = factor * (block.vectors * block.lanes * UNIT_BYTES // factor.size)
                for start in loop(0, columns, block.width):
                    column, zero = minimum(start, columns - block.width), settings["b_zero"]
                    _pack(panel.view(line) + 1, matrix + column, terms, columns, zero, block)
                    job.run_block(memory, panel, column)

            with when(is_narrow):
                multiply(COLUMN)
            with otherwise():
                multiply(tile)


def _pack(
    panel: Pointer, matrix: Pointer, terms: Value, columns: Value, zero: Value, tile: Tile
) -> None:
    factor = panel.element.element

    def row(term: Value) -> Value:
        return (matrix + term * columns).load(tile.width)

    if factor == f32:
        for term in loop(terms):
            panel[term] = interleaved([row(term)], tile)
        return
    zero = zero.to(matrix.element)

    def put(unit: Value, pair: list[Value]) -> None:
        panel[unit] = interleaved(pair, tile).to(factor) - zero.to(factor)

    for unit in loop(terms >> 1):
        put(unit, [row(2 * unit), row(2 * unit + 1)])
    with when(terms & 1 != 0):
        put(terms >> 1, [row(terms - 1), shuffle([zero], [0] * tile.width)])
