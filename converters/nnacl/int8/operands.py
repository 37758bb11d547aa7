"""How a node's tensors are quantized, and the float arithmetic that the kernels share."""

from typing import Any

import numpy as np

from onnx_ferry.converters.common.quantization import round_away
from onnx_ferry.converters.nnacl.activations import check_fusable
from onnx_ferry.converters.nnacl.tensor import quantization_of
from onnx_ferry.converters.rules import Context
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.graphs.types.quantization import Bounds, Quantization
from onnx_ferry.graphs.value import Value

INT8 = np.dtype(np.int8)


class NoExactFormError(Exception):
    """The node is one for the general rule."""


def require(condition: object) -> None:
    if not condition:
        raise NoExactFormError


def int8_scales(tensor: SourceTensor) -> Quantization:
    require(tensor.dtype == INT8 and tensor.quantization)
    return quantization_of(tensor, INT8)


def scales_of(context: Context, *inputs: Value) -> list[Quantization]:
    """Of the first inputs, and then of the output. Each has one scale."""
    require(all(x.dtype == INT8 for x in inputs))  # A file may state int8 for computed floats.
    return [*(_single(context.declared_input(i)) for i in range(len(inputs))), target_of(context)]


def target_of(context: Context, position: int = 0) -> Quantization:
    """An output without a scale has the input's."""
    tensor = context.declared_output(position)
    require(tensor.dtype == INT8)
    return _single(tensor if tensor.quantization else context.declared_input())


def alike(first: Quantization, second: Quantization) -> bool:
    """Where this holds, most kernels that move elements only copy them."""
    gap = abs(first.scale - second.scale)
    return first.zero == second.zero and bool(gap <= np.finfo(np.float32).eps)


def nearest(real: float, target: Quantization) -> int:
    """Not saturated to int8."""
    steps = np.float32(real) / target.scale + np.float32(target.zero)
    return int(round_away(np.clip(np.nan_to_num(steps), -(2**30), 2**30)))


def activation_bounds(target: Quantization, activation_type: str) -> Bounds:
    check_fusable(activation_type)
    low, high = target.limits
    return (
        low if activation_type == "none" else target.zero,
        min(high, nearest(6, target)) if activation_type == "relu6" else high,
    )


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """In float32, rounded once, as the processor's instruction does. Takes arrays or values."""
    a, b, c = (x if isinstance(x, Value) else np.asarray(x, np.float32) for x in (a, b, c))
    return (a.astype(np.float64) * b.astype(np.float64) + c.astype(np.float64)).astype(np.float32)


def _single(tensor: SourceTensor) -> Quantization:
    found = int8_scales(tensor)
    require(found.scales.size == 1)
    return found
