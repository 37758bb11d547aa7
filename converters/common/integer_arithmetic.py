"""Quantized numbers made ready to be added or multiplied."""

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from onnx_ferry.converters.common.gemmlowp import INT32_MAX, scaled
from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

Combine: TypeAlias = Callable[[Any, Any], Any]

_NUDGES: Final = (0, *(sign << bits for bits in range(6) for sign in (1, -1)))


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


def rounding_alike(
    combine: Combine, a: Value, b: Value, sources: Sequence[Quantization], target: Quantization
) -> tuple[Value, float]:
    """The sum or difference `on_one_scale`, or one that rounds to `target` alike, and its scale.

    An NPU adds bytes in one step if each is rescaled once, but the kernels round the finer one
    twice. That moves a result so rarely that some multiplier nearby gives all 65,536 the same.
    """
    (first, second), bits = sources, 15 if a.dtype == np.int16 else 20
    common = 2 * max(first.step, second.step)
    step = common / 2**bits
    multipliers, shifts = np.array(fixed_point([x.step / common for x in sources]), np.int64)
    last = np.array(fixed_point(step / target.step), np.int64)

    def results(raised: int, factors: Array, places: Array) -> Array:
        every = (np.arange(x.limits[0], x.limits[1] + 1) - x.zero << raised for x in sources)
        rows, columns = map(scaled, every, factors, places)
        y = scaled(combine(rows[:, None], columns), *last) + target.zero
        return np.asarray(y.clip(*target.limits))

    if a.dtype.itemsize == b.dtype.itemsize == 1 and shifts.max() <= 31 + bits:
        exact = results(bits, multipliers, shifts)
        for nudge in _NUDGES:
            near = np.minimum(multipliers + nudge * (shifts > 31), INT32_MAX)
            if np.array_equal(results(0, near, shifts - bits), exact):
                a = rescale(a, near[0], shifts[0] - bits, input_zero_point=first.zero)
                b = rescale(b, near[1], shifts[1] - bits, input_zero_point=second.zero)
                return combine(a, b), step
    return combine(*on_one_scale(a, b, first, second, bits)[:2]), step
