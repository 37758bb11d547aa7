"""Sums of integer products that are exact on every CPU.

onnxruntime's uint8 x int8 products saturate on x86 without VNNI, and its int8 x int8 ones are
slow there. That leaves uint8 x uint8, and float32 for as long as no sum can outgrow its 24 bits.
"""

import math
from collections.abc import Callable
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.operands import centred, left_packed
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

_EXACT_IN_FLOAT32: Final = 2**24


def offset_to_uint8(x: Value) -> Value:
    """int8 `x` plus 128. With its zero point moved likewise, it stands for the same numbers."""
    if (data := x.constant) is None:
        return x.builder.op.BitwiseXor(x.astype(np.uint8), 128)
    return x.builder.derived(x, "uint8", lambda: data.view(np.uint8) ^ 128)


def through_float32(
    layer: Callable[[Value, Value], Value],
    x: Value,
    x_zero: Value,
    weights: Value,
    weight_zero: Value,
) -> Value:
    """`layer(x - x_zero, weights - weight_zero)`, in int32 for int8 `x` and int64 for int16.

    `layer` is linear, and each of its sums uses each weight of one `weights[i]` at most once.
    Where a sum could be rounded, `x` is taken apart into smaller digits.
    """
    gain = _largest_gain(weights, weight_zero)
    weights = centred(left_packed(weights), weight_zero, np.float32)
    base = (1 << (_EXACT_IN_FLOAT32 // gain).bit_length()) // 2
    if base < 2:
        raise FerryError(f"the weights {weights.type} are too many to add up exactly")
    accumulator = np.int32 if x.dtype == np.int8 else np.int64

    def apply(x: Value, largest: int) -> Value:
        if largest * gain <= _EXACT_IN_FLOAT32:
            return layer(x, weights).astype(accumulator)
        high = x.builder.op.Floor(x / base)
        return apply(high, -(-largest // base)) * base + apply(x - high * base, base)

    return apply(centred(x, x_zero, np.float32), 255 if x.dtype == np.int8 else 2**15)


def _largest_gain(weights: Value, zero: Value) -> int:
    """How many times the largest input a partial sum can be."""
    if weights.constant is None or zero.constant is None:
        return max(255 * math.prod(weights.static_shape[1:]), 1)
    magnitudes = np.abs(weights.constant.astype(np.int16) - zero.constant)
    sums = magnitudes.sum(tuple(range(1, weights.ndim)), np.int64)
    return int(sums.max(initial=1))
