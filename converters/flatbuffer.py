"""Reading FlatBuffers tables by slot number, with no generated code."""

import struct
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np

from onnx_ferry.converters.limits import READS_PER_BYTE, SPARE_READS
from onnx_ferry.converters.source import unhandled_reason
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType

_TABLE_BYTES = 32  # About what a table with a few fields takes up.
_SCALARS = {
    name: struct.Struct(f"<{code}")
    for name, code in zip(
        ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64"],
        "?bBhHiIqQfd",
        strict=True,
    )
}


_OUTSIDE = "the file is cut short or damaged: an offset points outside it"
_MAX_SLOTS = 64
_U32, _I32, _U16 = (_SCALARS[kind] for kind in ("u32", "i32", "u16"))


class _File:
    """Caps what is read: offsets may share a target, so a small file can describe a huge tree."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._vtables: dict[int, list[int]] = {}
        self._allowance = READS_PER_BYTE * len(data) + SPARE_READS

    def number(self, kind: struct.Struct, position: int) -> Any:
        if not 0 <= position <= len(self.data) - kind.size:
            raise FerryError(_OUTSIDE)
        return kind.unpack_from(self.data, position)[0]

    def vtable(self, position: int) -> list[int]:
        """Each field's offset in its table. Tables of one layout share this list."""
        if position not in self._vtables:
            length = min(self.number(_U16, position) // 2, 2 + _MAX_SLOTS)
            self._vtables[position] = self.view(position, "u16", length).tolist()[2:]
        return self._vtables[position]

    def view(self, start: int, kind: str, length: int) -> Array:
        self._take(start, length * _SCALARS[kind].size)
        return np.frombuffer(self.data, _SCALARS[kind].format, length, start)

    def text(self, position: int) -> str:
        start, length = position + 4, self.number(_U32, position)
        self._take(start, length)
        return self.data[start : start + length].decode(errors="replace")

    def _take(self, start: int, size: int) -> None:
        if not 0 <= start <= start + size <= len(self.data):
            raise FerryError(_OUTSIDE)
        self.charge(size)

    def charge(self, byte_count: int) -> None:
        self._allowance -= byte_count
        if self._allowance < 0:
            raise FerryError("the file is damaged: its tables point at the same data over and over")


class Table:
    """One table. An absent field reads as its default, an empty vector or None."""

    def __init__(self, file: _File, position: int) -> None:
        file.charge(_TABLE_BYTES)
        self._file, self._position = file, position
        self._offsets = file.vtable(position - file.number(_I32, position))

    @classmethod
    def root(cls, data: bytes) -> Self:
        file = _File(data)
        return cls(file, file.number(_U32, 0))

    def scalar(self, slot: int, kind: str, default: float = 0) -> Any:
        if field := self._field_position(slot):
            return self._file.number(_SCALARS[kind], field)
        return bool(default) if kind == "bool" else default

    def vector(self, slot: int, kind: str) -> Array:
        """A read-only view of the file."""
        start = self._target(slot)
        return self._file.view(start + 4, kind, start and self._file.number(_U32, start))

    def bytes_at(self, start: int, length: int) -> Array:
        """A read-only view of any part of the file."""
        return self._file.view(start, "u8", length)

    def string(self, slot: int) -> str:
        return self._file.text(start) if (start := self._target(slot)) else ""

    def strings(self, slot: int) -> list[str]:
        return [self._file.text(position) for position in self._targets(slot)]

    def table(self, slot: int) -> Self | None:
        return type(self)(self._file, start) if (start := self._target(slot)) else None

    def tables(self, slot: int) -> list[Self]:
        return [type(self)(self._file, position) for position in self._targets(slot)]

    def record(self, layout: str) -> dict[str, Any]:
        """Read the fields that `layout` lists in slot order: "axis:i32 pads:i64[] eps:f32=0.1".

        A kind is a scalar's, `str` or `table`; `[]` makes it a list. `bytes` is a view of the
        file. A layout accounts for every slot, since a field that nothing reads may change the
        result: `_` is one that can't, and the others are `unhandled`, which is an error here.
        """
        if names := self.unhandled(layout):
            raise FerryError(unhandled_reason(names))
        return self.fields(layout)

    def fields(self, layout: str) -> dict[str, Any]:
        """`record`, for a caller that reports what is `unhandled` by itself."""
        fields = parse_layout(layout).items()
        return {name: self._field(*field) for name, field in fields if name[0] != "!"}

    def unhandled(self, layout: str) -> list[str]:
        """The fields that are set, among those that `layout` marks with `!` or doesn't reach."""
        fields, later = parse_layout(layout).items(), range(len(layout.split()), len(self._offsets))
        marked = [name[1:] for name, field in fields if name[0] == "!" and self._field(*field)]
        unknown = [f"field {slot} of a later schema" for slot in later if self._offsets[slot]]
        return marked + unknown[:1]

    def _field(self, slot: int, kind: str, default: float) -> Any:
        match kind:
            case "bytes":
                return self.vector(slot, "u8")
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

    def _field_position(self, slot: int) -> int:
        """0 for an absent field."""
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return offset and self._position + offset

    def _target(self, slot: int) -> int:
        """Where the offset in a field points."""
        field = self._field_position(slot)
        return field and field + int(self._file.number(_U32, field))

    def _targets(self, slot: int) -> list[int]:
        """Where the entries of a vector of offsets point."""
        if not (start := self._target(slot)):
            return []
        offsets = self._file.view(start + 4, "u32", self._file.number(_U32, start)).tolist()
        return [start + 4 + 4 * index + offset for index, offset in enumerate(offsets)]


def unpack(data: Array, dtype: DType, count: int, bits: int | None = None) -> Array:
    """The first `count` elements of a tensor's bytes. Integers may be stored in fewer `bits`."""
    width = 8 * dtype.itemsize
    size = -(-count * (bits or width) // 8)
    if data.size < size:
        raise FerryError(f"{count} elements take {size} bytes, but the file holds {data.size}")
    data = data[:size]
    if bits is None:
        return data != 0 if dtype.kind == "b" else data.view(dtype)
    # Each element is raised to the top of its type. Shifting back down extends the sign.
    if bits < 8:  # The first of a byte is in the lowest bits.
        raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    else:
        raised = np.pad(data.reshape(count, bits // 8), [(0, 0), ((width - bits) // 8, 0)])
    return np.ravel(raised.view(dtype) >> width - bits)[:count]


def named(role: str, code: int, names: Sequence[str]) -> str:
    if not 0 <= code < len(names):
        raise FerryError(f"has the unknown {role} {code}")
    return names[code]


def with_names(fields: Mapping[str, Any], choices: Mapping[str, str]) -> dict[str, Any]:
    """`choices` lists the names for the values 0, 1, ... of each enumerated field."""
    return {k: named(k, x, choices[k].split()) if k in choices else x for k, x in fields.items()}


@cache
def parse_layout(layout: str) -> dict[str, tuple[int, str, float]]:
    """Each field's slot, kind and default."""
    fields = {}
    for slot, entry in enumerate(layout.split()):
        if entry != "_":
            name, _, declaration = entry.partition(":")
            kind, _, default = declaration.partition("=")
            fields[name] = (slot, kind, (float if kind[0] == "f" else int)(default or 0))
    return fields
