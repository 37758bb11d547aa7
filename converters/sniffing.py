"""Telling a model file's format from its contents, whatever it is called."""

import codecs
import re
from pathlib import Path

from onnx_ferry.converters.flatbuffer import Table
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.suffixes import ONNX

BUNDLE = "bundle"
_HEAD_BYTES = 1 << 16
_TEXT = rb"(\xef\xbb\xbf)?\s*"  # What may come before the first word of a text file.

# These tables hold patterns for a file's start, and the first match counts. Sure signs, such as a
# flatbuffer's identifier at byte 4, come before those that the low byte of an offset could mimic.
_DIALECTS = {rb".{4}TOSA": "tosa", rb".{4}MSL2": "nnacl", rb".{4}TFL3": "tflite"}
_PYTORCH = rb"PK\x03\x04.{26}[^/]*/data\.pkl"
# MediaPipe pads a zip archive's start, to align the first member.
_ZIP = rb"(?!" + _PYTORCH + rb")\0*PK(\x03\x04|\x05\x06)"
_OLD_MINDSPORE = "this is MindSpore Lite's older schema, {}; only MSL2 is read. Export it again"
_MLIR = (
    "this is MLIR; make a TOSA flatbuffer of it with "
    "`tosa-translate --serialize model.mlirbc -o model.tosa`"
)
_PAGE = "this is an HTML or XML page, not a model; download the raw file"
_FAILED_DOWNLOADS = {
    _TEXT + rb"version https://git-lfs": "this is a Git LFS pointer; get it with `git lfs pull`",
    _TEXT + rb"(?i:<!doctype html|<html|<\?xml )": _PAGE,
}
_OTHER_FORMATS = {
    rb".{4}MSL1": _OLD_MINDSPORE.format("MSL1"),
    rb".{4}ET\d\d": (
        "this is an ExecuTorch program (.pte); convert the .tosa file that its Arm back end "
        "writes, or export the network to ONNX"
    ),
    rb".{4}ORTM": "this is onnxruntime's own format (.ort); use the .onnx file that it came from",
    rb".{4}\0{4}\{\"": "this is a safetensors file, which holds weights but no graph",
    rb"[\xd8-\xda]\x5e\x3a\x7f": (  # AES-GCM, AES-CBC or SM4-CBC.
        "this is an encrypted MindSpore Lite model; export it without encryption"
    ),
    rb"\0{8,}[^\0].{3}MSL2": (
        "this is a MindSpore Lite model (MSL2) behind zero bytes, which put its identifier out of "
        "place; remove them, or export it again"
    ),
    rb"\x08\x01\x12": "this is a TensorFlow SavedModel; run `tensorflowjs_converter` on it first",
    rb"\x89HDF": "this is an HDF5 file, as Keras saves; run `tensorflowjs_converter` on it first",
    rb"\x93NUMPY": "this is a .npy array, not a model",
    _PYTORCH: "this is a PyTorch file; export the network to ONNX",
    _ZIP: "this is a zip archive, not ONNX; `convert` takes a bundle of source models",
    rb".{257}ustar[\0 ]": "this is a tar archive; unpack it first",
    rb"\x1f\x8b": "this is a gzip file; unpack it first",
    rb"ML\xefR": _MLIR,
    codecs.BOM_UTF16_LE + b"|" + codecs.BOM_UTF16_BE: (
        "this is UTF-16 text; save a model.json as UTF-8"
    ),
    **_FAILED_DOWNLOADS,
    _TEXT + rb"<[!?\w][ -~]": _PAGE,
    _TEXT + rb"\Z": "the file is empty",
}
_JSON = {_TEXT + rb"\{": "tfjs"}
# A ModelProto begins with its IR version. At byte 4 it may have any name of a producer.
_READ_FORMATS = {rb"\x08[\x02-\x7f][^\0]": ONNX, **_DIALECTS}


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
    if refusal := _first_match(_FAILED_DOWNLOADS, data):
        raise FerryError(refusal)


def is_onnx(path: Path) -> bool:
    """A pipe is left unread, and so is taken for a source."""
    head = read_file(path, _HEAD_BYTES) if path.is_file() else b""
    return _first_match(_READ_FORMATS, head) == ONNX


def refuse_other_than_onnx(path: Path) -> None:
    """Name what a file is, if it shows the signs of another format."""
    if not path.is_file() or is_onnx(path):
        return
    head = read_file(path, _HEAD_BYTES)
    if refusal := _first_match(_OTHER_FORMATS, head):
        raise FerryError(refusal)
    if _first_match(_DIALECTS | _JSON, head):
        raise FerryError("this is a source model, not ONNX; `convert` takes it")


def member_format(head: bytes) -> str | None:
    """`BUNDLE`, or the dialect of a model that needs no other file."""
    return _first_match(_DIALECTS | {_ZIP: BUNDLE}, head)


def is_bundle(data: bytes) -> bool:
    """A `.tflite` file with an archive of labels at its end is none."""
    return member_format(data) == BUNDLE


def format_of(data: bytes) -> str:
    """`ONNX`, or the name of the package in `converters` that reads a file of these contents."""
    if name := _first_match(_READ_FORMATS, data):
        return name
    if refusal := _first_match(_OTHER_FORMATS, data):
        raise FerryError(refusal)
    if name := _first_match(_JSON, data):
        return name
    if _is_old_mindspore(data):
        raise FerryError(_OLD_MINDSPORE.format("which has no identifier"))
    if b"tosa." in data[:_HEAD_BYTES]:
        raise FerryError(_MLIR)
    raise FerryError(
        "unknown format: not a TOSA flatbuffer (identifier TOSA), a MindSpore Lite model "
        "(identifier MSL2), a TensorFlow Lite model (identifier TFL3), a bundle of those (zip) "
        "or a TensorFlow.js model.json"
    )


def _first_match(patterns: dict[bytes, str], data: bytes) -> str | None:
    head = data[:_HEAD_BYTES]
    return next((text for sign, text in patterns.items() if re.match(sign, head, re.DOTALL)), None)


def _is_old_mindspore(data: bytes) -> bool:
    """Every schema's root lists the outputs, nodes and tensors in the same slots."""
    try:
        root = Table.root(data)
        outputs, nodes, tensors = root.vector(4, "u32"), root.tables(6), root.tables(7)
    except FerryError:
        return False
    return bool(nodes and outputs.size and outputs.max() < len(tensors))
