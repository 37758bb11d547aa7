"""RESIZE, whose sampling positions are exact fractions."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from onnx_ferry.converters.common.operands import integers
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.operands import as_declared, pairs
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, Dim
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_MAX_SIZE: Final = 16383
_MAX_NUMERATOR: Final = 2048


@dataclass(frozen=True)
class _Samples:
    """Along one axis, output pixel `i` lies at `positions[i] / unit` in the input."""

    positions: Array
    unit: int
    size: int

    @classmethod
    def of(cls, size: Dim, scale: tuple[int, int], offset: int, border: int) -> Self:
        unit, step = scale
        if not (0 < unit <= _MAX_NUMERATOR and 0 < step < 16 * unit):
            raise FerryError(
                f"scale {unit}/{step} must exceed 1/16, with a numerator in 1..{_MAX_NUMERATOR}"
            )
        if not (-unit <= offset < 16 * unit and -16 * unit <= border < unit):
            raise FerryError(f"offset {offset} or border {border} is too far for {unit}/{step}")
        if not isinstance(size, int):
            raise FerryError("needs a fixed height and width")
        steps, remainder = divmod((size - 1) * unit - offset + border, step)
        if remainder or not (0 <= steps < _MAX_SIZE and 0 < size <= _MAX_SIZE):
            raise FerryError(
                f"both sizes must be whole numbers in 1..{_MAX_SIZE}, "
                f"got {size} and {steps + 1 + remainder / step:g}"
            )
        return cls(np.arange(steps + 1) * step + offset, unit, size)

    def nearest(self, x: Value, axis: int) -> Value:
        return self._take(x, (2 * self.positions + self.unit) // (2 * self.unit), axis)

    def interpolated(self, x: Value, axis: int) -> Value:
        """Integers come out `unit` times too large."""
        first, past = np.divmod(self.positions, self.unit)
        weights = np.stack([self.unit - past, past]).reshape(2, -1, *[1] * (3 - axis))
        shares = weights / self.unit if x.dtype in FLOATS else weights
        near, far = map(x.builder.constant, shares.astype(x.dtype))
        return self._take(x, first, axis) * near + self._take(x, first + 1, axis) * far

    def _take(self, x: Value, pixels: Array, axis: int) -> Value:
        return x.builder.op.Gather(x, pixels.clip(0, self.size - 1), axis=axis)


@RULES.add("RESIZE")
def resize(
    context: Context, x: Value, scale: Value, offset: Value, border: Value, *, mode: str
) -> Value:
    scales = pairs(integers(scale, "scale"), 2, "scale")
    (offsets,) = pairs(integers(offset, "offset"), 1, "offset")
    (borders,) = pairs(integers(border, "border"), 1, "border")
    rows, columns = map(_Samples.of, x.shape[1:3], scales, offsets, borders)
    if mode == "NEAREST":
        return rows.nearest(columns.nearest(x, 2), 1)
    if mode != "BILINEAR":
        raise FerryError(f"mode must be NEAREST or BILINEAR, got {mode}")
    if x.dtype in FLOATS:
        x = x.astype(np.float32)
    else:
        x = x.astype(np.int32 if x.dtype == np.int8 else np.int64)
    return as_declared(context, rows.interpolated(columns.interpolated(x, 2), 1))
