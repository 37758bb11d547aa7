"""A kernel's side of a call: its inputs, outputs, scratch memory, threads and errors.

Whatever can fail sets `call.failed`; a kernel checks that before it touches the memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, TENSOR
from onnx_ferry.ops.kernels.machine import (
    Pointer,
    Record,
    address,
    c_string,
    call_c,
    compiled,
    divide,
    inlined,
    library_function,
    pointer,
    print_into,
    record,
)

TENSOR_BYTES = TENSOR.itemsize
CACHE_LINE = 64
TASK_BYTES = 1 << 17
"""Enough work to be worth handing to another thread."""


def entry_point(kernel: Callable[[Record], None]) -> Callable[[int], None]:
    """What `specialize` returns: a `compiled` kernel that cleans up after itself."""

    @compiled
    def entry(call_address: int) -> None:
        call = record(call_address, CALL)
        kernel(call)
        while call.scratch:
            block = call.scratch
            call.scratch = pointer(block, np.int64)[0]
            _reallocate(call, block, 0)

    return entry


@inlined
def fail(call: Record, template: int, numbers: tuple[int, ...]) -> None:
    """End the call with an error. `template` is a `c_string` with a `%lld` for each number."""
    call.failed = 1
    print_into(call.message, MESSAGE_BYTES, template, numbers)


@inlined
def input_tensor(call: Record, index: int) -> tuple[int, int, Pointer]:
    """An input's data, rank and shape."""
    tensor = record(call.inputs + index * TENSOR_BYTES, TENSOR)
    return tensor.data, tensor.rank, pointer(tensor.shape, np.int64)


@inlined
def parameters(call: Record) -> Pointer:
    return pointer(call.parameters, np.int64)


@compiled
def output(call: Record, index: int, shape: Pointer, rank: int) -> int:
    """Make an output, and return its data."""
    if call.failed:
        return 0
    if call.allocate_output:
        return int(call_c(call.allocate_output, (address(call), index, address(shape), rank)))
    tensor = record(call.outputs + index * TENSOR_BYTES, TENSOR)
    for axis in range(rank):
        pointer(tensor.shape, np.int64)[axis] = shape[axis]
    return int(tensor.data)


@compiled
def scratch(call: Record, size: int) -> int:
    """Uninitialized memory, on a cache line, until the kernel returns."""
    block = 0 if call.failed else _reallocate(call, 0, size + 2 * CACHE_LINE)
    if not block:
        if not call.failed:
            fail(call, c_string("out of memory for %lld bytes"), (size,))
        return 0
    pointer(block, np.int64)[0] = call.scratch
    call.scratch = block
    return (block + 2 * CACHE_LINE - 1) & -CACHE_LINE


@compiled
def _reallocate(call: Record, old: int, size: int) -> int:
    if call.reallocate:
        return int(call_c(call.reallocate, (address(call), old, size)))
    if size:
        return int(call_c(library_function("malloc"), (size,)))
    call_c(library_function("free"), (old,))
    return 0


@compiled
def parallel(call: Record, count: int, task: Any) -> None:
    """Run the `closure` for each index below `count`, in any order, on the host's threads."""
    function, data = task
    if count > 1 and call.parallel_for:
        call_c(call.parallel_for, (address(call), function, count, data))
    else:
        for index in range(count):
            call_c(function, (data, index))


@compiled
def resolve_axis(call: Record, axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        fail(call, c_string("axis %lld is out of range for rank %lld"), (axis, rank))
        return 0
    return axis + rank if axis < 0 else axis


@inlined
def product(shape: Pointer, start: int, end: int) -> int:
    size = 1
    for axis in range(start, end):
        size *= shape[axis]
    return size


@inlined
def ceil_div(dividend: int, divisor: int) -> int:
    return int(divide(dividend + divisor - 1, divisor)[0])
