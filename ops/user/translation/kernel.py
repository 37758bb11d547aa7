"""The kernel that is being staged: how it fails, and the memory of its arrays."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Final

from onnx_ferry.ops.compiler.context import holding
from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when, while_
from onnx_ferry.ops.compiler.functions import Closure, call_c, call_void, external, subroutine
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, clear, memcpy, stack
from onnx_ferry.ops.compiler.types import address, i64, u8
from onnx_ferry.ops.compiler.values import Value, as_value, variable
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, words
from onnx_ferry.ops.kernels.host import Call, fail_as_printf
from onnx_ferry.ops.user.translation.objects import Strided, UnsupportedError, parts

HEAP: Final = words("newest", "output", "output_size", "lent")
"""Each allocation begins with the address of the one before. The host's output serves as one while
it is `lent`, so that a result is often built in place."""
_TASK_BYTES: Final = CALL.itemsize + HEAP.itemsize + MESSAGE_BYTES

_current: ContextVar["Translation"] = ContextVar("kernel")


@dataclass
class Translation:
    name: str
    call: Record
    heap: Record
    bounds_check: bool
    exact: bool
    """Whether it must also match NumPy where NumPy's answer depends on the processor."""
    loops: list[tuple[str, str]] = field(default_factory=list)
    """NumPy's own that it calls, by ufunc and types. Each is two callees: code and data."""
    warnings: list[str] = field(default_factory=list)
    line: int = 0
    _troubled: Value = field(init=False, default_factory=lambda: variable(False))
    _scratch: dict[tuple[str, int], str] = field(init=False, default_factory=dict)
    _trouble: str = field(init=False, default="")
    _allocated: bool = field(init=False, default=False)

    def staging(self) -> AbstractContextManager["Translation"]:
        return holding(_current, self)

    def fail(self, template: str, *numbers: Value) -> None:
        """`template` is `printf`'s."""
        fail_as_printf(self.call, f"{self.name}: {template}", *numbers)
        return_()

    def note(self, condition: Value, message: str) -> None:
        """Fail at the end of this step unless `condition` holds. A loop can still be vectorized."""
        self._troubled |= ~condition
        self._trouble = message

    def allocate(self, size: Value) -> tuple[Value, Value]:
        """The address of `size` bytes, and their owner."""
        self._allocated = True
        owner = _allocate(self.heap, size)
        require(owner != 0, "MemoryError")
        data = variable((owner + CACHE_LINE) & -CACHE_LINE)
        with when(owner == self.heap["output"]):
            data.set(owner)
        return data.get(), owner

    def scratch(self, role: str, count: int) -> Pointer:
        """Words for one call's arguments. Calls share them, so that the stack stays small."""
        if (role, count) not in self._scratch:
            self._scratch[role, count] = stack(i64, count).address.name
        return Pointer(Value(address, self._scratch[role, count]), i64)

    def end_step(self, live: object) -> None:
        """Make the checks that were noted, and free every array that is not in `live`."""
        if self._trouble:
            require(~self._troubled, self._trouble)
        if self._allocated:
            owners = [x.owner for x in parts(live, Strided)]
            kept = self.scratch("owners", len(owners))
            for index, owner in enumerate(owners):
                kept[index] = owner
            _sweep(self.heap, kept, as_value(len(owners)))
        self._trouble, self._allocated = "", False

    def tasks(self, count: Callable[[], Value], most: int) -> Iterator[Value]:
        """A loop on the host's threads, whose turns may fail and allocate. The first failure, in
        the loop's order, is the kernel's. `count` is asked for once the body is staged."""
        memory = Pointer.at(self.allocate(as_value(most * _TASK_BYTES))[0])

        def own(index: Value) -> tuple[Record, Record]:
            call = Record(memory + index * _TASK_BYTES, CALL)
            return call, Record(call.end, HEAP)

        with (task := Closure()).body() as index:
            call, heap = own(index)
            memcpy(call.start, self.call.start, CALL.itemsize)
            clear(heap.start.view(u8), HEAP.itemsize)
            call.update(message=heap.end, parallel_for=0)
            with replace(self, call=call, heap=heap).staging():
                yield index
            free_all(heap)
        Call(self.call).run_tasks(task, total := count())
        for back in loop(total):
            call, heap = own(total - 1 - back)
            with when(call["failed"] != 0):
                free_all(heap)
                self.call["failed"] = 1
                memcpy(self.call.pointer("message"), heap.end, MESSAGE_BYTES)
        with when(self.call["failed"] != 0):
            return_()


def kernel() -> Translation:
    return _current.get()


def require(condition: Value | bool, message: str) -> None:
    with when(~as_value(condition)):
        kernel().fail(f"{message.replace('%', '%%')} (line {kernel().line})")


def leave_to_numpy(condition: Value) -> None:
    """Under `condition` several answers are right, and only NumPy knows which it gives."""
    if kernel().exact:
        kernel().note(~condition, "the answer depends on how NumPy was built")


def approximate(thing: str) -> None:
    if kernel().exact:
        raise UnsupportedError(f"{thing}, whose last bits may differ (compile=True allows it)")


@subroutine
def _allocate(heap: Record, size: Value) -> Value:
    with when((heap["output"] != 0) & (heap["lent"] == 0) & (size == heap["output_size"])):
        heap["lent"] = 1
        return_(heap["output"])
    block = call_c(external("malloc"), size + CACHE_LINE)
    with when(block != 0):
        Pointer.at(block, i64)[0] = heap["newest"]
        heap["newest"] = block
    return block


def free_all(heap: Record) -> None:
    _sweep(heap, heap.start.view(i64), as_value(0))


@subroutine
def _sweep(heap: Record, kept: Pointer, count: Value) -> None:
    def is_kept(owner: Value) -> Value:
        found = variable(False)
        for index in loop(count):
            found |= kept[index] == owner
        return found

    heap["lent"] = is_kept(heap["output"]).to(i64)
    link = Pointer(variable(heap.field("newest").address), i64)
    with while_(lambda: link[0] != 0):
        block = Pointer.at(link[0], i64)
        with when(is_kept(block.word)):
            link.address.set(block.address)
        with otherwise():
            link[0] = block[0]
            call_void(external("free"), block)
