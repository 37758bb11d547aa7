"""Tensors in files, and fitting them to what a model takes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import (
    BFLOAT16,
    STRING,
    Array,
    DType,
    TensorType,
    as_array,
    intersect_shapes,
    type_name,
)


def read_tensor(path: Path) -> Array:
    """A `.npy` file or an ONNX TensorProto, whichever it is. Pickles are never loaded."""
    with located(path):
        try:
            with path.open("rb") as file:
                is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
            # Mapping the file means that a header can't claim more memory than the file holds.
            array = np.load(path, mmap_mode="r") if is_npy else _read_proto(path)
        except OSError as error:
            raise FerryError(f"cannot read it: {error.strerror}") from None
        except (DecodeError, KeyError, SyntaxError, TypeError, ValueError) as error:
            raise FerryError(
                f"not a .npy array or an ONNX tensor that can be read: {error}"
            ) from None
        return as_array(
            np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
        )


def _read_proto(path: Path) -> Array:
    tensor = onnx.load_tensor(path, format="protobuf")
    if not tensor.data_type or onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError("it holds no tensor")
    return onnx.numpy_helper.to_array(tensor)


def numbered_files(folder: Path, kind: str) -> list[Path]:
    """`kind_0`, `kind_1` and so on, each as `.npy` or `.pb`."""
    if not folder.is_dir():
        raise FerryError(f"{folder} is not a folder")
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


def describe_inputs(inputs: Sequence[tuple[str, TensorType]]) -> str:
    return ", ".join(f"{name!r} {tensor_type}" for name, tensor_type in inputs) or "none"


def fit(array: Array, name: str, wanted: TensorType) -> Array:
    """`array` as the input wants it, if no value changes on the way."""
    given = TensorType(array.dtype, array.shape)
    with located(f"input {name!r} takes {wanted}, got {given}"):
        intersect_shapes(wanted.shape, array.shape)
        return np.array(cast_exactly(array, wanted.dtype), order="C")


def cast_exactly(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    if STRING not in (array.dtype, dtype) and array.dtype.kind != "c":
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
            # The way back finds rounding and overflow, but not a negative number gone unsigned.
            same = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
            if np.all(same | ((cast != cast) & (array != array))):
                return cast
    raise FerryError(f"its values can't all be held as {type_name(dtype)}")
