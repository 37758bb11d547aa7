"""What a MindSpore Lite file says of a tensor."""

from dataclasses import dataclass

import numpy as np

from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType

TYPES: dict[int, DType] = {
    code: np.dtype(kind)
    for code, kind in zip(
        range(30, 45),
        ["?", "i4", "i1", "i2", "i4", "i8", "u4", "u1", "u2", "u4", "u8", "f4", "f2", "f4", "f8"],
        strict=True,
    )
}


def element_type(code: int) -> DType:
    if code not in TYPES:
        raise FerryError(f"the element type {code} is not a number or bool")
    return TYPES[code]


@dataclass(frozen=True)
class Quantization:
    """The meaning of a tensor's integers. Each array has one entry, or one for each channel."""

    scale: Array
    zero_point: Array
    variance_correction: Array
    mean_correction: Array


@dataclass(frozen=True)
class Tensor(SourceTensor):
    channels_first: bool = False
    quantization: Quantization | None = None
