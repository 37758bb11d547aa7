"""Writing FlatBuffers tables from the layouts that `Table.record` reads."""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import flatbuffers
import numpy as np

from onnx_ferry.converters.flatbuffer import parse_layout
from onnx_ferry.errors import FerryError

_SCALARS: Final = {
    "bool": "Bool",
    "f32": "Float32",
    "i8": "Int8",
    "u8": "Uint8",
    "i32": "Int32",
    "u32": "Uint32",
    "i64": "Int64",
    "u64": "Uint64",
}
_BYTES_ALIGNMENT: Final = 16  # They may hold numbers of any type, which a kernel loads as vectors.


class Record(NamedTuple):
    """A table to write. Fields that it doesn't name are left out."""

    layout: str
    fields: Mapping[str, Any]


def serialize(root: Record, identifier: bytes) -> bytes:
    builder = flatbuffers.Builder()
    try:
        builder.Finish(_table(builder, root), identifier)
    except flatbuffers.builder.BuilderSizeError:
        raise FerryError("the model is larger than the 2 GB that a flatbuffer holds") from None
    return bytes(builder.Output())


def _table(builder: Any, record: Record) -> int:
    layout = parse_layout(record.layout)
    offsets = {
        name: _referenced(builder, layout[name][1], value)
        for name, value in record.fields.items()
        if layout[name][1] not in _SCALARS
    }
    builder.StartObject(len(record.layout.split()))
    for name, value in record.fields.items():
        slot, kind, default = layout[name]
        if name in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[name], 0)
        else:
            getattr(builder, f"Prepend{_SCALARS[kind]}Slot")(slot, value, default)
    return int(builder.EndObject())


def _referenced(builder: Any, kind: str, value: Any) -> Any:
    """The offset of a string, a table or a vector."""
    match kind:
        case "str":
            return builder.CreateSharedString(value)
        case "table":
            return _table(builder, value)
        case "str[]" | "table[]":
            offsets = [_referenced(builder, kind[:-2], item) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        case "bytes" | "u8[]":
            builder.Prep(_BYTES_ALIGNMENT, len(value))
            return builder.CreateNumpyVector(np.asarray(value, np.uint8))
    return builder.CreateNumpyVector(np.array(value, _SCALARS[kind[:-2]].lower()))
