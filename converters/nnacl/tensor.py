"""What a MindSpore Lite file says of a tensor."""

from dataclasses import dataclass

import numpy as np

from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding(Quantization):
    """With what only this format has. Each array has one entry, or one for each channel."""

    variance: Array
    mean: Array
    """Corrections of weights: a factor, and a term."""
    original_type: int
    """The converter makes int8 of uint8, and notes it here."""
    bits: int
    multiplier_type: int
    """How a convolution that reads the tensor derives its multiplier: 1 is from a double."""


@dataclass(frozen=True)
class Tensor(SourceTensor):
    channels_first: bool = False
    quantization: Encoding | None = None


def declared(tensor: SourceTensor) -> Tensor:
    assert isinstance(tensor, Tensor)
    return tensor


def quantization_of(tensor: SourceTensor, held: DType) -> Quantization:
    """The checked scales, which stay doubles, and zero points of a tensor in the type `held`."""
    stored = tensor.quantization
    if stored is None:
        raise FerryError(f"{tensor.name!r} has no scale and zero point")
    if not np.array_equal(stored.zero_points.astype(held), stored.zero_points):
        raise FerryError(f"a zero point of {tensor.name!r} does not fit {tensor.dtype}")
    floats = np.finfo(np.float32)
    if not np.all((stored.scales >= floats.smallest_subnormal) & (stored.scales <= floats.max)):
        raise FerryError(f"the scales of {tensor.name!r} must be positive and finite")
    return Quantization(held, stored.scales, stored.zero_points)
