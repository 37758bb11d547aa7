"""Integers that stand for real numbers, and the ways from one scale to another."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType, element_code, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.rescale import Rescale, fixed_point

Bounds: TypeAlias = tuple[int, int]
Rounding: TypeAlias = Literal["twice", "short", "doubles"]
"""How a real factor is applied: as 31 bits, rounding at bit 31 and again at the end; as 15 bits,
rounding once; or in double precision, with ties away from zero."""


@dataclass(frozen=True, eq=False)
class Quantization:
    """`real = scale * (integer - zero_point)`, with one pair or one for each index along `axis`."""

    dtype: DType
    scales: Array
    zero_points: Array
    axis: int = 0

    @classmethod
    def of(cls, dtype: npt.DTypeLike, scale: float, zero_point: int = 0) -> "Quantization":
        return cls(np.dtype(dtype), np.array([scale], np.float32), np.array([zero_point]))

    @property
    def scale(self) -> np.float32:
        """The one scale. Arithmetic on it is in float32, as a runtime's is."""
        if (self.scales != self.scales[0]).any() or not self.scales[0] > 0:
            raise FerryError(f"needs one positive scale, got {self.scales[:4].tolist()}")
        return np.float32(self.scales[0])

    @property
    def step(self) -> float:
        """`scale` for arithmetic in doubles."""
        return float(self.scale)

    @property
    def zero(self) -> int:
        """The one zero point."""
        if (self.zero_points != self.zero_points[0]).any():
            raise FerryError(f"needs one zero point, got {self.zero_points[:4].tolist()}")
        return int(self.zero_points[0])

    @property
    def limits(self) -> Bounds:
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def bounds(self, low: float, high: float) -> Bounds:
        """The integers nearest to two real numbers, within the type's limits."""
        steps = round_away(np.array([low, high], np.float32) / self.scale)
        least, most = np.clip(steps + self.zero, *self.limits).astype(int).tolist()
        return least, most

    def spread(self, x: Value) -> tuple[Array, Array]:
        """The scales and the zero points, shaped to broadcast against `x`."""
        if self.scales.size == 1:
            return self.scales.reshape(()), self.zero_points.reshape(())
        axis = normalize_axis(self.axis, x.ndim)
        if x.shape[axis] != self.scales.size:
            raise FerryError(f"{self.scales.size} scales do not fit axis {axis} of {x.type}")
        shape = (-1, *[1] * (x.ndim - 1 - axis))
        return self.scales.reshape(shape), self.zero_points.reshape(shape)


def round_away(x: npt.ArrayLike) -> Array:
    """The nearest whole numbers, with ties away from zero."""
    rest, whole = np.modf(x)
    return np.asarray(whole + np.trunc(rest + rest))


def nearest_int32(x: Value) -> Value:
    """`round_away` in a graph. Casts truncate, so the two differ by one more from a half on."""
    return (x + x).astype(np.int32) - x.astype(np.int32)


def quantize(x: Value, target: Quantization) -> Value:
    """Unlike QuantizeLinear, this rounds ties away from zero."""
    op, (scale, zero), (low, high) = x.builder.op, target.spread(x), target.limits
    steps = op.Clip(x / scale, low - int(zero.max()), high - int(zero.min()))
    shifted = nearest_int32(steps) + zero.astype(np.int32)
    return (op.Clip(shifted, low, high) if zero.ndim else shifted).astype(target.dtype)


def dequantize(x: Value, source: Quantization) -> Value:
    """Unlike DequantizeLinear, this folds, and onnxruntime fuses it into no layer."""
    scale, zero = source.spread(x)
    real = x.astype(np.float32)
    return (real - zero.astype(np.float32) if zero.any() else real) * scale


def rescale(
    x: Value,
    multiplier: Operand,
    shift: Operand,
    dtype: npt.DTypeLike = np.int32,
    bounds: Bounds | None = None,
    **attributes: int,
) -> Value:
    """A `Rescale` without a bias. Its vectors may be given as numbers, in any integer type."""
    multiplier, shift = (
        item if isinstance(item, Value) else x.builder.constant(np.ravel(item))
        for item in (multiplier, shift)
    )
    if multiplier.dtype.kind != "f":
        multiplier = multiplier.astype(np.int32)
    if bounds is not None:
        attributes |= {"min": bounds[0], "max": bounds[1]}
    operator = Rescale(output_type=element_code(np.dtype(dtype)), **attributes)
    no_bias = x.builder.constant(np.zeros(1, np.int32))
    return x.builder.apply(operator, [x, multiplier, shift.astype(np.int8), no_bias])[0]


def requantize(
    x: Value,
    factor: npt.ArrayLike,
    target: Quantization,
    bounds: Bounds | None = None,
    *,
    zero: int = 0,
    rounding: Rounding = "twice",
) -> Value:
    """`(x - zero) * factor` as integers of `target`. `factor` may have one entry a channel."""
    multiplier, shift = fixed_point(np.ravel(factor))
    if rounding == "short":
        multiplier, shift = short_multiplier(multiplier, shift)
    elif rounding == "doubles":
        reals = np.ravel(factor).astype(np.float64)
        low, high = (bound - target.zero for bound in bounds or target.limits)
        is_exact = False
        if high - low <= 255:  # With more steps, the search is slow and mostly fails.
            multiplier, shift, is_exact = nearest_multipliers(reals, low, high)
        if not is_exact:
            multiplier, shift = reals, np.zeros(1, np.int8)
    return rescale(
        x,
        multiplier,
        shift,
        target.dtype,
        bounds,
        input_zero_point=zero,
        output_zero_point=target.zero,
        double_round=int(rounding == "twice"),
    )


def short_multiplier(multiplier: Array, shift: Array) -> tuple[Array, Array]:
    """Cut to 15 bits, so that the product with a 48-bit sum fits 64."""
    return np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), shift - 16


def nearest_multipliers(factors: Array, low: int, high: int) -> tuple[Array, Array, bool]:
    """The multipliers and shifts nearest to doubles, and whether they agree in `low..high`.

    Both forms only ever rise, so they are equal if they agree around each step of one.
    """
    multipliers, shifts = fixed_point(factors)
    steps = np.arange(max(low, -(2**16)), min(high, 2**16)) + 0.5
    is_exact = len(steps) == high - low and bool(((factors > 2**-23) & (factors < 2**20)).all())
    for channel in np.flatnonzero(multipliers):
        factor, shift = factors[channel], shifts[channel]
        x = np.add.outer(np.rint(steps / factor), [-1, 0, 1]).ravel().clip(-(2**31), 2**31)
        candidates = np.minimum(multipliers[channel] + np.array([0, 1, -1]), 2**31 - 1)
        results = (x.astype(np.int64) * candidates[:, None] + (1 << shift >> 1)) >> shift
        errors = (results.clip(low, high) != round_away(x * factor).clip(low, high)).sum(axis=1)
        multipliers[channel] = candidates[errors.argmin()]
        is_exact &= not errors.min()
    return multipliers.astype(np.int32), shifts.astype(np.int8), is_exact
