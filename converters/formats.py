"""Telling a source file's format by its contents, and converting it."""

import codecs
import importlib
import os
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_ferry.converters import flatbuffer
from onnx_ferry.converters.driver import Dialect, lower_model
from onnx_ferry.converters.source import SourceModel
from onnx_ferry.errors import FerryError, located

# The first word of a file in AES-GCM, AES-CBC or SM4-CBC.
_ENCRYPTED_MINDSPORE = range(0x7F3A5ED8, 0x7F3A5EDB)


def convert(source: str | os.PathLike[str]) -> onnx.ModelProto:
    """Convert a TOSA, MindSpore Lite or TensorFlow.js model to ONNX.

    `source` is a `.tosa` or `.ms` file, a `model.json` or the folder that holds one.
    """
    with located(source):
        model = lower_model(*read_source(Path(source)))
    return ir.to_proto(model)


def read_source(path: Path) -> tuple[Dialect, SourceModel]:
    if path.is_dir():
        path = path / "model.json"
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FerryError(f"cannot read {path.name}: {error.strerror}") from None
    module = importlib.import_module(f"onnx_ferry.converters.{_dialect_name(data)}.dialect")
    dialect: Dialect = module.DIALECT
    return dialect, dialect.read(data, path)


def _dialect_name(data: bytes) -> str:
    identifier = flatbuffer.identifier(data)
    if identifier == b"TOSA":
        return "tosa"
    if identifier == b"MSL2":
        return "nnacl"
    if data[:4096].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        return "tfjs"
    if identifier == b"MSL1":
        raise FerryError("this is MindSpore Lite's older schema, MSL1; only MSL2 is read")
    if int.from_bytes(data[:4], "little") in _ENCRYPTED_MINDSPORE:
        raise FerryError("this is an encrypted MindSpore Lite model; export it without encryption")
    if data.startswith(b"ML\xefR") or b"tosa." in data[:65536]:
        raise FerryError(
            "this is MLIR; make a TOSA flatbuffer of it with "
            "`tosa-translate --serialize model.mlirbc -o model.tosa`"
        )
    raise FerryError(
        "unknown format: not a TOSA flatbuffer (identifier TOSA), a MindSpore Lite model "
        "(identifier MSL2; older schemas have none) or a TensorFlow.js model.json"
    )
