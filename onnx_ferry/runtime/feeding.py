"""Running a session on arrays of a type that onnxruntime's Python interface lacks."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime

from onnx_ferry.graphs.types.tensor_type import BFLOAT16, Array, element_code


def run_feeds(session: onnxruntime.InferenceSession, feeds: Mapping[str, Any]) -> list[Any]:
    """`session.run`, except that bfloat16 passes too: its bits go by way of OrtValue."""
    gives_bfloat16 = any(value.type == "tensor(bfloat16)" for value in session.get_outputs())
    if not gives_bfloat16 and not any(map(_is_bfloat16, feeds.values())):
        return list(session.run(None, feeds))
    values = {name: _to_ort(x) for name, x in feeds.items()}
    return [_from_ort(value) for value in session.run_with_ort_values(None, values)]


def _is_bfloat16(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == BFLOAT16


def _to_ort(array: Array) -> onnxruntime.OrtValue:
    bits = np.asarray(array.view(np.uint16) if array.dtype == BFLOAT16 else array, order="C")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_code(array.dtype))


def _from_ort(value: onnxruntime.OrtValue) -> Array:
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return np.array(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, BFLOAT16).reshape(value.shape()).copy()
