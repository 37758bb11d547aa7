"""A model to and from its bytes, with the large weights left where they lie.

The protocol buffer library copies every byte as it parses, and twice as it serializes. But a
message may come in pieces, which a reader merges, so the weights can go around the library.
"""

from collections.abc import Iterator
from typing import Final

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.types.tensor_type import Array

_GRAPH: Final = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER: Final = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA: Final = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LARGE: Final = 1 << 14


def parse(data: memoryview) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model without the contents of its large initializers, and those as views of `data`."""
    model, arrays = onnx.ModelProto(), {}
    for graph in _merge_around(model, data, _GRAPH):
        for whole in _merge_around(model.graph, graph, _INITIALIZER):
            tensor = model.graph.initializer.add()
            raw = [*_merge_around(tensor, whole, _RAW_DATA)]
            if raw and is_plain(dtype := ir.DataType(tensor.data_type)):
                arrays[tensor.name] = np.frombuffer(raw[-1], dtype.numpy()).reshape(tensor.dims)
            elif raw:
                tensor.raw_data = bytes(raw[-1])
    return model, arrays


def serialize(model: ir.Model) -> list[bytes | memoryview]:
    """The pieces of its file. This uses `model` up."""
    pieces: list[bytes | memoryview] = []
    for value in list(model.graph.initializers.values()):
        tensor = value.const_value
        if type(tensor) is ir.Tensor and tensor.nbytes >= _LARGE and is_plain(tensor.dtype):
            raw = np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data
            dims, code = tensor.shape.numpy(), int(tensor.dtype)
            head = onnx.TensorProto(name=value.name, dims=dims, data_type=code).SerializeToString()
            head += _header(_RAW_DATA, len(raw))
            for field in (_INITIALIZER, _GRAPH):
                head = _header(field, len(head) + len(raw)) + head
            pieces += head, raw
            del model.graph.initializers[value.name or ""]
            value.const_value = None
    return [to_proto(model).SerializeToString(), *pieces]


def is_plain(dtype: ir.DataType) -> bool:
    """Whether a file holds its elements as NumPy does."""
    return dtype not in (ir.DataType.STRING, ir.DataType.UNDEFINED) and dtype.bitwidth >= 8


def _merge_around(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, data: memoryview, number: int
) -> Iterator[memoryview]:
    """Merge `data` into `message`, but yield the large fields of this number instead."""
    merged = place = 0
    while place < len(data):
        start, (key, place) = place, _varint(data, place)
        if key & 7 not in (_VARINT, _DELIMITED):
            place += _FIXED_BYTES[key & 7]
            continue
        size, place = _varint(data, place)
        if key & 7 == _DELIMITED:
            place += size
            if key >> 3 == number and size >= _LARGE and place <= len(data):
                message.MergeFromString(data[merged:start])  # type: ignore[arg-type]
                yield data[place - size : (merged := place)]
    message.MergeFromString(data[merged:])  # type: ignore[arg-type]


def _varint(data: memoryview, place: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[place : place + 10]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, place + index + 1
    raise ValueError("a number does not end")


def _header(field: int, size: int) -> bytes:
    digits = [size >> shift & 127 for shift in range(0, size.bit_length(), 7)]
    return bytes([field << 3 | _DELIMITED, *(digit | 128 for digit in digits[:-1]), digits[-1]])
