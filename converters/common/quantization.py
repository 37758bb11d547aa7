"""The ways from one scale to another, as the source runtimes round them."""

from typing import Literal, TypeAlias

import numpy as np
import numpy.typing as npt

from onnx_ferry.converters.common.shaping import as_vector
from onnx_ferry.graphs.files.origins import computed
from onnx_ferry.graphs.types.quantization import Bounds, Quantization
from onnx_ferry.graphs.types.tensor_type import Array, element_code, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.rescale import Rescale, fixed_point

Rounding: TypeAlias = Literal["twice", "short", "doubles"]
"""How a real factor is applied: as 31 bits, rounding at bit 31 and again at the end; as 15 bits,
rounding once; or in double precision, with ties away from zero."""


def round_away(x: npt.ArrayLike) -> Array:
    """The nearest whole numbers, with ties away from zero."""
    rest, whole = np.modf(x)
    return np.asarray(whole + np.trunc(rest + rest))


def nearest_int32(x: Value) -> Value:
    """`round_away` in a graph. Casts truncate, so the two differ by one more from a half on."""
    return (x + x).astype(np.int32) - x.astype(np.int32)


def quantize(x: Value, target: Quantization) -> Value:
    """Unlike QuantizeLinear, this rounds ties away from zero."""
    op, (scale, zero), (low, high) = x.builder.op, target.spread(x.type), target.limits
    steps = op.Clip(x / scale, low - int(zero.max()), high - int(zero.min()))
    shifted = nearest_int32(steps) + zero.astype(np.int32)
    return (op.Clip(shifted, low, high) if zero.ndim else shifted).astype(target.dtype)


def dequantize(x: Value, source: Quantization) -> Value:
    """Unlike DequantizeLinear, this folds, and onnxruntime fuses it into no layer."""
    scale, zero = source.spread(x.type)
    return scaled(x, scale, zero if zero.any() else None)


def scaled(x: Value, scale: Array, zero: Array | None = None) -> Value:
    """`(x - zero) * scale` in float32. The saved file will hold a constant `x` as integers."""
    steps = [("Sub", zero), ("Mul", scale)]
    arithmetic = [(op_type, y.astype(np.float32)) for op_type, y in steps if y is not None]
    if (codes := x.constant) is not None:
        return x.builder.constant(computed(codes, arithmetic))
    real = x.astype(np.float32)
    for op_type, operand in arithmetic:
        real = x.builder.op[op_type](real, operand)
    return real


def standard_node(op_type: str, x: Value, given: Quantization) -> Value:
    """A QuantizeLinear or DequantizeLinear, which a runtime may fuse into its integer layers."""
    scale, zero = (item.ravel() if item.ndim else item for item in given.spread(x.type))
    axis = normalize_axis(given.axis, x.ndim) if scale.ndim else None
    exact = "exact" if given.dtype == np.int8 else None  # Those layers may saturate on int8.
    parameters = scale.astype(np.float32), zero.astype(given.dtype)
    return x.builder.op[op_type](x, *parameters, axis=axis, products=exact)


def rescale(
    x: Value,
    multiplier: Operand,
    shift: Operand,
    dtype: npt.DTypeLike = np.int32,
    bounds: Bounds | None = None,
    bias: Operand = 0,
    **attributes: int,
) -> Value:
    """A `Rescale`. Its vectors may be given as numbers, in any integer type."""
    multiplier, shift, bias = (
        as_vector(item) if isinstance(item, Value) else x.builder.constant(np.ravel(item))
        for item in (multiplier, shift, bias)
    )
    if multiplier.dtype.kind != "f":
        multiplier = multiplier.astype(np.int32)
    if bounds is not None:
        attributes |= {"min": bounds[0], "max": bounds[1]}
    operator = Rescale(output_type=element_code(np.dtype(dtype)), **attributes)
    (y,) = x.builder.apply(operator, [x, multiplier, shift.astype(np.int8), bias.astype(np.int32)])
    return y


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
    """The multipliers and shifts nearest to doubles, and whether they agree in `low..high`."""
    multipliers, shifts = fixed_point(factors)
    is_exact = bool(((factors > 2**-23) & (factors < 2**20)).all())
    for channel in np.flatnonzero(multipliers):
        candidates = np.minimum(multipliers[channel] + np.array([0, 1, -1]), 2**31 - 1)
        errors = [
            misrounded(factors[channel], multiplier, shifts[channel], low, high).size
            for multiplier in candidates
        ]
        multipliers[channel] = candidates[np.argmin(errors)]
        is_exact &= not min(errors)
    return multipliers.astype(np.int32), shifts.astype(np.int8), is_exact


def misrounded(factor: float, multiplier: int, shift: int, low: int, high: int) -> Array:
    """The int32 for which a multiplier doesn't give what doubles do, in `low..high`.

    Both forms only ever rise, so they can differ only around a step of one.
    """
    around = np.add.outer(np.rint((np.arange(low, high) + 0.5) / factor), [-1, 0, 1])
    x = around.ravel().clip(-(2**31), 2**31 - 1).astype(np.int64)
    results = (x * int(multiplier) + (1 << int(shift) >> 1)) >> int(shift)
    return np.unique(x[results.clip(low, high) != round_away(x * factor).clip(low, high)])
