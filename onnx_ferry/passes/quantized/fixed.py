"""A float tensor as integers with a scale, and arithmetic on those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Self

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import Array, DType, TensorType, element_code
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import Rescale, fixed_point

WIDE: Final = 2**27
"""How large an int32 may be made. Sums and rescaling need the bits above."""
_INT32: Final = np.dtype(np.int32)


def quantize(real: Array, target: Quantization) -> Array:
    """As QuantizeLinear does. onnxruntime gives a NaN the least integer."""
    scale, zero = target.spread(TensorType(target.dtype, real.shape))
    with np.errstate(over="ignore"):
        steps = np.rint(real.astype(np.float32) / scale.astype(np.float32))
    moved = np.fmax(steps.astype(np.float64), -np.inf) + zero
    return np.asarray(moved.clip(*target.limits).astype(target.dtype))


@dataclass(frozen=True)
class Fixed:
    """Integers, what they stand for, and how well."""

    values: Value
    grid: Quantization
    """Not always that of `values`, since a positive factor changes only this."""
    error: float = 0
    """How far it may be from the tensor that it stands for."""

    def __post_init__(self) -> None:
        if not self.values.is_quantized:
            self.values.quantization = self.grid

    @classmethod
    def centred(cls, values: Value, scale: Any, error: float = 0) -> Self:
        """Without a zero point."""
        return cls(values, Quantization.of(values.dtype, scale), error)

    @classmethod
    def constant(cls, builder: Builder, real: Array) -> Self:
        if not np.isfinite(real).all():
            raise FerryError("a constant is not finite")
        scale = (float(np.abs(real).max(initial=0)) or 1) / WIDE
        values = np.rint(real.astype(np.float64) / scale).astype(np.int32)
        return cls.centred(builder.constant(values), scale, scale / 2)

    @property
    def limit(self) -> float:
        """No magnitude exceeds this."""
        if (real := self.real) is None:
            steps = range_of(self.values)
            real = np.maximum(steps.high - self.zero, self.zero - steps.low) * self.scale
        return float(np.abs(real).max(initial=0))

    def bounded(self, limit: float) -> Self:
        """For a `limit` that ranges alone don't show. The steps before may have rounded upward."""
        steps = math.ceil(limit / self.grid.step * (1 + 2**-4))
        assume(self.values, Range(-steps, steps) + self.grid.zero)
        return self

    @property
    def is_uniform(self) -> bool:
        return self.grid.channels == 1

    @property
    def scale(self) -> Array:
        """Ready to broadcast, like `zero`."""
        return self.grid.spread(self.values.type)[0]

    @property
    def zero(self) -> Array:
        return self.grid.spread(self.values.type)[1]

    @property
    def real(self) -> Array | None:
        """Its contents, if they are constant."""
        if (known := self.values.constant) is None:
            return None
        return np.asarray((known.astype(np.int64) - self.zero) * self.scale)

    def holding(
        self, values: Value, *, scale: Any = None, zero: Any = None, **changes: Any
    ) -> Self:
        grid = replace(self.grid, dtype=values.dtype)
        if scale is not None or zero is not None:
            scale = self.scale if scale is None else scale
            grid = Quantization.of(values.dtype, scale, self.zero if zero is None else zero)
        return replace(self, values=values, grid=grid, **changes)

    def transposed(self, perm: Sequence[int]) -> Self:
        values = self.values.builder.op.Transpose(self.values, perm=list(perm))
        return replace(self, values=values, grid=self.grid.transposed(perm))

    def on(self, grid: Quantization) -> Fixed:
        """Rounded to `grid`, and saturated."""
        builder, x, (low, high) = self.values.builder, self.values, grid.limits
        if self.grid == grid:
            return self
        ratio = np.asarray(self.scale / grid.step, np.float64)
        is_exact = bool((ratio == np.rint(ratio)).all())
        error = self.error + (0 if is_exact else grid.step / 2)
        if (real := self.real) is not None:
            steps = np.rint(real / grid.step) + grid.zero
            y = builder.constant(steps.clip(low, high).astype(grid.dtype))
        else:
            y = _rescaled(x, ratio, self.zero, grid)
        return Fixed(y, grid, error)

    def within(self, largest: int, dtype: DType = _INT32) -> Fixed:
        """With one scale and no zero point, in integers up to `largest`; exactly, if they fit."""
        scale = (self.limit or 1) / min(largest, 2 * WIDE)
        is_exact = self.is_uniform and self.grid.step >= scale
        return self.on(Quantization.of(dtype, self.grid.step if is_exact else scale))

    def filling(self, largest: int, dtype: DType = _INT32) -> Fixed:
        """Like `within`, but with all the fractional bits that fit."""
        scale = (self.limit or 1) / min(largest, 2 * WIDE)
        if self.is_uniform and self.grid.step >= scale:
            scale = self.grid.step / 2 ** int(np.log2(self.grid.step / scale))
        return self.on(Quantization.of(dtype, scale))

    def is_by_channel(self, numbers: Array) -> bool:
        """Whether its grid can take them in: they widen nothing, and all vary along one axis."""
        shape = np.broadcast_shapes(numbers.shape, self.scale.shape, self.zero.shape)
        sizes = self.values.static_shape
        return sum(size > 1 for size in shape) <= 1 and np.broadcast_shapes(shape, sizes) == sizes

    def scaled(self, factor: Any) -> Fixed:
        """Times positive numbers."""
        error = self.error * float(np.max(factor))
        return self.holding(self.values, scale=self.scale * factor, error=error)

    def __add__(self, other: Fixed) -> Fixed:
        for a, b in ((self, other), (other, self)):
            if (offset := b.real) is not None and (moved := a._moved(offset, b.error)) is not None:
                return moved
        a, b = aligned(self, other)
        return a.holding(a.values + b.values, error=a.error + b.error)

    def __sub__(self, other: Fixed) -> Fixed:
        a, b = aligned(self, other)
        return a.holding(a.values - b.values, error=a.error + b.error)

    def __mul__(self, other: Fixed) -> Fixed:
        """The 30 bits go half to each side, or else what one doesn't need goes to the other."""
        a, b = sorted((self, other), key=lambda x: x.limit / np.min(x.scale))
        a = a.within(2**15)
        b = b.within(2**30 // max(int(np.ceil(a.limit / a.scale)), 1))
        error = a.error * b.limit + b.error * a.limit
        return Fixed.centred(a.values * b.values, a.scale * b.scale, error)

    def _moved(self, offset: Array, error: float) -> Fixed | None:
        """Plus a bias, which for sums is only another zero point."""
        if self.values.dtype != _INT32 or not self.is_by_channel(offset):
            return None
        steps = offset / self.scale
        if np.abs(steps).max() > 2**30:
            return None
        error += self.error + float(np.abs((steps - np.rint(steps)) * self.scale).max())
        zero = self.zero - np.rint(steps).astype(np.int64)
        return self.holding(self.values, zero=zero, error=error)


def aligned(*parts: Fixed) -> list[Fixed]:
    """On one grid of int32, with room for their sum."""
    step = (sum(part.limit for part in parts) or 1) / WIDE
    if len(parts) == 2 and all(x.is_uniform and x.values.dtype.itemsize == 1 for x in parts):
        step = max(x.grid.step for x in parts) / 2**19  # What an Ethos-U55's adder is wired for.
    grid = Quantization.of(_INT32, step)
    return [part.on(grid) for part in parts]


def _rescaled(x: Value, ratio: Array, zero: Array, grid: Quantization) -> Value:
    axis = -max(ratio.ndim, zero.ndim, 1)
    if x.dtype == grid.dtype == _INT32 and ratio.max() >= 0.5:
        # Whole factors come first, so that no target has to provide for saturation.
        is_whole = (ratio == np.rint(ratio)).all() and not grid.zero
        factor = np.rint(ratio) if is_whole else 2 ** np.maximum(np.frexp(ratio)[1] + 1, 0)
        x = (x - zero.astype(np.int32) if zero.any() else x) * factor.astype(np.int32)
        if is_whole:
            return x
        ratio, zero = ratio / factor, zero * 0
    elif grid.dtype.itemsize == 1 < x.dtype.itemsize and _has_many_ties(ratio) and zero.size == 1:
        # Rescale rounds ties up, and QuantizeLinear to even.
        x = x.astype(np.int32) - zero.item() if zero else x.astype(np.int32)
        x, zero = x + _is_odd(x, round(1 / ratio.item())), np.array(1)
    multiplier, shift = fixed_point(ratio.ravel())
    operator = Rescale(
        axis=axis,
        input_zero_point=zero.item() if zero.size == 1 else 0,
        output_zero_point=grid.zero,
        output_type=element_code(grid.dtype),
    )
    bias = np.zeros(1) if zero.size == 1 else -zero.ravel()
    y: Value = operator(
        x, multiplier.astype(np.int32), shift.astype(np.int8), bias.astype(np.int32)
    )[0]
    return y


def _is_odd(x: Value, unit: int) -> Value:
    """Of `x / unit`, rounded down, for a power of two. A small NPU has no bitwise operators."""
    one, none = np.ones(1, np.int32), np.zeros(1, np.int32)
    whole, pairs = (
        Rescale(input_zero_point=size // 2, output_type=element_code(_INT32))(
            x, one, np.array([size.bit_length() - 1], np.int8), none
        )[0]
        for size in (unit, 2 * unit)
    )
    return assume(whole - pairs * 2, Range(0, 1))


def _has_many_ties(ratio: Array) -> bool:
    return ratio.size == 1 and ratio.item() in 0.5 ** np.arange(1, 9)
