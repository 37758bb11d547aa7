"""What a `.tflite` source holds besides its graph. It is carried over, or a warning names it."""

import io
import zipfile
from collections.abc import Collection, Mapping, Sequence
from typing import Final, NamedTuple

import onnx_ir as ir

from onnx_ferry.converters.middle import SOURCE_KEY
from onnx_ferry.converters.tflite.metadata import Attached, TfliteModel
from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY
from onnx_ferry.graphs.rewriting.inspection import tensor_type_of

_BOOKKEEPING: Final = ("CONVERSION_METADATA", "keep_stablehlo_constant", "min_runtime_version")
"""The entries in which a converter describes its own work."""


class Carried(NamedTuple):
    signature: str = "serving_default"
    metadata: bytes | None = None
    files: Mapping[str, bytes] | None = None


def carried(
    model: ir.Model,
    ports: Mapping[str, Sequence[ir.Value]],
    turned: Collection[str],
    signature: str | None,
) -> Carried:
    """`turned` names the ports with another layout, and `signature` is the caller's choice."""
    source = model.meta.get(SOURCE_KEY)
    if not isinstance(source, TfliteModel):
        return Carried()
    attached, report = source.attached, model.meta.setdefault(WARNINGS_KEY, [])
    kept = Carried(source.signature) if source.signature else Carried()
    if signature is None and (others := [x for x in source.signatures if x != source.signature]):
        report.append(f"the signatures {others} are left out; --signature picks another")
    if entries := [x for x in attached.other_entries if x not in _BOOKKEEPING]:
        report.append(
            f"the metadata entries {entries} are left out: they may refer to the old graph"
        )
    if attached.damage:
        report.append(attached.damage)
    if attached.metadata is None and attached.files is None:
        return kept
    if cause := _change(attached, ports, turned):
        files = f", with the files {list(attached.files)}" if attached.files else ""
        report.append(f"the metadata is left out{files}: {cause}")
        return kept
    return kept._replace(metadata=attached.metadata, files=attached.files)


def _change(
    attached: Attached, ports: Mapping[str, Sequence[ir.Value]], turned: Collection[str]
) -> str | None:
    """Why it no longer describes the ports, with which only its order pairs it."""
    if attached.subgraph:
        return "it describes the first subgraph, and --signature picked another"
    for side, values in ports.items():
        types, names = attached.ports[side], [x.name or "" for x in values]
        if names != list(types):
            return f"it describes the {side} {list(types)}, which are now {names}"
        for name, x in zip(names, values, strict=True):
            if name in turned:
                return f"the axes of {name!r} have another order now"
            if (dtype := tensor_type_of(x).dtype) != types[name]:
                return f"{name!r} is {dtype} now, not {types[name]}"
    return None


def with_archive(data: bytes, files: Mapping[str, bytes]) -> bytes:
    """Loaders map the members in place, so those are stored, at offsets from the file's start."""
    (file := io.BytesIO(data)).seek(0, io.SEEK_END)
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return file.getvalue()
