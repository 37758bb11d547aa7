"""RESIZE, whose sampling positions are exact fractions."""

from fractions import Fraction
from typing import Final

import numpy as np

from onnx_ferry.converters.common.operands import integers
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.operands import as_declared, pairs
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.sampling import Sampling
from onnx_ferry.graphs.types.tensor_type import FLOATS, Dim
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_MAX_SIZE: Final = 16383
_MAX_NUMERATOR: Final = 2048


def _sampling(size: Dim, scale: tuple[int, int], offset: int, border: int) -> Sampling:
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
    return Sampling(size, steps + 1, Fraction(offset, unit), Fraction(step, unit))


def _interpolated(x: Value, axis: int, sampling: Sampling, unit: int) -> Value:
    """Integers come out `unit` times too large."""
    first, past = np.divmod(sampling.in_parts(unit), unit)
    weights = np.stack([unit - past, past]).reshape(2, -1, *[1] * (3 - axis))
    shares = (weights / unit if x.dtype in FLOATS else weights).astype(x.dtype)
    near, far = (
        x.builder.op.Gather(x, pixels.clip(0, sampling.size - 1), axis=axis) * share
        for pixels, share in zip((first, first + 1), map(x.builder.constant, shares), strict=True)
    )
    return near + far


@RULES.add("RESIZE")
def resize(
    context: Context, x: Value, scale: Value, offset: Value, border: Value, *, mode: str
) -> Value:
    scales = pairs(integers(scale, "scale"), 2, "scale")
    (offsets,) = pairs(integers(offset, "offset"), 1, "offset")
    (borders,) = pairs(integers(border, "border"), 1, "border")
    rows, columns = map(_sampling, x.shape[1:3], scales, offsets, borders)
    if mode == "NEAREST":
        x = context.op.Gather(x, columns.nearest("round_prefer_ceil"), axis=2)
        return context.op.Gather(x, rows.nearest("round_prefer_ceil"), axis=1)
    if mode != "BILINEAR":
        raise FerryError(f"mode must be NEAREST or BILINEAR, got {mode}")
    if x.dtype in FLOATS:
        x = x.astype(np.float32)
    else:
        x = x.astype(np.int32 if x.dtype == np.int8 else np.int64)
    x = _interpolated(x, 2, columns, scales[1][0])
    return as_declared(context, _interpolated(x, 1, rows, scales[0][0]))
