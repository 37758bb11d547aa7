"""What a `.tflite` file says of itself: a flatbuffer in a buffer, and a zip archive at its end."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from onnx_ferry.converters.bundles import members_of
from onnx_ferry.converters.flatbuffer import Table
from onnx_ferry.converters.notes import LABELS
from onnx_ferry.converters.sniffing import BUNDLE
from onnx_ferry.converters.source import SourceGraph, SourceModel, TensorKey
from onnx_ferry.converters.tflite import schema
from onnx_ferry.converters.tflite.tensors import buffer_bytes
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import DType

ENTRY: Final = "TFLITE_METADATA"
_FILE: Final = "_ _ _ _ buffers:table[] _ entries:table[]"
_MODEL: Final = "name:str description:str version:str subgraphs:table[] author:str license:str"
_SUBGRAPH: Final = "_ _ inputs:table[] outputs:table[]"
_TENSOR: Final = "name:str description:str _ content:table steps:table[] _ files:table[]"
_ATTACHMENT: Final = "name:str _ kind:i8 locale:str"
_LABEL_KINDS: Final = (2, 3)  # Of the places along an axis, and of the values.
# By the code of a union's member.
_CONTENTS: Final = {
    2: "color_space:i8",
    3: "box_order:u32[] box_type:i8 box_units:i8",
    4: "sample_rate:u32 channels:u32",
}
_STEPS: Final = {
    1: "mean:f32[] std:f32[]",
    2: "score_transformation:i8 default_score:f32",
    3: "score_threshold:f32",
}
_CHOICES: Final = {
    "color_space": {0: "", 1: "RGB", 2: "grayscale"},
    "box_type": {0: "", 1: "boundaries", 2: "upper_left", 3: "center"},
    "box_units": {0: "ratio", 1: "pixel"},
    "score_transformation": {0: "identity", 1: "log", 2: "inverse_logistic"},
}


@dataclass(frozen=True)
class Attached:
    """The flatbuffer and the archive as they are, and what they describe."""

    metadata: bytes | None = None
    files: Mapping[str, bytes] | None = None
    other_entries: Sequence[str] = ()
    subgraph: int = 0
    ports: Mapping[str, Mapping[str, DType | None]] = field(default_factory=dict)
    """The types of the "inputs" and of the "outputs", by name and in order."""
    damage: str = ""


@dataclass(frozen=True)
class TfliteModel(SourceModel):
    signature: str = ""
    """The one that was read."""
    attached: Attached = field(default_factory=Attached)


def with_metadata(source: TfliteModel, data: bytes, stored: SourceGraph, index: int) -> TfliteModel:
    """`stored` is subgraph `index` with the file's own ports. No runtime minds damage in here."""
    try:
        members = members_of(data) if (is_zip := zipfile.is_zipfile(io.BytesIO(data))) else []
        contents = {member.name: member.read() for member in members}
        files, unread = _texts(contents)
        metadata, others = _entries(data)
        about = Table.root(metadata).fields(_MODEL) if metadata else {"subgraphs": []}
        notes: dict[TensorKey, dict[str, str]] = {}
        labels: set[str] = set()
        for subgraph in about.pop("subgraphs")[index : index + 1]:
            for side, tables in subgraph.fields(_SUBGRAPH).items():
                if len(tables) == len(ports := getattr(stored, side)):  # Only order pairs them.
                    for (_, key), table in zip(ports, tables, strict=True):
                        notes[key] = _said(dict(_port_notes(table, files, labels)))
        about |= {f"file.{name}": x for name, x in files.items() if name not in labels}
        if unread:
            about["unread"] = f"these files are not UTF-8 text: {', '.join(map(repr, unread))}"
    except (FerryError, zipfile.BadZipFile) as error:
        damage = f"the metadata is left out: {error}"
        return replace(source, metadata={"unread": damage}, attached=Attached(damage=damage))
    nested = tuple(f"{member.name}/" for member in members if member.format == BUNDLE)
    archive = {name: x for name, x in contents.items() if not name.startswith(nested)}
    types = {
        side: {name: stored.tensor(key).dtype for name, key in getattr(stored, side)}
        for side in ("inputs", "outputs")
    }
    attached = Attached(metadata, archive if is_zip else None, others, index, types)
    return replace(source, metadata=_said(about), notes=notes, attached=attached)


def _entries(data: bytes) -> tuple[bytes | None, list[str]]:
    """The flatbuffer, and the names of the file's other entries."""
    buffers, tables = Table.root(data).fields(_FILE).values()
    entries = [table.fields(schema.METADATA).values() for table in tables]
    found = (buffer_bytes(buffers, index).tobytes() for name, index in entries if name == ENTRY)
    return next(found, None), [name for name, _ in entries if name != ENTRY]


def _texts(contents: Mapping[str, bytes]) -> tuple[dict[str, str], list[str]]:
    """Each file's lines, and the names of the files that hold no text."""
    texts, unread = {}, []
    for name, data in contents.items():
        try:
            texts[name] = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read().removesuffix("\n")
        except UnicodeError:
            unread.append(name)
    return texts, unread


def _port_notes(
    table: Table, files: Mapping[str, str], used: set[str]
) -> Iterator[tuple[str, str]]:
    """Adds the names of the label files to `used`."""
    name, description, content, steps, attachments = table.fields(_TENSOR).values()
    yield from {"name": name, "description": description}.items()
    yield from _union([content] if content else [], _CONTENTS)
    yield from _union(steps, _STEPS)
    subjects: set[str] = set()
    for file, kind, locale in (x.fields(_ATTACHMENT).values() for x in attachments):
        subject = f"{LABELS}_{locale.replace(':', '_')}" if subjects else LABELS
        if kind in _LABEL_KINDS and file in files and subject not in subjects:
            subjects.add(subject)
            used.add(file)
            yield subject, files[file]


def _union(tables: Sequence[Table], layouts: Mapping[int, str]) -> Iterator[tuple[str, str]]:
    for table in tables:
        if (layout := layouts.get(table.scalar(0, "u8"))) and (member := table.table(1)):
            for subject, value in member.fields(layout).items():
                items = value if isinstance(value, list) else [value]
                words = _CHOICES.get(subject, {})
                yield subject, ",".join(words.get(x, _number(x)) for x in items)


def _number(x: float) -> str:
    return str(np.float32(x) if isinstance(x, float) else x)


def _said(entries: Mapping[str, str]) -> dict[str, str]:
    return {subject: text for subject, text in entries.items() if text}
