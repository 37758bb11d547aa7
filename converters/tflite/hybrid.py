"""Layers with integer weights and float inputs, which they quantize on the fly."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_ferry.converters.common import dense, integer_layers
from onnx_ferry.converters.common.quantization import nearest_int32, scaled
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value


def matmul(x: Value, weights: Value, scales: Quantization, asymmetric: bool) -> Value:
    """`x @ weights`, with a scale for each row of `x`. The weights stay integers."""
    op, weights = x.builder.op, signed(weights)
    if scales.scales.size not in (1, weights.shape[-1]):
        raise FerryError(f"{scales.scales.size} scales do not fit the weights {weights.type}")
    levels, scale, zero = _quantized(x, [-1], asymmetric)
    sums = integer_layers.matmul(levels.astype(np.int8), weights)
    if zero is not None:
        sums = sums - zero * op.ReduceSum(weights.astype(np.int32), [-2])
    return sums.astype(np.float32) * scale * scales.scales


def matmul_in_blocks(x: Value, weights: Value, block_scales: Array) -> Value:
    """`x @ weights.T`. LiteRT gives `x` a zero point here, whatever the layer's options say."""
    levels, scale, zero = _quantized(x, [-1], asymmetric=True)
    assert zero is not None
    real = dense.swapped(real_blocks(weights, block_scales))
    return dense.matmul((levels - zero).astype(np.float32), real) * scale


def real_blocks(weights: Value, block_scales: Array) -> Value:
    blocks = weights.reshape([*block_scales.shape, -1])
    return scaled(blocks, block_scales[..., None]).reshape([len(block_scales), -1])


def convolution(
    layer: Callable[[Value, Value, Sequence[int]], Value],
    x: Value,
    weights: Value,
    scales: Quantization,
    asymmetric: bool,
) -> Value:
    """An integer `layer`, with a scale for each image. Centred, images pad with zeros alike."""
    if scales.scales.size not in (1, weights.shape[0]):
        raise FerryError(f"{scales.scales.size} scales do not fit the weights {weights.type}")
    levels, scale, zero = _quantized(x, range(1, x.ndim), asymmetric)
    if zero is None:
        centred = levels.astype(np.int8)
    else:  # The clip changes nothing, but proves that the sums are short.
        centred = x.builder.op.Clip(levels - zero, -255, 255).astype(np.int16)
    return layer(centred, signed(weights), (0, 0)).astype(np.float32) * scale * scales.scales


def real_weights(weights: Value, scales: Quantization) -> Value:
    return scaled(signed(weights), scales.spread(weights.type)[0])


def signed(weights: Value) -> Value:
    """Early converters labelled these weights uint8. Their zero point never counts."""
    if weights.dtype not in (np.int8, np.uint8):
        raise FerryError(f"float inputs need float or 8-bit weights, got {weights.type}")
    return weights.astype(np.int8)


def _quantized(
    x: Value, axes: Sequence[int], asymmetric: bool
) -> tuple[Value, Value, Value | None]:
    """The int8 levels, held in int32, their scale and their zero point."""
    op, axes = x.builder.op, list(axes)
    if not asymmetric:
        largest = op.ReduceMax(op.Abs(x), axes)
        largest = op.Where(largest > 0, largest, 127)
        return op.Clip(nearest_int32(x * (127 / largest)), -127, 127), largest / 127, None
    # The bounds and the quartering change no finite result, but prove that float32 could stand in.
    most = np.finfo(np.float32).max
    low = op.Clip(op.ReduceMin(x, axes), -most, 0).astype(np.float64)
    high = op.Clip(op.ReduceMax(x, axes), 0, most).astype(np.float64)
    step = op.Where(high > low, (high * 0.25 - low * 0.25) / 63.75, 1)
    zero, scale = nearest_int32(-128 - op.Clip(low / step, -256, 0)), step.astype(np.float32)
    levels = nearest_int32(zero.astype(np.float32) + x * (1 / scale))
    return op.Clip(levels, -128, 127), scale, zero
