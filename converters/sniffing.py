"""Telling a model file's format from its first bytes, whatever it is called."""

import codecs
from pathlib import Path
from typing import Final

from onnx_ferry.errors import FerryError

ONNX: Final = "ONNX"
_HEAD_BYTES = 1 << 16

# The first word of a file in AES-GCM, AES-CBC or SM4-CBC.
_ENCRYPTED_MINDSPORE = range(0x7F3A5ED8, 0x7F3A5EDB)
_DIALECT_OF_IDENTIFIER = {b"TOSA": "tosa", b"MSL2": "nnacl"}
_REFUSAL_OF_IDENTIFIER = {
    b"MSL1": "this is MindSpore Lite's older schema, MSL1; only MSL2 is read",
    b"TFL3": "this is a TensorFlow Lite model; convert it to TOSA first",
}
_MLIR = (
    "this is MLIR; make a TOSA flatbuffer of it with "
    "`tosa-translate --serialize model.mlirbc -o model.tosa`"
)
_PAGE = "this is an HTML or XML page, not a model; download the raw file"
_REFUSAL_OF_DOWNLOAD = {
    b"version https://git-lfs": "this is a Git LFS pointer; get the model with `git lfs pull`",
    **dict.fromkeys([b"<!doctype html", b"<html", b"<?xml "], _PAGE),
}
_REFUSAL_OF_START = {
    b"<": _PAGE,
    b"PK\x03\x04": "this is a zip archive; unpack it first",
    b"\x1f\x8b": "this is a gzip file; unpack it first",
    b"ML\xefR": _MLIR,
    codecs.BOM_UTF16_LE: "this is UTF-16 text; save a model.json as UTF-8",
    codecs.BOM_UTF16_BE: "this is UTF-16 text; save a model.json as UTF-8",
}


def model_file(path: Path) -> Path:
    """`path`, or the model.json in it if it is a folder."""
    if not path.is_dir():
        return path
    found = (
        file for file in sorted(path.iterdir(), reverse=True) if file.name.lower() == "model.json"
    )
    return next(found, path / "model.json")


def read_file(path: Path, size: int = -1) -> bytes:
    try:
        with model_file(path).open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise FerryError(
            f"cannot read {Path(error.filename or path).name}: {error.strerror}"
        ) from None


def check_download(data: bytes) -> None:
    """Refuse what a failed download leaves, by signs that raw weights don't show by chance."""
    text = data[:_HEAD_BYTES].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    for start, refusal in _REFUSAL_OF_DOWNLOAD.items():
        if text.startswith(start):
            raise FerryError(refusal)


def file_format(path: Path) -> str:
    """`ONNX`, or the name of the package in `converters` that reads the file."""
    head = read_file(path, _HEAD_BYTES)
    identifier, text = head[4:8], head.removeprefix(codecs.BOM_UTF8).lstrip()
    if identifier in _DIALECT_OF_IDENTIFIER:
        return _DIALECT_OF_IDENTIFIER[identifier]
    if identifier in _REFUSAL_OF_IDENTIFIER:
        raise FerryError(_REFUSAL_OF_IDENTIFIER[identifier])
    if not text:
        raise FerryError("the file is empty")
    if text.startswith(b"{"):
        return "tfjs"
    if head[:1] == b"\x08" and head[1:2] != b"\x00":  # A ModelProto begins with its IR version.
        return ONNX
    check_download(head)
    for start, refusal in _REFUSAL_OF_START.items():
        if text.startswith(start):
            raise FerryError(refusal)
    if int.from_bytes(head[:4], "little") in _ENCRYPTED_MINDSPORE:
        raise FerryError("this is an encrypted MindSpore Lite model; export it without encryption")
    if b"tosa." in head:
        raise FerryError(_MLIR)
    raise FerryError(
        "unknown format: not a TOSA flatbuffer (identifier TOSA), a MindSpore Lite model "
        "(identifier MSL2; older schemas have none) or a TensorFlow.js model.json"
    )
