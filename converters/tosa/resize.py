"""RESIZE, whose sampling positions are exact fractions."""

from fractions import Fraction
from typing import Final

import numpy as np

from onnx_ferry.converters.common.operands import integers
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.operands import pairs
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.sampling import Sampling
from onnx_ferry.graphs.types.tensor_type import FLOATS, Dim
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_resize import IntegerResize, blended, tables_for

RULES = RuleTable()

_MAX_SIZE: Final = 16383
_MAX_NUMERATOR: Final = 2048


def checked_sampling(size: Dim, scale: tuple[int, int], offset: int, border: int) -> Sampling:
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


def _tables(x: Value, sampling: Sampling, unit: int) -> tuple[Value, Value]:
    """The pixels and shares that interpolate `x`. Integers come out `unit` times too large."""
    pixels, weights = tables_for(sampling.in_parts(unit), unit, sampling.size)
    shares = weights / unit if x.dtype in FLOATS else weights
    return x.builder.constant(pixels), x.builder.constant(shares.astype(x.dtype))


@RULES.add("RESIZE")
def resize(
    context: Context, x: Value, scale: Value, offset: Value, border: Value, *, mode: str
) -> Value:
    scales = pairs(integers(scale, "scale"), 2, "scale")
    (offsets,) = pairs(integers(offset, "offset"), 1, "offset")
    (borders,) = pairs(integers(border, "border"), 1, "border")
    rows, columns = map(checked_sampling, x.shape[1:3], scales, offsets, borders)
    if mode == "NEAREST":
        x = context.op.Gather(x, columns.nearest("round_prefer_ceil"), axis=2)
        return context.op.Gather(x, rows.nearest("round_prefer_ceil"), axis=1)
    if mode != "BILINEAR":
        raise FerryError(f"mode must be NEAREST or BILINEAR, got {mode}")
    if x.dtype in FLOATS:
        x = x.astype(np.float32)
    else:
        x = x.astype(np.int32 if x.dtype == np.int8 else np.int64)
    down, across = _tables(x, rows, scales[0][0]), _tables(x, columns, scales[1][0])
    if x.dtype in FLOATS:
        return blended(blended(x, *across, 2), *down, 1).astype(context.output_dtype())
    return context.builder.apply(IntegerResize(), [x, *down, *across])[0].astype(
        context.output_dtype()
    )
