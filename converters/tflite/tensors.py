"""A tensor's table: its type, its quantization, and contents that may be packed or sparse."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from onnx_ferry.converters.flatbuffer import Table, named, unpack
from onnx_ferry.converters.limits import check_shape
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.converters.tflite import schema
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Bounds, Quantization
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, STRING, Array, DType

_PACKED_BITS: Final = {"int4": 4, "uint4": 4, "int2": 2}
_PACKED_LIMITS: Final = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1)}
_DTYPES: Final[dict[str, DType]] = {
    "string": STRING,
    "bfloat16": BFLOAT16,
    "resource": np.dtype(np.int32),
    **{name: np.dtype(name[:-1] + "8") for name in _PACKED_BITS},
}
_IN_BLOCKS: Final = 2
_INDEX_KINDS: Final = {1: "i32", 2: "u16", 3: "u8"}


@dataclass(frozen=True, kw_only=True)
class Tensor(SourceTensor):
    sparse: bool = False
    """Whether the file stores `data` so. A layer then runs another kernel."""
    is_variant: bool = False
    """Whether it holds one of TensorFlow's tensor lists."""
    packed_element: str | None = None
    """A type that is narrower than the byte in which we hold it."""
    block_scales: Array | None = None
    """Of a matrix that is quantized in blocks: for each row, one for each of its blocks."""

    @property
    def packed_limits(self) -> Bounds | None:
        return _PACKED_LIMITS.get(self.packed_element or "")


def block_scales(tensor: SourceTensor) -> Array | None:
    return tensor.block_scales if isinstance(tensor, Tensor) else None


def read_tensor(
    fields: dict[str, Any], name: str, buffers: Sequence[Table], room: int, others: Sequence[Table]
) -> Tensor:
    """`room` is the number of elements to which sparse contents may still grow.

    Among the `others` of its subgraph are the scales of its blocks.
    """
    element = named("element type", fields["type"], schema.ELEMENTS)
    if element == "variant":
        return Tensor(name, is_variant=True)
    if element.startswith("float8"):
        raise FerryError(f"the element type {element} is not converted")
    dtype = _DTYPES[element] if element in _DTYPES else np.dtype(element)
    stored = tuple(fields["shape"])
    check_shape(stored)
    if min(stored, default=0) < 0:
        raise FerryError(f"has a negative size in the shape {list(stored)}")
    if fields["external"]:
        raise FerryError("its contents are in another file, which is not read")
    data, raw = None, buffer_bytes(buffers, fields["buffer"])
    if fields["sparsity"]:
        data = _densified(fields["sparsity"], raw, element, dtype, stored, room)
    elif raw.size or 0 in stored:
        data = _elements(raw, element, dtype, math.prod(stored)).reshape(stored)
    signature = fields["signature"] if len(fields["signature"]) == len(stored) else stored
    free = [size < 0 and not raw.size for size in signature]
    return Tensor(
        name,
        dtype,
        tuple(None if is_free else size for size, is_free in zip(stored, free, strict=True)),
        data,
        quantization=_quantization(fields["quantization"], dtype, constant=data is not None),
        sparse=bool(fields["sparsity"]),
        packed_element=element if element in _PACKED_BITS else None,
        block_scales=_block_scales(fields["quantization"], data, buffers, others),
        stored_shape=stored,
    )


def pack(contents: Array, element: str) -> Array:
    """The bytes that a buffer holds."""
    if contents.dtype == STRING:
        texts = [x.encode() if isinstance(x, str) else x for x in contents.flat]
        ends = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
        return np.frombuffer(
            b"".join([np.array([len(texts), *ends], np.int32).tobytes(), *texts]), np.uint8
        )
    data = np.ravel(contents).view(np.uint8)
    if bits := _PACKED_BITS.get(element):
        kept = np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
        return np.packbits(kept, bitorder="little")
    return data


def buffer_bytes(buffers: Sequence[Table], index: int) -> Array:
    if index == 0:
        return np.zeros(0, np.uint8)
    if index >= len(buffers):
        raise FerryError(f"refers to buffer {index}, but there are {len(buffers)}")
    data, offset, size = buffers[index].record(schema.BUFFER).values()
    # Large models keep their weights behind the flatbuffer.
    return buffers[index].bytes_at(offset, size) if offset > 1 else np.asarray(data)


def _elements(raw: Array, element: str, dtype: DType, count: int) -> Array:
    if dtype == STRING:
        return _strings(raw, count)
    return unpack(raw, dtype, count, _PACKED_BITS.get(element))


def _strings(raw: Array, count: int) -> Array:
    """Their number, where each starts and the last ends, and then the text."""
    if not count:
        return np.zeros(0, STRING)
    stated, *offsets = unpack(raw, np.dtype(np.int32), count + 2).tolist()
    if stated != count or sorted(offsets) != offsets or offsets[0] < 0 or offsets[-1] > raw.size:
        raise FerryError("its strings are damaged")
    try:
        return np.array([bytes(raw[a:b]).decode() for a, b in itertools.pairwise(offsets)], STRING)
    except UnicodeDecodeError:
        raise FerryError("its strings are not UTF-8") from None


def _quantization(table: Table | None, dtype: DType, constant: bool) -> Quantization | None:
    if table is None or dtype.kind not in "iu":
        return None
    scales, zeros, details, _, axis = table.record(schema.QUANTIZATION).values()
    if details > _IN_BLOCKS:
        raise FerryError("it is quantized along several axes, which is not converted")
    if details == _IN_BLOCKS:
        return None
    scales, zeros = np.array(scales, np.float32), np.array(zeros, np.int64)
    if constant and scales.tolist() == [0]:  # As the old converter wrote a tensor of zeros.
        scales = np.finfo(np.float32).tiny.reshape(1)
    if scales.tolist() in ([], [0]) or (dtype.itemsize > 2 and not np.isfinite(scales).all()):
        return None
    if zeros.size not in (1, scales.size):
        raise FerryError(f"has {scales.size} scales, but {zeros.size} zero points")
    if not (np.isfinite(scales).all() and scales.min() >= 0):
        raise FerryError("has a scale that is negative or not finite")
    if (zeros.astype(dtype) != zeros).any():
        raise FerryError(f"has a zero point that does not fit {dtype}")
    return Quantization(dtype, scales, np.broadcast_to(zeros, scales.shape), axis)


def _block_scales(
    table: Table | None, data: Array | None, buffers: Sequence[Table], others: Sequence[Table]
) -> Array | None:
    if table is None or (stated := table.record(schema.QUANTIZATION))["details"] != _IN_BLOCKS:
        return None
    if data is None or data.ndim != 2 or data.dtype != np.int8 or not data.size:
        raise FerryError("only a constant matrix of signed integers can be quantized in blocks")
    if stated["blocks"] is None:
        raise FerryError("it is quantized in blocks, but their scales are missing")

    def contents(index: int) -> Array:
        if not 0 <= index < len(others):
            raise FerryError(f"its blocks refer to tensor {index}, but there are {len(others)}")
        fields = others[index].record(schema.TENSOR) | {"quantization": None}
        if (numbers := read_tensor(fields, "", buffers, 0, ()).data) is None:
            raise FerryError("the scales and zero points of its blocks must be constants")
        return numbers

    index, zeros, size = stated["blocks"].record(schema.BLOCKS).values()
    scales = contents(index)
    if size < 1 or data.shape[1] % size or scales.size * size != data.size:
        raise FerryError(f"{scales.size} blocks of {size} do not fit the shape {list(data.shape)}")
    if scales.dtype != np.float16 or not np.isfinite(scales).all():
        raise FerryError("the scales of its blocks must be finite float16")
    if zeros != -1 and contents(zeros).any():
        raise FerryError("its blocks have zero points, which LiteRT ignores")
    return scales.astype(np.float32).reshape(len(data), -1)


def _densified(
    sparsity: Table, raw: Array, element: str, dtype: DType, shape: tuple[int, ...], room: int
) -> Array:
    """Each level of the storage walks one axis, or one axis of a block, densely or by index."""
    order, blocked, levels = sparsity.record("order:i32[] blocked:i32[] levels:table[]").values()
    rank, size = len(shape), math.prod(shape)
    if not 0 < size <= room:
        raise FerryError(f"sparse contents of {size} elements are out of proportion to the file")
    if (
        sorted(order) != list(range(rank + len(blocked)))
        or len(levels) != len(order)
        or len(set(blocked) & set(range(rank))) != len(blocked)
    ):
        raise FerryError("its sparse format is damaged")
    steps = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    sizes = list(shape)
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].scalar(1, "i32")
        if block < 1 or sizes[axis] % block:
            raise FerryError(f"blocks of {block} do not fit the shape {list(shape)}")
        sizes, steps = [*sizes, block], [*steps, steps[axis]]
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if not level.scalar(0, "u8"):
            places = np.ravel(places[:, None] + np.arange(sizes[axis]) * steps[axis])
            continue
        counts, indices = np.diff(_indices(level, 2)), _indices(level, 4)
        if (
            (counts.size, counts.sum()) != (places.size, indices.size)
            or ((counts < 0) | (counts > sizes[axis])).any()
            or ((indices < 0) | (indices >= sizes[axis])).any()
        ):
            raise FerryError("its sparse indices are damaged")
        places = np.repeat(places, counts) + indices * steps[axis]
    dense = np.zeros(size, dtype)
    dense[places] = _elements(raw, element, dtype, places.size)
    return dense.reshape(shape)


def _indices(level: Table, slot: int) -> Array:
    kind, table = _INDEX_KINDS.get(level.scalar(slot, "u8")), level.table(slot + 1)
    if kind is None or table is None:
        raise FerryError("its sparse indices are missing")
    return table.vector(0, kind).astype(np.int64)
