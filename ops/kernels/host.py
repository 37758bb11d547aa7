"""A kernel's side of a call: its inputs, outputs, scratch memory, threads and errors.

Whatever fails ends the kernel there and then. So only the kernel's own function may use a `Call`,
not a task or a subroutine; but a task may take `local` memory.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Concatenate, ParamSpec

import numpy as np

from onnx_ferry.ops.compiler.control import defer, loop, otherwise, return_, when, while_
from onnx_ferry.ops.compiler.functions import (
    Argument,
    Closure,
    c_function,
    call_c,
    call_void,
    external,
    print_into,
    subroutine,
)
from onnx_ferry.ops.compiler.intrinsics import ceil_div, minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, clear, stack, string
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, address, i64, u8
from onnx_ferry.ops.compiler.values import Index, Value, as_value, select, variable
from onnx_ferry.ops.kernels.abi import CALL, MAX_RANK, MESSAGE_BYTES, TENSOR

TASK_BYTES = 1 << 17
"""Enough work to be worth handing to another thread."""
_LOCAL_BYTES = 1 << 11
_AS_SNPRINTF = 2

_Variant = ParamSpec("_Variant")


@dataclass(frozen=True)
class Tensor:
    data: Pointer
    rank: Value
    shape: Pointer

    @staticmethod
    def of(tensor: Record) -> "Tensor":
        return Tensor(tensor.pointer("data"), tensor["rank"], tensor.pointer("shape", i64))

    def size(self, start: Index = 0, end: Index | None = None) -> Value:
        """The number of elements in the axes from `start` to `end`."""
        size = variable(1)
        for axis in loop(start, self.rank if end is None else end):
            size *= self.shape[axis]
        return size.get()

    def resized(self, axis: Index, size: Index) -> Pointer:
        """A copy of the shape, with another size along one axis."""
        shape = stack(i64, MAX_RANK)
        for index in loop(self.rank):
            shape[index] = self.shape[index]
        shape[axis] = size
        return shape

    def has_shape(self, stated: Pointer) -> Value:
        """`stated` is a rank, and then the sizes."""
        same = variable(self.rank == stated[0])
        for axis in loop(minimum(self.rank, stated[0])):
            same &= self.shape[axis] == stated[axis + 1]
        return same.get()


class Call:
    def __init__(self, record: Record) -> None:
        self.record, self._function = record, current_function()
        self.parameters = record.pointer("parameters", i64)
        self.parameter_count = record["parameter_count"]
        self.input_count, self.output_count = record["input_count"], record["output_count"]

    def input(self, index: Index) -> Tensor:
        return Tensor.of(self.record.follow("inputs", TENSOR) + index)

    def callee(self, index: Index = 0) -> Pointer:
        return Pointer.at(self.record.pointer("callees", i64)[index])

    def output(self, index: Index, shape: Pointer, rank: Index) -> Pointer:
        """Make an output, and return its data."""
        data = new_output(self.record, as_value(index), shape, as_value(rank))
        self._end_if_failed()
        return Pointer.at(data)

    def scratch(self, element: Type, count: Index) -> Pointer:
        """Uninitialized memory, on a cache line, until the kernel ends."""
        data = new_scratch(self.record, as_value(count * element.size))
        self._end_if_failed()
        return Pointer.at(data, element)

    def local(self, *sizes: Index) -> list[Pointer]:
        """So many bytes each, on cache lines, until the task or the kernel's function ends."""
        return local_memory(self.record, sizes, return_)

    def require(self, condition: Value, message: str, *numbers: Index) -> None:
        """End with an error unless `condition` holds. `message` has a `{}` for each number."""
        self._check_place()
        with when(~condition):
            fail(self.record, message, *numbers)
            return_()

    def require_equal(self, first: Value, second: Index, message: str, *others: Index) -> None:
        """`message` has a `{}` for each of the two, and then for the others."""
        self.require(first == second, message, first, second, *others)

    def require_index(self, index: Value, wrap: Value, size: Value, entry: Value) -> None:
        """`wrap` is what is added to a negative index."""
        inside = (-wrap <= index.to(i64)) & (index.to(i64) < size)
        message = "index {} is out of range {}..{} (entry {} of the indices)"
        self.require(inside, message, index, -wrap, size - 1, entry)

    def require_shape(self, tensor: Tensor, stated: Pointer) -> None:
        self.require(tensor.has_shape(stated), "an input has another shape than the model states")

    def axis(self, axis: Value, rank: Value) -> Value:
        """`axis` counted from the front."""
        inside = (-rank <= axis) & (axis < rank)
        self.require(inside, "axis {} is out of range for rank {}", axis, rank)
        return select(axis < 0, axis + rank, axis)

    def parallel(self, count: Index) -> Iterator[Value]:
        """`loop(count)`, in any order and on the host's threads. Each turn is a *task*.

        A task reads the values around it, but sets no outer variable. `return_` ends the task.
        """
        task = Closure()
        with task.body() as index:
            yield index
        self.run_tasks(task, count)

    def run_tasks(self, task: Closure, count: Index) -> None:
        _run_tasks(self.record, task.function, as_value(count), task.data)
        self._end_if_failed()

    def parallel_ranges(self, total: Index, step: Index) -> Iterator[tuple[Value, Value]]:
        """A task for each `step` of `total` items, given their start and end."""
        for task in self.parallel(ceil_div(total, step)):
            yield task * step, minimum((task + 1) * step, total)

    def _end_if_failed(self) -> None:
        self._check_place()
        with when(self.record["failed"] != 0):
            return_()

    def _check_place(self) -> None:
        if current_function() is not self._function:
            raise TypeError("only a kernel's own function can end it, not a task or a subroutine")


def entry_point(
    kernel: Callable[Concatenate[Call, _Variant], None],
) -> Callable[Concatenate[Pointer, _Variant], None]:
    """Makes a module's `main` of `kernel(call, *variant)`, and frees its scratch memory."""

    def main(argument: Pointer, /, *variant: _Variant.args, **options: _Variant.kwargs) -> None:
        def run(start: Value) -> None:
            kernel(Call(Record(Pointer(start), CALL)), *variant, **options)

        call_void(c_function(run, address), argument)
        call = Record(argument, CALL)
        with while_(lambda: call["scratch"] != 0):
            block = call.pointer("scratch", i64)
            call["scratch"] = block[0]
            with when(call["reallocate"] != 0):
                call_c(call.pointer("reallocate"), argument, block, 0)
            with otherwise():
                call_void(external("free"), block)

    return main


def local_memory(call: Record, sizes: Sequence[Index], leave: Callable[[], None]) -> list[Pointer]:
    """What a stack of any size would give. Without memory, it fails the call and stages `leave`.

    Unlike the host's arena, `malloc` gives a thread back the block that is still in its cache.
    """
    *starts, total = accumulate(((x + CACHE_LINE - 1) & -CACHE_LINE for x in sizes), initial=0)
    memory, block = variable(stack(u8, _LOCAL_BYTES).word), variable(0)
    with when(total > _LOCAL_BYTES):
        block.set(call_c(external("malloc"), total + CACHE_LINE))
        with when(block == 0):
            fail(call, "out of memory for {} bytes", total)
            leave()
        memory.set((block + CACHE_LINE - 1) & -CACHE_LINE)

    def free() -> None:
        with when(block != 0):
            call_void(external("free"), block)

    defer(free)
    return [Pointer.at(memory) + start for start in starts]


def new_call(layout: np.dtype[np.void], **fields: Index | Pointer) -> Record:
    """A `CALL`, or a longer record that starts as one. All other fields are zero."""
    call = Record.on_stack(layout)
    clear(call.start, layout.itemsize)
    return call.update(**fields)


def fail(call: Record, message: str, *numbers: Index) -> None:
    words = [as_value(number).to(i64) for number in numbers]
    fail_as_printf(call, message.replace("%", "%%").replace("{}", "%lld"), *words)


def fail_as_printf(call: Record, template: str, *arguments: Argument) -> None:
    call["failed"] = 1
    if target().object_format == "COFF":
        _print_on_windows(call.pointer("message"), string(template), arguments)
    else:
        print_into(call.pointer("message"), MESSAGE_BYTES, string(template), *arguments)


@subroutine
def _print_on_windows(message: Pointer, template: Pointer, arguments: Sequence[Argument]) -> None:
    """There `snprintf` is a header's wrapper of this call, and a `va_list` is plain words."""
    words = stack(i64, len(arguments))
    for index, item in enumerate(arguments):
        value = item.word if isinstance(item, Pointer) else as_value(item)
        (words + index).view(value.type).store(value)
    place = message, MESSAGE_BYTES
    call_void(external("__stdio_common_vsprintf"), _AS_SNPRINTF, *place, template, 0, words)


@subroutine
def new_output(call: Record, index: Value, shape: Pointer, rank: Value) -> Value:
    with when(call["allocate_output"] != 0):
        return_(call_c(call.pointer("allocate_output"), call.start, index, shape, rank))
    tensor = call.follow("outputs", TENSOR) + index
    for axis in loop(rank):
        tensor.pointer("shape", i64)[axis] = shape[axis]
    return tensor["data"]


@subroutine
def new_scratch(call: Record, size: Value) -> Value:
    block = variable(0)
    with when(call["reallocate"] != 0):
        block.set(call_c(call.pointer("reallocate"), call.start, 0, size + 2 * CACHE_LINE))
    with otherwise():
        block.set(call_c(external("malloc"), size + 2 * CACHE_LINE))
    with when(block != 0):
        Pointer.at(block, i64)[0] = call["scratch"]
        call["scratch"] = block
    with otherwise(call["failed"] == 0):
        fail(call, "out of memory for {} bytes", size)
    return (block + 2 * CACHE_LINE - 1) & -CACHE_LINE


@subroutine
def _run_tasks(call: Record, task: Pointer, count: Value, data: Pointer) -> None:
    with when((count > 1) & (call["parallel_for"] != 0)):
        call_void(call.pointer("parallel_for"), call.start, task, count, data)
    with otherwise():
        for index in loop(count):
            call_void(task, data, index)
