"""Tensors in files, and fitting them to what a model takes."""

import io
import math
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Final, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.lib import format as npy

from onnx_ferry.converters.sniffing import check_download
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import (
    BFLOAT16,
    STRING,
    Array,
    DType,
    TensorType,
    as_array,
    intersect_shapes,
    show_shape,
    type_name,
)

Tensors: TypeAlias = list[Array] | dict[str, Array]
"""In a model's order, or by the names that they have in an archive."""

_ZIP_SIGNS: Final = (b"PK\x03\x04", b"PK\x05\x06")


def read_tensors(paths: Sequence[Path]) -> Tensors:
    """`.npy` files and ONNX TensorProtos, or one `.npz` file. Pickles are never loaded."""
    arrays = []
    for path in paths:
        with located(path):
            try:
                data = path.read_bytes()  # Just once, since it may be a pipe.
            except OSError as error:
                raise FerryError(f"cannot read it: {error.strerror}") from None
            if not data.startswith(_ZIP_SIGNS):
                arrays.append(_read_array(data))
            elif len(paths) == 1:
                return _read_archive(data)
            else:
                raise FerryError("a .npz file must come alone, and hold all the arrays")
    return arrays


def in_order(tensors: Tensors, names: Sequence[str], kind: str) -> Sequence[Array | None]:
    """An archive's members have these `names`, or are numbered. None stands for one left out."""
    if isinstance(tensors, list):
        return tensors
    if tensors.keys() <= {*names}:
        return [tensors.get(name) for name in names]
    for stem in ("arr", kind):
        if tensors.keys() == {*(numbered := [f"{stem}_{i}" for i in range(len(tensors))])}:
            return [tensors[name] for name in numbered]
    unknown = min(tensors.keys() - {*names})
    raise FerryError(f"the .npz file holds {unknown!r}, but the {kind}s are {list(names)}")


def _read_archive(data: bytes) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                with located(f"member {member.filename!r}"):
                    if (name := member.filename.removesuffix(".npy")) in arrays:
                        raise FerryError("there are two of this name")
                    arrays[name] = _read_array(archive.read(member))
    except (FerryError, MemoryError):
        raise
    except Exception as error:  # Each method of compression has errors of its own.
        raise FerryError(f"cannot read this .npz file: {error}") from None
    return arrays


def _read_array(data: bytes) -> Array:
    if not data:
        raise FerryError("the file is empty")
    check_download(data)
    is_npy = npy.MAGIC_PREFIX.startswith(data[: len(npy.MAGIC_PREFIX)])
    array = _read_npy(data) if is_npy else _read_proto(data)
    return as_array(np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array)


def _read_npy(data: bytes) -> Array:
    file = io.BytesIO(data)
    try:
        major, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    except (RecursionError, SyntaxError, TokenError, TypeError, ValueError):
        raise FerryError("the header of this .npy file is damaged or cut short") from None
    if min(shape, default=0) < 0:
        raise FerryError(f"the header of this .npy file is damaged: its shape is {list(shape)}")
    if dtype.hasobject:
        raise FerryError("this .npy file holds pickled Python objects, which are never loaded")
    if dtype.names:
        raise FerryError("this .npy file holds records with named fields, not a plain array")
    if dtype == np.dtype("V2"):  # NumPy saves bfloat16 as two bytes of no type.
        dtype = BFLOAT16
    size, held = math.prod(shape) * dtype.itemsize, len(data) - file.tell()
    if held < size:
        raise FerryError(
            f"this .npy file is cut short: {dtype}{show_shape(shape)} takes {size} bytes, "
            f"but it holds {held}"
        )
    try:
        return np.ndarray(shape, dtype, data, file.tell(), order="F" if fortran_order else "C")
    except (TypeError, ValueError) as error:
        raise FerryError(f"the header of this .npy file is damaged: {error}") from None


def _read_proto(data: bytes) -> Array:
    try:
        tensor = onnx.load_tensor_from_string(data)
    except DecodeError:
        tensor = onnx.TensorProto()
    if not tensor.data_type:
        raise FerryError("neither a .npy array nor an ONNX tensor")
    if onnx.external_data_helper.uses_external_data(tensor):
        raise FerryError("this ONNX tensor keeps its contents in another file, which is not read")
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise FerryError(f"this ONNX tensor is damaged: {error}") from None


def read_recorded(place: Path) -> tuple[Tensors, Tensors | None]:
    """The inputs and outputs in a folder or an archive. The first may hold both."""
    if not place.is_dir():
        if not place.exists() or isinstance(both := read_tensors([place]), list):
            raise FerryError(f"{place} is not a folder or a .npz file")
        return both, None
    archives = sorted(path for path in place.iterdir() if path.suffix.casefold() == ".npz")
    outputs = [path for path in archives if path.name.casefold().startswith("output")]
    inputs = [path for path in archives if path.name.casefold().startswith("input")]
    inputs = _numbered_files(place, "input") or inputs or [x for x in archives if x not in outputs]
    outputs = _numbered_files(place, "output") or outputs
    return read_tensors(inputs), read_tensors(outputs) if outputs else None


def _numbered_files(folder: Path, kind: str) -> list[Path]:
    """`kind_0`, `kind_1` and so on, each as `.npy` or `.pb`."""
    found: dict[int, Path] = {}
    for path in sorted(folder.iterdir()):
        match = re.fullmatch(rf"{kind}_([0-9]+)\.(npy|pb)", path.name, re.IGNORECASE)
        if match and (other := found.setdefault(int(match[1]), path)) != path:
            raise FerryError(f"{folder} holds both {other.name} and {path.name}")
    if missing := set(range(len(found))) - found.keys():
        raise FerryError(f"{folder} lacks {kind}_{min(missing)}")
    return [found[number] for number in range(len(found))]


def write_tensor(path: Path, array: Array) -> None:
    """`.npy` has no bfloat16, and holds objects only as pickles."""
    portable = {BFLOAT16: np.float32, STRING: np.str_}.get(array.dtype, array.dtype)
    np.save(path, array.astype(portable, copy=False), allow_pickle=False)


def fit(array: Array, name: str, wanted: TensorType, unsigned: bool) -> Array:
    """`array` as the input wants it, if no value changes on the way."""
    given = TensorType(array.dtype, array.shape)
    with located(f"input {name!r} takes {wanted}, got {given}"):
        intersect_shapes(wanted.shape, array.shape)
        return np.array(cast_exactly(array, wanted.dtype, unsigned), order="C")


def cast_exactly(array: Array, dtype: DType, unsigned: bool = False) -> Array:
    """With `unsigned`, `dtype` holds the bits of unsigned numbers, and takes those numbers too."""
    if array.dtype == dtype:
        return array
    if unsigned and dtype.kind == "i" and array.dtype.kind in "iuf" and not (array < 0).any():
        return cast_exactly(array, np.dtype(f"u{dtype.itemsize}")).view(dtype)
    if STRING not in (array.dtype, dtype) and array.dtype.kind != "c":
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
            # The way back finds rounding and overflow, but not a negative number gone unsigned.
            same = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
            if np.all(same | ((cast != cast) & (array != array))):
                return cast
    raise FerryError(f"its values can't all be held as {type_name(dtype)}")
