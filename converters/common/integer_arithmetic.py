"""Quantized numbers made ready to be added or multiplied."""

import numpy as np

from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point


def centred(x: Value, zero: int) -> Value:
    """`x - zero` in int32."""
    return x.astype(np.int32) - zero if zero else x.astype(np.int32)


def widened(x: Value, zero: int, bits: int, factor: float | np.floating) -> Value:
    """`(x - zero) * 2**bits`, then times `factor`."""
    multiplier, shift = fixed_point(factor)
    if shift <= 31:  # It rounds only once, so the two steps are one.
        return rescale(x, multiplier, shift - bits, input_zero_point=zero)
    raised = rescale(x, 2**30, 30 - bits, input_zero_point=zero)
    return rescale(raised, multiplier, shift, double_round=1)


def on_one_scale(
    a: Value, b: Value, first: Quantization, second: Quantization, bits: int
) -> tuple[Value, Value, float]:
    """Both in int32, with `bits` more bits, and the scale that they then share."""
    common = 2 * max(first.step, second.step)
    a = widened(a, first.zero, bits, first.step / common)
    return a, widened(b, second.zero, bits, second.step / common), common / 2**bits
