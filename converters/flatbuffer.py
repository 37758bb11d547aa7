"""Reading FlatBuffers tables by slot number, with no generated code."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import flatbuffers
import numpy as np

from onnx_ferry.converters.limits import READS_PER_BYTE, SPARE_READS
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array

_TABLE_BYTES = 32  # About what a table with a few fields takes up.
_SCALARS = {
    name: struct.Struct(f"<{code}")
    for name, code in zip(
        ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64"],
        "?bBhHiIqQfd",
        strict=True,
    )
}


@contextmanager
def _inside_file() -> Iterator[None]:
    try:
        yield
    except (struct.error, OverflowError, TypeError, ValueError):
        raise FerryError("the file is cut short or damaged: an offset points outside it") from None


class _File:
    """Caps what is read: offsets may share a target, so a small file can describe a huge tree."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = READS_PER_BYTE * len(data) + SPARE_READS

    def view(self, start: int, kind: str, length: int) -> Array:
        items = np.frombuffer(self.data, _SCALARS[kind].format, length, start)
        self.charge(items.nbytes)
        return items

    def charge(self, byte_count: int) -> None:
        self._allowance -= byte_count
        if self._allowance < 0:
            raise FerryError("the file is damaged: its tables point at the same data over and over")


class Table:
    """One table. An absent field reads as its default, an empty vector or None."""

    def __init__(self, file: _File, position: int) -> None:
        self._file, self._data = file, file.data
        file.charge(_TABLE_BYTES)
        with _inside_file():
            self._table = flatbuffers.Table(file.data, position)

    @classmethod
    def root(cls, data: bytes) -> Self:
        with _inside_file():
            return cls(_File(data), _SCALARS["u32"].unpack_from(data)[0])

    def scalar(self, slot: int, kind: str, default: float = 0) -> Any:
        with _inside_file():
            offset = self._offset(slot)
            if not offset:
                return bool(default) if kind == "bool" else default
            return _SCALARS[kind].unpack_from(self._data, self._table.Pos + offset)[0]

    def vector(self, slot: int, kind: str) -> Array:
        """A read-only view of the file."""
        with _inside_file():
            start, length = self._extent(slot)
            return self._file.view(start, kind, length)

    def bytes_at(self, start: int, length: int) -> Array:
        """A read-only view of any part of the file."""
        with _inside_file():
            return self._file.view(start, "u8", length)

    def string(self, slot: int) -> str:
        return self.vector(slot, "u8").tobytes().decode(errors="replace")

    def strings(self, slot: int) -> list[str]:
        return [self._string_at(position) for position in self._targets(slot)]

    def table(self, slot: int) -> Self | None:
        with _inside_file():
            offset = self._offset(slot)
            if not offset:
                return None
            return type(self)(self._file, self._table.Indirect(self._table.Pos + offset))

    def tables(self, slot: int) -> list[Self]:
        return [type(self)(self._file, position) for position in self._targets(slot)]

    def record(self, layout: str) -> dict[str, Any]:
        """Read the fields that `layout` lists in slot order: "axis:i32 pads:i64[] eps:f32=0.1".

        A kind is a scalar's, `str` or `table`; `[]` makes it a list. `_` skips a slot.
        """
        return {name: self._field(*field) for name, field in _parse(layout).items()}

    def _field(self, slot: int, kind: str, default: float) -> Any:
        match kind:
            case "str":
                return self.string(slot)
            case "str[]":
                return self.strings(slot)
            case "table":
                return self.table(slot)
            case "table[]":
                return self.tables(slot)
        if kind.endswith("[]"):
            return self.vector(slot, kind[:-2]).tolist()
        return self.scalar(slot, kind, default)

    def _offset(self, slot: int) -> int:
        return int(self._table.Offset(4 + 2 * slot))

    def _extent(self, slot: int) -> tuple[int, int]:
        offset = self._offset(slot)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def _targets(self, slot: int) -> list[int]:
        """Where the entries of a vector of offsets point."""
        offsets = self.vector(slot, "u32").tolist()
        start, _ = self._extent(slot)
        return [start + 4 * index + offset for index, offset in enumerate(offsets)]

    def _string_at(self, position: int) -> str:
        with _inside_file():
            (length,) = _SCALARS["u32"].unpack_from(self._data, position)
            text = self._file.view(position + 4, "u8", length)
        return text.tobytes().decode(errors="replace")


@cache
def _parse(layout: str) -> dict[str, tuple[int, str, float]]:
    fields = {}
    for slot, entry in enumerate(layout.split()):
        if entry != "_":
            name, _, declaration = entry.partition(":")
            kind, _, default = declaration.partition("=")
            fields[name] = (slot, kind, (float if kind[0] == "f" else int)(default or 0))
    return fields
