"""Writes flatbuffers from nested `(table name, values)` pairs, with no code of the product's.

A table's fields are `name:kind` in slot order. A kind is a NumPy type code, `str` or `table`, and
`[]` makes it a vector. Any table may also have the field `later`, in a slot that no schema has yet.
"""

import flatbuffers
import numpy as np


def numbered(text):
    """`"A=1 B=2"` as a dictionary."""
    return {name: int(code) for name, code in (entry.split("=") for entry in text.split())}


def spread(tables):
    """Each table's slot and kind by field. One key may name several tables that are alike."""
    return {
        table: {
            entry.split(":")[0]: (slot, entry.split(":")[1])
            for slot, entry in enumerate(fields.split())
            if entry != "_"
        }
        for names, fields in tables.items()
        for table in names.split()
    }


def serialized(tables, root, identifier):
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)

    def table(name, values):
        fields = tables.get(name, {}) | ({"later": (40, "i4")} if "later" in values else {})
        written = [(*fields[key], payload(fields[key][1], x)) for key, x in values.items()]
        builder.StartObject(max((slot + 1 for slot, _ in fields.values()), default=0))
        for slot, kind, item in written:
            is_offset = kind in ("str", "table") or kind.endswith("[]")
            suffix = "UOffsetTRelative" if is_offset else np.dtype(kind).name.capitalize()
            getattr(builder, f"Prepend{suffix}Slot")(slot, item, 0)
        return builder.EndObject()

    def payload(kind, value):
        """A scalar itself, or else the offset at which the value is now written."""
        if kind == "str":
            return builder.CreateString(value)
        if kind == "table":
            return table(*value)
        if kind in ("str[]", "table[]"):
            offsets = [payload(kind[:-2], item) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        if isinstance(value, bytes):
            builder.Prep(8, len(value))
            return builder.CreateByteVector(value)
        if kind.endswith("[]"):
            return builder.CreateNumpyVector(np.array(value, kind[:-2]))
        return np.array(value, kind).item()

    builder.Finish(table(*root), identifier)
    return bytes(builder.Output())
