"""The activation that follows an operator, on floats and on quantized numbers."""

from typing import Final

import numpy as np

from onnx_ferry.converters.common.quantization import nearest_bounds
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Bounds, Quantization
from onnx_ferry.graphs.value import Value

CLAMPS: Final = {
    "none": (-np.inf, np.inf),
    "relu": (0, np.inf),
    "relu6": (0, 6),
    "relu_n1_to_1": (-1, 1),
    "relu_0_to_1": (0, 1),
}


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
