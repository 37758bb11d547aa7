"""What a model's metadata says of its inputs and outputs, beyond their types, and of its source."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Final, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.types.quantization import QUANTIZATION_KEY, Quantization
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value

Notes: TypeAlias = Mapping[str, Mapping[str, str]]
"""By port, then by subject."""

UNSIGNED: Final = "unsigned"
"""The subject that says that a signed type holds the bits of unsigned numbers."""
LABELS: Final = "labels"
"""The subject that holds the names of a port's classes, one a line."""
_PREFIX = "onnx_ferry."
_SOURCE_PREFIX = f"{_PREFIX}source."


def quantization_notes(ports: Iterable[Value]) -> Notes:
    """A quantized port holds `real / scale + zero_point`."""
    return {port.ir.name or "": _noted(record) for port in ports if (record := port.quantization)}


def note_inner_quantization(graph: ir.Graph) -> None:
    """In each value's own metadata, so that a tool can tell what a layer's integers stand for."""
    for y in (y for node in graph for y in node.outputs if not y.is_graph_output()):
        if (record := y.meta.get(QUANTIZATION_KEY)) and record.channels == 1:
            y.metadata_props.update(_noted(record))


def _noted(record: Quantization) -> dict[str, str]:
    return {
        "scale": ",".join(map(str, record.scales)),
        "zero_point": ",".join(map(str, record.zero_points)),
    }


def noted_quantization(notes: Mapping[str, str], tensor: TensorType) -> Quantization | None:
    """If they state one scale."""
    with suppress(KeyError, OverflowError, ValueError):
        scale, zero = float(notes["scale"]), np.int64(notes["zero_point"])
        if tensor.dtype.kind in "iu" and 0 < scale < np.inf:
            return Quantization.of(tensor.dtype, scale, zero)
    return None


def merged(*parts: Notes) -> Notes:
    notes: dict[str, dict[str, str]] = {}
    for part in parts:
        for port, entries in part.items():
            notes.setdefault(port, {}).update(entries)
    return notes


def as_metadata(notes: Notes, of_source: Mapping[str, str]) -> dict[str, str]:
    return {_SOURCE_PREFIX + subject: text for subject, text in of_source.items()} | {
        f"{_PREFIX}{subject}:{port}": text
        for port, entries in notes.items()
        for subject, text in entries.items()
    }


def source_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """What the file that a model was converted from said of itself."""
    keys = [key for key in metadata if key.startswith(_SOURCE_PREFIX)]
    return {key.removeprefix(_SOURCE_PREFIX): metadata[key] for key in keys}


def from_metadata(metadata: Mapping[str, str]) -> Notes:
    notes: dict[str, dict[str, str]] = {}
    for key, text in metadata.items():
        subject, colon, port = key.partition(":")
        if colon and subject.startswith(_PREFIX) and not key.startswith(_SOURCE_PREFIX):
            notes.setdefault(port, {})[subject.removeprefix(_PREFIX)] = text
    return notes
