"""Integers that stand for real numbers: the one record of a scale and a zero point."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType, TensorType, normalize_axis

Bounds: TypeAlias = tuple[int, int]
QUANTIZATION_KEY: Final = "onnx_ferry.quantization"
"""Where in `ir.Value.meta` a value keeps its record."""


@dataclass(frozen=True, eq=False)
class Quantization:
    """`real = scale * (integer - zero_point)`.

    Each vector has one entry, or one for each index along `axis`. On a value of the graph it says
    what the integers stand for, and never changes what a node computes.
    """

    dtype: DType
    scales: Array
    zero_points: Array
    axis: int = 0

    @staticmethod
    def of(dtype: npt.DTypeLike, scale: npt.ArrayLike, zero: npt.ArrayLike = 0) -> Quantization:
        """From numbers, or from arrays that broadcast against the tensor."""
        shape = np.broadcast_shapes(np.shape(scale), np.shape(zero))
        axes = [axis - len(shape) for axis, size in enumerate(shape) if size > 1]
        if len(axes) > 1:
            raise FerryError("its scale varies along several axes")
        return Quantization(np.dtype(dtype), np.ravel(scale).astype(float), np.ravel(zero), *axes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        axis = self.axis if self.channels > 1 else None
        return self.dtype, axis, tuple(self.scales.tolist()), tuple(self.zero_points.tolist())

    @property
    def channels(self) -> int:
        return max(self.scales.size, self.zero_points.size)

    @property
    def step(self) -> float:
        """The one scale, for arithmetic in doubles."""
        if (self.scales != self.scales[0]).any() or not self.scales[0] > 0:
            raise FerryError(f"needs one positive scale, got {self.scales[:4].tolist()}")
        return float(self.scales[0])

    @property
    def scale(self) -> np.float32:
        """`step` for arithmetic in float32, which most runtimes' is."""
        return np.float32(self.step)

    @property
    def zero(self) -> int:
        """The one zero point."""
        if (self.zero_points != self.zero_points[0]).any():
            raise FerryError(f"needs one zero point, got {self.zero_points[:4].tolist()}")
        return int(self.zero_points[0])

    @property
    def limits(self) -> Bounds:
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def spread(self, x: TensorType) -> tuple[Array, Array]:
        """The scales and the zero points, shaped to broadcast against `x`."""
        behind = 0
        if self.channels > 1:
            shape = x.shape or ()
            axis = normalize_axis(self.axis, len(shape))
            if shape[axis] != self.channels:
                raise FerryError(f"{self.channels} scales do not fit axis {axis} of {x}")
            behind = len(shape) - 1 - axis
        scale, zero = (
            item.reshape(() if item.size == 1 else (-1, *[1] * behind))
            for item in (self.scales, self.zero_points)
        )
        return scale, zero

    def fitted(self, x: TensorType) -> Self | None:
        """With the axis counted from the end, so that broadcasting keeps it; if it suits `x`."""
        if self.dtype != x.dtype or self.channels == 1:
            return self if self.dtype == x.dtype else None
        rank = len(shape := x.shape or ())
        fits = -rank <= self.axis < rank and shape[self.axis] == self.channels
        return replace(self, axis=self.axis % rank - rank) if fits else None

    def transposed(self, perm: Sequence[int]) -> Self:
        if self.channels == 1 or not perm:
            return self
        return replace(self, axis=list(perm).index(self.axis % len(perm)) - len(perm))

    def reshaped(self, old: Sequence[int], new: Sequence[int]) -> Self | None:
        """None where the channels get split, or merged with another axis."""
        outer = math.prod(old[: self.axis])
        for axis in range(-len(new), 0):
            if new[axis] == old[self.axis] and math.prod(new[:axis]) == outer:
                return replace(self, axis=axis)
        return None
