"""BatchGather. Variant: the index size.

Parameters: the element size, axis, batch_dims, wrap_negative, and 1 if a bad index gives zeros.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.copying import STREAMING_BYTES, copy, store
from onnx_ferry.ops.kernels.host import (
    CACHE_LINE,
    ceil_div,
    entry_point,
    fail,
    input_tensor,
    output,
    parallel,
    parameters,
    product,
    resolve_axis,
)
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    advance,
    c_string,
    clear,
    closure,
    compiled,
    divide,
    fence,
    int64,
    memcpy,
    pointer,
    prefetch,
    stack,
)

_SHAPE_WORDS = 2 * MAX_RANK
_TASK_COST = 1 << 17
_ROW_COST = 16
"""What finding a row costs, in bytes copied."""
_PREFETCH_BYTES = 512
"""How much of a row to ask for; the processor sees the rest coming."""


class _Job(NamedTuple):
    """Tables of `size` rows, and for each `width` indices that `tables_per_batch` of them share."""

    values: int
    indices: Pointer
    target: int
    row_bytes: int
    size: int
    width: int
    tables_per_batch: int
    wrap: int
    """What is added to a negative index."""
    every_byte: bool
    """Whether int8 indices wrap around 256 rows, so that any index's bits are a valid row."""
    rows: int
    rows_per_task: int
    saw_bad_index: Pointer


_Span = tuple[int, Pointer, int, int]
"""Rows from one table: the table, their indices, their number and their target."""


def specialize(index_size: int) -> Callable[[int], None]:
    index_type = np.dtype(f"i{index_size}").type

    @compiled
    def gather(call: Record) -> None:
        _gather(call, pointer(input_tensor(call, 1)[0], index_type), index_size)

    return entry_point(gather)


@compiled
def _gather(call: Record, indices: Pointer, index_size: int) -> None:
    values, rank, shape = input_tensor(call, 0)
    _, index_rank, index_shape = input_tensor(call, 1)
    given = parameters(call)
    axis = resolve_axis(call, given[1], rank)
    batch_dims = given[2] + index_rank if given[2] < 0 else given[2]
    if call.failed:
        return
    if not 0 <= batch_dims <= min(axis, index_rank):
        template = c_string("batch_dims %lld must not exceed axis %lld or the indices' rank %lld")
        fail(call, template, (given[2], axis, index_rank))
        return
    for index in range(batch_dims):
        if shape[index] != index_shape[index]:
            template = c_string(
                "the batch sizes of values and indices differ on axis %lld: %lld and %lld"
            )
            fail(call, template, (index, shape[index], index_shape[index]))
            return

    gathered, added = stack(_SHAPE_WORDS), index_rank - batch_dims
    for index in range(rank):
        gathered[index + (added - 1) * (index > axis)] = shape[index]
    for index in range(added):
        gathered[axis + index] = index_shape[batch_dims + index]
    target = output(call, 0, gathered, rank + added - 1)
    if call.failed:
        return

    size, width = shape[axis], product(index_shape, batch_dims, index_rank)
    row_bytes, rows = given[0] * product(shape, axis + 1, rank), product(shape, 0, axis) * width
    wrap, rows_per_task = size * given[3], ceil_div(_TASK_COST, row_bytes + _ROW_COST)
    # Copying checks the indices; with nothing to copy they are still to be checked.
    suspect = stack(1)
    suspect[0] = rows * row_bytes == 0
    if not suspect[0]:
        tables_per_batch = product(shape, batch_dims, axis)
        job = _Job(
            values,
            indices,
            target,
            row_bytes,
            size,
            width,
            tables_per_batch,
            wrap,
            index_size == 1 and wrap == 256,
            rows,
            rows_per_task,
            suspect,
        )
        parallel(call, ceil_div(rows, rows_per_task), closure(_task, (job,)))
    if suspect[0] and not given[4]:
        for position in range(product(index_shape, 0, index_rank)):
            if not -wrap <= indices[position] < size:
                template = c_string(
                    "index %lld is out of range %lld..%lld (entry %lld of the indices)"
                )
                fail(call, template, (indices[position], -wrap, size - 1, position))
                return


@compiled
def _task(index: int, job: _Job) -> None:
    row, row_bytes = index * job.rows_per_task, job.row_bytes
    end = min(row + job.rows_per_task, job.rows)
    table, first = divide(row, job.width)
    batch, tables_done = divide(table, job.tables_per_batch)
    while row < end:
        count = min(job.width - first, end - row)
        span = (
            job.values + table * job.size * row_bytes,
            advance(job.indices, batch * job.width + first),
            count,
            job.target + row * row_bytes,
        )
        if row_bytes == 1:
            _copy_1(job, span)
        elif row_bytes == 2:
            _copy_2(job, span)
        elif row_bytes == 4:
            _copy_4(job, span)
        elif row_bytes == 8:
            _copy_8(job, span)
        else:
            _copy_rows(job, span)
        row, table, first, tables_done = row + count, table + 1, 0, tables_done + 1
        if tables_done == job.tables_per_batch:
            batch, tables_done = batch + 1, 0
    if job.rows * row_bytes >= STREAMING_BYTES:
        fence()


@compiled
def _copy_unusual(job: _Job, table: int, index: int, target: int) -> None:
    """The row of an index that is negative or too large."""
    if -job.wrap <= index < 0:
        copy(target, table + (index + job.size) * job.row_bytes, job.row_bytes)
    else:
        job.saw_bad_index[0] = 1
        clear(target, job.row_bytes)


def _word_copier(row_bytes: int) -> Callable[[_Job, _Span], None]:
    @compiled
    def copy_words(job: _Job, span: _Span) -> None:
        table, indices, count, target = span
        if job.every_byte:
            places = pointer(address(indices), np.uint8)
            for row in range(count):
                memcpy(target + row * row_bytes, table + int64(places[row]) * row_bytes, row_bytes)
            return
        least = largest = indices[0]
        for row in range(count):  # In vectors, this costs less than a branch for each row.
            least, largest = min(least, indices[row]), max(largest, indices[row])
        if least >= 0 and largest < job.size:
            for row in range(count):
                memcpy(target + row * row_bytes, table + indices[row] * row_bytes, row_bytes)
            return
        for row in range(count):
            index = int64(indices[row])
            index += (index >> 63) & job.wrap  # A branch on the sign would be a coin toss.
            if np.uint64(index) < np.uint64(job.size):
                memcpy(target + row * row_bytes, table + index * row_bytes, row_bytes)
            else:
                _copy_unusual(job, table, indices[row], target + row * row_bytes)

    return copy_words


_copy_1, _copy_2, _copy_4, _copy_8 = map(_word_copier, (1, 2, 4, 8))


@compiled
def _copy_rows(job: _Job, span: _Span) -> None:
    table, indices, count, target = span
    row_bytes = job.row_bytes
    streaming = job.rows * row_bytes >= STREAMING_BYTES and row_bytes % CACHE_LINE == 0
    distance, wanted = min(2 + 2048 // row_bytes, 16), min(row_bytes, _PREFETCH_BYTES)
    for row in range(count):
        if row + distance < count:
            ahead = table + indices[row + distance] * row_bytes
            prefetch(ahead + wanted - 1)
            for offset in range(0, wanted, CACHE_LINE):
                prefetch(ahead + offset)
        if np.uint64(indices[row]) < np.uint64(job.size):
            store(target + row * row_bytes, table + indices[row] * row_bytes, row_bytes, streaming)
        else:
            _copy_unusual(job, table, indices[row], target + row * row_bytes)
