"""What rules ask of their operands: how they are quantized, and the activation that follows."""

from typing import Final

import numpy as np

from onnx_ferry.converters.common.quantization import nearest_bounds
from onnx_ferry.converters.rules import Context
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Bounds, Quantization
from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value

CLAMPS: Final = {
    "none": (-np.inf, np.inf),
    "relu": (0, np.inf),
    "relu6": (0, 6),
    "relu_n1_to_1": (-1, 1),
    "relu_0_to_1": (0, 1),
}


def is_quantized(context: Context, index: int = 0) -> bool:
    """Whether an input is an activation or weight with a scale. Wider integers are plain."""
    quantization = context.declared_input(index).quantization
    return quantization is not None and quantization.dtype.itemsize <= 2


def quantization(tensor: SourceTensor) -> Quantization:
    if (found := tensor.quantization) is None:
        raise FerryError(f"the tensor {tensor.name!r} must be quantized")
    return found


def input_quantization(context: Context, index: int = 0) -> Quantization:
    return quantization(context.declared_input(index))


def output_quantization(context: Context, index: int = 0) -> Quantization:
    return quantization(context.declared_output(index))


def output_dtype(context: Context, index: int = 0) -> DType:
    dtype = context.declared_output(index).dtype
    assert dtype is not None  # A tensor that can't be read is an obstacle.
    return dtype


def real_zero(context: Context) -> int:
    """The result's element that stands for 0."""
    found = context.declared_output().quantization
    return found.zero if found else 0


def activated(x: Value, activation: str) -> Value:
    low, high = _clamp(activation)
    if activation == "none" or (activation == "relu" and x.dtype.kind == "u"):
        return x
    return x.builder.op.Relu(x) if activation == "relu" else x.builder.op.Clip(x, low, high)


def activation_bounds(target: Quantization, activation: str) -> Bounds:
    return nearest_bounds(target, *_clamp(activation))


def clamped(x: Value, bounds: Bounds) -> Value:
    limits = np.iinfo(x.dtype)
    return x if bounds == (limits.min, limits.max) else x.builder.op.Clip(x, *bounds)


def _clamp(activation: str) -> tuple[float, float]:
    if activation not in CLAMPS:
        raise FerryError(f"the runtime does not apply the fused activation {activation} here")
    return CLAMPS[activation]
