"""Quantizing and dequantizing, in float32 arithmetic."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.steps import Entries, along, positions
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value


def _quantize(
    op: StandardOps,
    x: Value,
    *parameters: Value,
    axis: int,
    block_size: int,
    results: Sequence[TensorType],
) -> Value:
    if (dtype := results[0].dtype).kind not in "iu":
        raise FerryError(f"{dtype} is no whole number of bytes, or no integer")
    scale, *zeros = (_spread(item, x, axis, block_size) for item in parameters)
    steps = op.Round(x.astype(np.float32) / scale)
    return op.Clip(sum(zeros, steps), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _dequantize(op: StandardOps, x: Value, *parameters: Value, axis: int, block_size: int) -> Value:
    scale, *zeros = (_spread(item, x, axis, block_size) for item in parameters)
    y = x.astype(np.float32)
    if zeros and (zeros[0].constant is None or zeros[0].constant.any()):
        y -= zeros[0]
    return y * scale


def _quantize_dynamically(op: StandardOps, x: Value) -> Sequence[Value]:
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0), op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Where(high == low, 1, (high - low) / 255)
    zero = op.Round(-low / scale).astype(np.uint8)
    return op.QuantizeLinear(x, scale, zero), scale, zero


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, as float32 that broadcasts against `x`."""
    parameter = parameter.astype(np.float32)
    if parameter.type.size == 1:
        return parameter.reshape([])
    if block_size:
        blocks = positions(x, axis).reshape([-1]) / block_size
        return x.builder.op.Gather(parameter, blocks, axis=axis)
    return along(parameter, axis, x.ndim)


ENTRIES: Final[Entries] = {
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "QuantizeLinear": _quantize,
}
