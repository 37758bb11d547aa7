"""The memory functions that numba's code calls, so that a kernel needs none of numba's libraries.

They know their thread's current call, and so do two things that numba's own can't: they free what
an exception leaves behind, and they let the function build its result in the host's output.
"""

from collections.abc import Callable
from typing import Final

from onnx_ferry.ops.compiler.control import otherwise, return_, when, while_
from onnx_ferry.ops.compiler.functions import c_function, call_c, call_void, external, subroutine
from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, clear, memcpy, stack, static
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.types import Type, address, i32, i64, u8
from onnx_ferry.ops.compiler.values import Value, as_value, compute
from onnx_ferry.ops.kernels.abi import words

_BLOCK: Final = words("previous", "next", "allocation", "size")
"""What lies just before each block's data. The blocks of a call form a ring."""
STATE: Final = words("previous", "next", "output", "output_size", "lent", "text", "end", "template")
"""A call's: the start of its ring, the output that it may lend, and its message so far."""
_OWNER: Final = words("references", "destructor", "resizes", "data", "size", "allocator")
"""numba's `MemInfo`."""


class Heap:
    """Making one adds the functions to the program."""

    def __init__(self) -> None:
        self._key = static(8).view(i64)  # Of the thread's state, plus one.
        self._allocate = subroutine(self._stage_allocate)
        self._free = subroutine(self._stage_free)
        for safe in ("", "_safe"):  # The safe ones differ only in filling memory with a pattern.
            _export(f"NRT_MemInfo_alloc{safe}", self._owner, i64)
            _export(f"NRT_MemInfo_alloc_dtor{safe}", self._owner, i64, address)
            _export(f"NRT_MemInfo_alloc{safe}_aligned", self._array_owner, i64, i32)
        _export("NRT_MemInfo_new_varsize", self._list_owner, i64)
        _export("NRT_MemInfo_new_varsize_dtor", self._list_owner, i64, address)
        _export("NRT_MemInfo_varsize_realloc", self._resize, address, i64)
        _export("NRT_MemInfo_call_dtor", self._destroy, address)
        _export("NRT_Allocate", lambda size: self._allocate(size).to(address), i64)
        _export("NRT_Free", lambda data: self._free(data.to(i64)), address)

    def state(self) -> Record:
        found = call_c(external("pthread_getspecific"), self._key[0] - 1, result=address)
        return Record(Pointer(found), STATE)

    def open(self) -> Value:
        """Start this thread's call. Gives whether that worked."""
        state, key = Record(stack(u8, STATE.itemsize), STATE), stack(i64)
        clear(state.start, STATE.itemsize)
        state["previous"] = state["next"] = state.start
        key[0] = 0
        with when(self._key[0] == 0), when(_succeeds("pthread_key_create", key, 0)):
            # Of the threads that get here at once, the first one's key counts.
            swap = f"{self._key.address.typed}, i64 0, {(key[0] + 1).typed} seq_cst seq_cst"
            current_function().compute(f"cmpxchg {swap}")
        known = compute(i64, f"load atomic i64, {self._key.address.typed} acquire, align 8")
        return _succeeds("pthread_setspecific", known - 1, state.start)

    def close(self) -> None:
        state = self.state()
        with while_(lambda: state["next"] != state.start.word):
            self._free(state["next"] + _BLOCK.itemsize)

    def _stage_allocate(self, size: Value) -> Value:
        with when(size < 0):
            return_(0)
        allocation = call_c(external("malloc"), size + 2 * CACHE_LINE, result=address).to(i64)
        with when(allocation == 0):
            return_(0)
        data, state = (allocation + 2 * CACHE_LINE - 1) & -CACHE_LINE, self.state()
        block = _block(data)
        block["allocation"], block["size"] = allocation, size
        block["previous"], block["next"] = state.start, state["next"]
        Record(state.pointer("next"), _BLOCK)["previous"] = block.start
        state["next"] = block.start
        return data

    def _stage_free(self, data: Value) -> None:
        state, block = self.state(), _block(data)
        with when(data == 0):
            return_()
        with when(data == state["output"]):
            state["lent"] = 0
            return_()
        Record(block.pointer("previous"), _BLOCK)["next"] = block["next"]
        Record(block.pointer("next"), _BLOCK)["previous"] = block["previous"]
        call_void(external("free"), block.pointer("allocation"))

    def _owner(self, size: Value, destructor: Value | None = None, resizes: int = 0) -> Value:
        return self._own(self._allocate(size), size, destructor, resizes)

    def _list_owner(self, size: Value, destructor: Value | None = None) -> Value:
        return self._owner(size, destructor, resizes=1)

    def _array_owner(self, size: Value, _alignment: Value) -> Value:
        state = self.state()
        with when((state["output"] != 0) & (state["lent"] == 0) & (size == state["output_size"])):
            state["lent"] = 1
            return_(self._own(state["output"], size, None, 0))
        return self._owner(size)

    def _own(self, data: Value, size: Value, destructor: Value | None, resizes: int) -> Value:
        start = self._allocate(as_value(_OWNER.itemsize))
        with when((start == 0) | (data == 0)):
            return_(as_value(0).to(address))
        owner = Record(Pointer.at(start), _OWNER)
        owner["references"], owner["resizes"], owner["allocator"] = 1, resizes, 0
        owner["data"], owner["size"] = data, size
        owner["destructor"] = 0 if destructor is None else destructor.to(i64)
        return owner.start.address

    def _resize(self, start: Value, size: Value) -> Value:
        owner, data = Record(Pointer(start), _OWNER), self._allocate(size)
        with when(data != 0):
            kept = minimum(size, _block(owner["data"])["size"])
            memcpy(Pointer.at(data), owner.pointer("data"), kept)
            self._free(owner["data"])
            owner["data"], owner["size"] = data, size
        return data.to(address)

    def _destroy(self, start: Value) -> None:
        owner = Record(Pointer(start), _OWNER)
        destructor, data = owner.pointer("destructor"), owner.pointer("data")
        with when(owner["destructor"] != 0):
            with when(owner["resizes"] != 0):
                call_void(destructor, data)
            with otherwise():
                call_void(destructor, data, owner["size"], Pointer.at(0))
        self._free(data.word)
        self._free(owner.start.word)


def _export(name: str, body: Callable[..., Value | None], *parameters: Type) -> None:
    c_function(body, *parameters, export=name)


def _block(data: Value) -> Record:
    return Record(Pointer.at(data - _BLOCK.itemsize), _BLOCK)


def _succeeds(function: str, *arguments: Pointer | Value | int) -> Value:
    return call_c(external(function), *arguments, result=i32) == 0
