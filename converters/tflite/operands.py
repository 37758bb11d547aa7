"""How an operator ends: on its output's scale, and with the activation that follows it."""

from typing import Final

import numpy as np

from onnx_ferry.converters.common import activations
from onnx_ferry.converters.common.quantization import Rounding, requantize, round_away
from onnx_ferry.converters.rules import Context
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Bounds, Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

CLAMPS: Final = {
    "none": (-np.inf, np.inf),
    "relu": (0, np.inf),
    "relu6": (0, 6),
    "relu_n1_to_1": (-1, 1),
    "relu_0_to_1": (0, 1),
}


def activated(x: Value, activation: str) -> Value:
    if activation == "none":
        return x
    return activations.relu(x) if activation == "relu" else x.builder.op.Clip(x, *_real(activation))


def clamped(x: Value, target: Quantization, activation: str) -> Value:
    """`activated`, on integers of `target`."""
    bounds = _bounds(target, activation)
    return x if bounds == target.limits else x.builder.op.Clip(x, *bounds)


def as_output(
    context: Context,
    x: Value,
    step: float | Array,
    activation: str | None = None,
    *,
    zero: int = 0,
    rounding: Rounding = "twice",
) -> Value:
    """The real numbers `(x - zero) * step`, as the node's quantized result."""
    target = context.output_quantization()
    bounds = _bounds(target, activation) if activation else None
    return requantize(x, step / target.step, target, bounds, zero=zero, rounding=rounding)


def _bounds(target: Quantization, activation: str) -> Bounds:
    steps = round_away(np.array(_real(activation), np.float32) / target.scale)
    least, most = np.clip(steps + target.zero, *target.limits).astype(int).tolist()
    return least, most


def _real(activation: str) -> tuple[float, float]:
    if activation not in CLAMPS:
        raise FerryError(f"the runtime does not apply the fused activation {activation} here")
    return CLAMPS[activation]
