"""BatchGather. Variant: the index size.

Parameters: the element size, axis, batch_dims, wrap_negative, and 1 if a bad index gives zeros.
"""

from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import cases, loop, otherwise, when, while_
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum, wrapped
from onnx_ferry.ops.compiler.memory import (
    CACHE_LINE,
    Pointer,
    clear,
    fence,
    memcpy,
    prefetch,
    stack,
)
from onnx_ferry.ops.compiler.types import i64, signed, u8, u64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.copying import STREAMING_BYTES, store
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, Tensor, entry_point

_ROW_COST = 16
"""What finding a row costs, in bytes copied."""
_PREFETCH_BYTES = 512
"""How much of a row to ask for; the processor sees the rest coming."""


@dataclass(frozen=True)
class _Table:
    rows: Pointer
    size: Value
    row_bytes: Value
    wrap: Value
    """What is added to a negative index."""
    saw_bad_index: Pointer


@entry_point
def main(call: Call, index_size: int) -> None:
    values, indices = call.input(0), call.input(1)
    element_size, given_axis, given_batch, wraps, zeros = (call.parameters[i] for i in range(5))
    axis = call.axis(given_axis, values.rank)
    batch_dims = select(given_batch < 0, given_batch + indices.rank, given_batch)
    call.require(
        (batch_dims >= 0) & (batch_dims <= minimum(axis, indices.rank)),
        "batch_dims {} must not exceed axis {} or the indices' rank {}",
        *(given_batch, axis, indices.rank),
    )
    target = _output(call, values, indices, axis, batch_dims)

    # Tables of `size` rows, and `width` indices for each, which a batch's tables share.
    size, width = values.shape[axis], indices.size(batch_dims)
    positions = indices.data.view(signed(index_size))
    row_bytes, rows = element_size * values.size(axis + 1), values.size(0, axis) * width
    tables_per_batch, wrap = values.size(batch_dims, axis), size * wraps
    streaming = rows * row_bytes >= STREAMING_BYTES
    # Copying checks the indices; with nothing to copy they are still to be checked.
    suspect = stack(i64)
    suspect[0] = (rows * row_bytes == 0).to(i64)
    step = ceil_div(TASK_BYTES, row_bytes + _ROW_COST)
    for start, end in call.parallel_ranges(select(row_bytes == 0, 0, rows), step):
        row, (number, first) = variable(start), map(variable, divmod(start, width))
        batch, tables_done = map(variable, divmod(number, tables_per_batch))
        with while_(lambda: row < end):
            count = minimum(width - first, end - row)
            table = _Table(values.data + number * size * row_bytes, size, row_bytes, wrap, suspect)
            span = table, positions + (batch * width + first), count, target + row * row_bytes
            for word_size in cases(row_bytes, (1, 2, 4, 8)):
                _copy_words(*span, word_size)
            with otherwise():
                _copy_rows(*span, streaming & (row_bytes % CACHE_LINE == 0))
            row += count
            number += 1
            first.set(0)
            tables_done += 1
            with when(tables_done == tables_per_batch):
                batch += 1
                tables_done.set(0)
        with when(streaming):
            fence()

    with when((suspect[0] != 0) & (zeros == 0)):
        for entry in loop(indices.size()):
            call.require_index(positions[entry], wrap, size, entry)


def _output(call: Call, values: Tensor, indices: Tensor, axis: Value, batch_dims: Value) -> Pointer:
    for index in loop(batch_dims):
        message = "the batch sizes of values and indices differ: {} and {} on axis {}"
        call.require_equal(values.shape[index], indices.shape[index], message, index)
    shape, added = stack(i64, 2 * MAX_RANK), indices.rank - batch_dims
    for index in loop(values.rank):
        shape[select(index > axis, index + added - 1, index)] = values.shape[index]
    for index in loop(added):
        shape[axis + index] = indices.shape[batch_dims + index]
    return call.output(0, shape, values.rank + added - 1)


@subroutine
def _copy_words(table: _Table, indices: Pointer, count: Value, target: Pointer, size: int) -> None:
    def take(row: Value, index: Value) -> None:
        memcpy(target + row * size, table.rows + index.to(i64) * size, size)

    # Where int8 indices wrap around 256 rows, any index's bits are a valid row.
    with when((table.wrap == 256) & (indices.element.size == 1)):
        for row in loop(count, widen=True):
            take(row, indices.view(u8)[row])
    with otherwise():
        least, largest = variable(indices[0]), variable(indices[0])
        for row in loop(count, widen=True):  # In vectors, this costs less than a branch a row.
            least.set(minimum(least, indices[row]))
            largest.set(maximum(largest, indices[row]))
        with when((least >= 0) & (largest.to(i64) < table.size)):
            for row in loop(count, widen=True):
                take(row, indices[row])
        with otherwise():
            for row in loop(count):
                index = wrapped(indices[row], table.wrap)
                with when(index.to(u64) < table.size.to(u64)):
                    take(row, index)
                with otherwise():
                    _refuse(table, target + row * size)


@subroutine
def _copy_rows(
    table: _Table, indices: Pointer, count: Value, target: Pointer, streaming: Value
) -> None:
    size = table.row_bytes
    distance, wanted = minimum(2 + 2048 // size, 16), minimum(size, _PREFETCH_BYTES)
    for row in loop(count):
        with when(row + distance < count):
            ahead = table.rows + indices[row + distance].to(i64) * size
            prefetch(ahead + (wanted - 1))
            for offset in loop(0, wanted, CACHE_LINE):
                prefetch(ahead + offset)
        index = wrapped(indices[row], table.wrap)
        with when(index.to(u64) < table.size.to(u64)):
            store(target + row * size, table.rows + index * size, size, streaming)
        with otherwise():
            _refuse(table, target + row * size)


def _refuse(table: _Table, row: Pointer) -> None:
    table.saw_bad_index[0] = 1
    clear(row, table.row_bytes)
