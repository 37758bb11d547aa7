"""Reading a tensor's description and contents, and restoring weights that were stored small."""

import math
import re
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from onnx_ferry.converters.flatbuffer import Table, unpack
from onnx_ferry.converters.nnacl import compression
from onnx_ferry.converters.nnacl.tensor import TYPES, Encoding, Tensor, element_type
from onnx_ferry.converters.source import SourceNode
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.files.origins import computed
from onnx_ferry.graphs.types.tensor_type import Array, DType, TensorType

_NCHW = 0
_MAX_RANK = 8
_TENSOR = (
    "_ type:i32 dims:i32[] format:i32 _ _ data:bytes channels:table[] clusters:f32[] _ "
    "huffman:bool packing:i32 external:table[]"
)
_CHANNEL = (
    "scales:f64=1 zero_points:i32 _ _ _ bits:i32=8 _ variance:f32=1 mean:f32 original_type:i32=32 "
    "_ multiplier_type:i32=1"
)


class Packing(IntEnum):
    NONE, INDEXED, SPARSE, FSE, BITS, FSE_INTEGERS, FSE_AT_RUN_TIME = range(7)


def read_tensor(table: Table, name: str, *, constant: bool, room: int) -> Tensor:
    """`room` is how many elements a constant may have."""
    fields = table.record(_TENSOR)
    dims = fields["dims"]
    if len(dims) > _MAX_RANK:
        raise FerryError(f"has rank {len(dims)}, and the format allows {_MAX_RANK}")
    quantization = _quantization(fields["channels"], fields["type"])
    return Tensor(
        name,
        TYPES.get(fields["type"]),
        tuple(f"{name}_{axis}" if size < 0 else size for axis, size in enumerate(dims)),
        _contents(fields, quantization, room) if constant else None,
        channels_first=fields["format"] == _NCHW,
        quantization=quantization,
    )


def real_weights(tensor: Tensor, axis: int) -> Array:
    """The float32 that a quantized constant stands for. Its channels lie along `axis`."""
    assert tensor.data is not None
    assert tensor.quantization is not None
    data, stored = tensor.data, replace(tensor.quantization, axis=axis)
    with located(f"tensor {tensor.name!r}"), np.errstate(all="ignore"):
        scale, zero = stored.spread(TensorType(data.dtype, data.shape))
        steps = [("Sub", zero), ("Mul", scale)]
        if scale.ndim:
            factor = np.where((stored.variance < 0) | (stored.variance > 10), 1, stored.variance)
            steps += [
                ("Mul", factor.reshape(scale.shape)),
                ("Add", stored.mean.reshape(scale.shape)),
            ]
        return computed(data, [(op_type, x.astype(float)) for op_type, x in steps])


def channel_axis(node: SourceNode, position: int, last_input: Array | None, version: str) -> int:
    """The axis of a node's input that has a scale for each entry.

    Early releases chose otherwise. They all wrote their `version`, which later ones may omit.
    """
    match = re.match(r"MindSpore Lite (\d{1,4})\.(\d{1,4})", version)
    release = tuple(map(int, match.groups())) if match else (2, 0)
    attributes = node.attributes
    if node.op == "MatMulFusion" and position < 2:
        second = not attributes["transpose_b"] if position else attributes["transpose_a"]
        return int(second) - 2 * (release >= (1, 6))
    if node.op == "Conv2dTransposeFusion" and attributes["group"] == 1 and release >= (1, 8):
        return -1
    if node.op == "Gather" and release >= (1, 6) and last_input is not None:
        return int(last_input.flat[0]) if last_input.size and last_input.dtype.kind == "i" else 0
    return int(attributes["axis"]) if node.op == "QuantDTypeCast" else 0


def _quantization(channels: list[Table], code: int) -> Encoding | None:
    if not channels:
        return None
    rows = [channel.record(_CHANNEL) for channel in channels]
    columns: dict[str, Any] = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    columns |= {key: rows[0][key] for key in ("bits", "multiplier_type", "original_type")}
    return Encoding(TYPES.get(code, np.dtype(np.int8)), **columns)


def _contents(fields: dict[str, Any], quantization: Encoding | None, room: int) -> Array:
    data, dims, dtype = fields["data"], fields["dims"], element_type(fields["type"])
    count = math.prod(dims)
    if not len(data):
        if fields["external"]:
            raise FerryError("its data is in an external file, which is not read")
        if dims and count:
            raise FerryError("nothing produces it, and it has no data")
        return np.zeros(0, dtype)
    if min(dims, default=1) < 1 or count > room:
        raise FerryError(f"{len(data)} bytes cannot hold the shape {dims}")
    elements = _elements(fields, dtype, count, quantization).reshape(dims)
    if fields["clusters"] and dtype == np.int8 and quantization is None:
        palette = np.array(fields["clusters"], np.float32)
        return compression.look_up(palette, elements.astype(np.int64) + 128)
    return elements


def _elements(
    fields: dict[str, Any], dtype: DType, count: int, quantization: Encoding | None
) -> Array:
    data, packing = fields["data"], fields["packing"]
    width = quantization.bits if quantization else 0
    match packing:
        case Packing.FSE | Packing.FSE_AT_RUN_TIME:
            return compression.decode_fse(data, count, np.dtype("<f4"))
        case Packing.FSE_INTEGERS:
            return compression.decode_fse(data, count, np.dtype("<i4")).astype(dtype)
        case Packing.INDEXED if 0 < width <= 16:
            return compression.decode_indexed(data, count, width).astype(dtype)
        case Packing.SPARSE if quantization and 0 < width <= 16:
            zeros = quantization.zero_points
            return compression.decode_sparse(data, count, width, zeros).astype(dtype)
        case Packing.NONE | Packing.BITS:
            if fields["huffman"]:
                raise FerryError("Huffman-coded weights are not read")
            if 0 < width < 16 and width != 8:
                return compression.unpack_bits(data, count, width).astype(dtype)
            return unpack(data, dtype, count)
    raise FerryError(f"unknown compression {packing} of {width}-bit numbers")
