"""Memory, as kernels see it: typed pointers with no bounds, and no need for alignment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from onnx_ferry.ops.compiler.intrinsics import intrinsic
from onnx_ferry.ops.compiler.module import current_function, current_module
from onnx_ferry.ops.compiler.types import Type, address, i64, u8
from onnx_ferry.ops.compiler.values import Index, Operand, Value, as_value, compute, constant

CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Pointer:
    """Indexed like an array of `element`, which may be a vector. `pointer + n` moves `n` on."""

    address: Value
    element: Type = u8

    @staticmethod
    def at(word: Index, element: Type = u8) -> Pointer:
        """From an address that is held as an integer."""
        return Pointer(as_value(word).to(address), element)

    @property
    def word(self) -> Value:
        """The address as an integer."""
        return self.address.to(i64)

    def view(self, element: Type) -> Pointer:
        return Pointer(self.address, element)

    def __add__(self, count: Index) -> Pointer:
        return Pointer(self._addresses(as_value(count)), self.element)

    def __getitem__(self, index: Index) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Index, value: Operand) -> None:
        (self + index).store(as_value(value, self.element))

    __iter__ = None  # Python would otherwise index it for ever.

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """The next `lanes` elements. Those outside `mask` are not touched, and read as zero."""
        type = self.element * lanes
        if mask is None:
            return compute(type, f"load {type.llvm}, {self.address.typed}, align 1")
        return intrinsic("masked.load", type, self.address, mask, constant(0, type))

    def store(self, value: Value, mask: Value | None = None) -> None:
        """Write a scalar, or all of a vector's lanes that are in `mask`."""
        value = as_value(value, self.element.element * value.type.lanes)
        operands = f"{value.typed}, {self.address.typed}"
        if mask is None:
            current_function().emit(f"store {operands}, align 1")
        else:
            current_function().emit(f"call void @llvm.masked.store({operands}, {mask.typed})")

    def gather(self, indices: Value, read_as: Type | None = None) -> Value:
        """The element at each lane of `indices`, or another type that begins there."""
        type = (read_as or self.element) * indices.type.lanes
        every_lane = constant(True, (indices == 0).type)
        return intrinsic(
            "masked.gather", type, self._addresses(indices), every_lane, constant(0, type)
        )

    def _addresses(self, indices: Value) -> Value:
        step = f"[{self.element.size} x i8]"  # LLVM would pad a vector to a power of two.
        operands = f"{self.address.typed}, {indices.to(i64).typed}"
        return compute(address * indices.type.lanes, f"getelementptr {step}, {operands}")


@dataclass(frozen=True, eq=False)
class Record:
    """A struct of 64-bit words, laid out as a NumPy structured type."""

    start: Pointer
    layout: np.dtype[np.void]

    @staticmethod
    def on_stack(layout: np.dtype[np.void], count: int = 1) -> Record:
        return Record(stack(u8, count * layout.itemsize), layout)

    @staticmethod
    def at(word: Index, layout: np.dtype[np.void]) -> Record:
        return Record(Pointer.at(word), layout)

    @property
    def end(self) -> Pointer:
        """The words that follow it."""
        return (self + 1).start.view(i64)

    def field(self, name: str) -> Pointer:
        assert self.layout.fields is not None
        return (self.start.view(u8) + self.layout.fields[name][1]).view(i64)

    def __getitem__(self, name: str) -> Value:
        return self.field(name)[0]

    def __setitem__(self, name: str, value: Index | Pointer) -> None:
        self.field(name)[0] = value.word if isinstance(value, Pointer) else value

    def update(self, **fields: Index | Pointer) -> Record:
        for name, value in fields.items():
            self[name] = value
        return self

    def pointer(self, name: str, element: Type = u8) -> Pointer:
        """What a field points to."""
        return Pointer(self.field(name).view(address)[0], element)

    def follow(self, name: str, layout: np.dtype[np.void]) -> Record:
        """The record that a field points to."""
        return Record(self.pointer(name), layout)

    def __add__(self, count: Index) -> Record:
        return Record(self.start.view(u8) + count * self.layout.itemsize, self.layout)


def stack(element: Type, count: int = 1) -> Pointer:
    """Uninitialized memory, on a cache line, that is the same each time around a loop."""
    function, size = current_function(), count * element.size
    function.stack_bytes += size + -size % CACHE_LINE
    name = function.compute(f"alloca i8, i64 {size:d}, align {CACHE_LINE}", in_prologue=True)
    return Pointer(Value(address, name, function.scopes[-1]), element)


def table(array: npt.NDArray[Any]) -> Pointer:
    """A constant array in the module itself."""
    escaped = "".join(f"\\{byte:02x}" for byte in array.tobytes())
    memory = _global(f'constant [{array.nbytes} x i8] c"{escaped}"')
    return memory.view(Type.of(array.dtype))


def string(text: str) -> Pointer:
    """A constant C string."""
    return table(np.frombuffer(text.encode() + b"\0", np.uint8))


def static(size: int) -> Pointer:
    """Bytes that start as zeros, and last as long as the code."""
    return _global(f"global [{size} x i8] zeroinitializer")


def memcpy(target: Pointer, source: Pointer, size: Index) -> None:
    """Copy `size` bytes that don't overlap. With a constant size, this is a load and a store."""
    operands = f"{target.address.typed}, {source.address.typed}, {as_value(size, i64).typed}"
    current_function().emit(f"call void @llvm.memcpy({operands}, i1 false)")


def clear(target: Pointer, count: Index) -> None:
    """Set `count` elements to zero."""
    size = as_value(count * target.element.size, i64)
    current_function().emit(
        f"call void @llvm.memset({target.address.typed}, i8 0, {size.typed}, i1 false)"
    )


def prefetch(source: Pointer) -> None:
    """Start loading a cache line. Any address is harmless."""
    current_function().emit(
        f"call void @llvm.prefetch({source.address.typed}, i32 0, i32 3, i32 1)"
    )


def stream_line(target: Pointer, source: Pointer) -> None:
    """Copy a cache line to the start of one, without reading that first. Needs a `fence`."""
    line = source.view(i64).load(CACHE_LINE // 8)
    current_function().emit(
        f"store {line.typed}, {target.address.typed}, align {CACHE_LINE}, !nontemporal !{{i32 1}}"
    )


def fence() -> None:
    """Make this thread's streamed lines visible to the others."""
    current_function().emit("fence seq_cst")


def _global(definition: str) -> Pointer:
    module = current_module()
    name = "@" + module.new_name("data")
    module.definitions.append(f"{name} = private {definition}, align {CACHE_LINE}")
    return Pointer(Value(address, name))
