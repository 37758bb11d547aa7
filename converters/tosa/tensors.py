"""Declared tensors, and the packing of their contents."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.converters.flatbuffer import Table, unpack
from onnx_ferry.converters.limits import check_shape
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.converters.tosa import schema
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import Array, Shape, show_shape, static

_PACKED_BITS: Final = {"INT4": 4, "INT48": 48}


@dataclass(frozen=True, kw_only=True)
class TosaTensor(SourceTensor):
    element: str
    """TOSA's name of the element type, which tells INT4 from INT8 and INT48 from SHAPE."""

    def __str__(self) -> str:
        return self.element + show_shape(self.shape)


def read_tensor(table: Table) -> TosaTensor:
    fields = table.record(schema.TENSOR)
    name, element = fields["name"], schema.name_of(fields["type"], schema.ELEMENTS)
    if fields["scale_type"]:
        element = f"block-scaled {element}"
    shape: Shape | None = tuple(None if size == -1 else size for size in fields["shape"])
    if fields["is_unranked"]:
        shape = None
    elif element == "SHAPE":  # Early files keep shapes among the tensors.
        shape = shape or (0,)
    packed = fields["data"]
    if fields["offset"] > 1:  # Past 2 GB, contents follow the flatbuffer.
        with located(f"tensor {name!r}"):
            packed = table.bytes_at(fields["offset"], fields["size"])
    variable = (fields["variable_name"] or name) if fields["variable"] else None
    return _tensor(name, element, shape, packed, variable)


def read_shape(table: Table) -> TosaTensor:
    fields = table.record(schema.SHAPE)
    return _tensor(fields["name"], "SHAPE", (fields["rank"],), fields["data"])


def pack(array: Array, element: str) -> Array:
    """The bytes that a file holds, for any type but INT4. Integers keep their low bits."""
    rows = np.ascontiguousarray(array, schema.DTYPES[element]).reshape(-1, 1).view(np.uint8)
    return rows[:, : _PACKED_BITS.get(element, 64) // 8].ravel()


def _tensor(
    name: str, element: str, shape: Shape | None, packed: Array, variable: str | None = None
) -> TosaTensor:
    dtype, sizes, data = schema.DTYPES.get(element), static(shape), None
    with located(f"tensor {name!r}"):
        check_shape(shape)
        if any(isinstance(size, int) and size < 0 for size in shape or ()):
            raise FerryError(f"a size must be -1 or more, got {show_shape(shape)}")
        if dtype is not None and sizes is not None and (len(packed) or 0 in sizes):
            data = unpack(packed, dtype, math.prod(sizes), _PACKED_BITS.get(element)).reshape(sizes)
    return TosaTensor(name, dtype, shape, data, element=element, variable=variable)
