"""String tensors, which are arrays of `str` in Python and UTF-8 in ONNX."""

import reprlib
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import STRING, Array, as_array


def whole_array(data: Any) -> Array:
    """`as_array`, but NumPy's strings of a fixed width would lose the NULs at their ends."""
    array = as_array(data)
    return np.asarray(data, STRING) if array.dtype == STRING else array


def text(item: object) -> str:
    try:
        if isinstance(item, (str, bytes)):
            return (item if isinstance(item, bytes) else item.encode()).decode()
    except UnicodeError:
        raise FerryError(f"{reprlib.repr(item)} is not valid in UTF-8") from None
    raise FerryError(f"an array of objects must hold strings, got {reprlib.repr(item)}")


def texts(array: Array) -> Array:
    return np.fromiter(map(text, array.flat), STRING, array.size).reshape(array.shape)
