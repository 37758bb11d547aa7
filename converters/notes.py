"""What a model's metadata says of its inputs and outputs, where their ONNX types can't."""

from collections.abc import Iterable, Mapping
from typing import Final, TypeAlias

from onnx_ferry.graphs.value import Value

Notes: TypeAlias = Mapping[str, Mapping[str, str]]
"""By port, then by subject."""

UNSIGNED: Final = "unsigned"
"""The subject that says that a signed type holds the bits of unsigned numbers."""
_PREFIX = "onnx_ferry."


def quantization_notes(ports: Iterable[Value]) -> Notes:
    """A quantized port holds `real / scale + zero_point`."""
    return {
        port.ir.name or "": {
            "scale": ",".join(map(str, record.scales)),
            "zero_point": ",".join(map(str, record.zero_points)),
        }
        for port in ports
        if (record := port.quantization)
    }


def as_metadata(notes: Notes) -> dict[str, str]:
    return {
        f"{_PREFIX}{subject}:{port}": text
        for port, entries in notes.items()
        for subject, text in entries.items()
    }


def from_metadata(metadata: Mapping[str, str]) -> Notes:
    notes: dict[str, dict[str, str]] = {}
    for key, text in metadata.items():
        subject, colon, port = key.partition(":")
        if colon and subject.startswith(_PREFIX):
            notes.setdefault(port, {})[subject.removeprefix(_PREFIX)] = text
    return notes
