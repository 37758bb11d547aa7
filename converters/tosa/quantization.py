"""Changes of number format: CAST, RESCALE and TABLE."""

import numpy as np

from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa import fixed_point
from onnx_ferry.converters.tosa.bits import unsigned
from onnx_ferry.converters.tosa.operands import scalar
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_sums import centred
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.table_lookup import TableLookup, check_table

RULES = RuleTable()


@RULES.add("CAST")
def cast(context: Context, x: Value, *, input_unsigned: bool = False) -> Value:
    if input_unsigned:
        raise FerryError("input_unsigned is TOSA 1.1's")
    dtype = context.output_dtype()
    if x.dtype not in FLOATS or dtype.kind != "i":
        return x.astype(dtype)
    rounded = context.op.Round(x.astype(np.float32))
    # float32 doesn't hold the largest int32.
    return fixed_point.saturated(
        rounded.astype(np.float64) if dtype == np.int32 else rounded, dtype
    )


@RULES.add("RESCALE")
def rescale(
    context: Context,
    x: Value,
    multiplier: Value,
    shift: Value,
    input_zp: Value,
    output_zp: Value,
    *,
    scale32: bool,
    rounding_mode: str,
    per_channel: bool,
    input_unsigned: bool,
    output_unsigned: bool,
) -> Value:
    _check_scale(x, multiplier, shift, scale32, per_channel)
    modes = ["SINGLE_ROUND", "INEXACT_ROUND", *["DOUBLE_ROUND"] * scale32]
    if rounding_mode not in modes:
        raise FerryError(f"rounding_mode must be {' or '.join(modes)} here, got {rounding_mode}")
    if input_unsigned and output_unsigned:
        raise FerryError("input and output must not both be unsigned")
    if (input_unsigned or output_unsigned) and max(x.dtype.itemsize, output_zp.dtype.itemsize) > 2:
        raise FerryError("with an unsigned side, input and output must be INT8 or INT16")
    x = unsigned(x) if input_unsigned else x
    before = _zero_point(input_zp, input_unsigned, "input_zp")
    after = _zero_point(output_zp, output_unsigned, "output_zp")
    if rounding_mode == "INEXACT_ROUND":
        return _rescale_in_float32(x, multiplier, shift, before, after).astype(
            context.output_dtype()
        )
    y = fixed_point.scale(
        x,
        multiplier,
        shift,
        after.dtype,
        input_zero=before,
        output_zero=after,
        double_round=rounding_mode == "DOUBLE_ROUND",
    )
    return y.astype(context.output_dtype())


@RULES.add("TABLE")
def table(context: Context, x: Value, entries: Value) -> Value:
    if x.dtype == np.int16:
        return context.builder.apply(InterpolatedLookup(), [entries, x])[0]
    check_table(entries.type, 256)
    return context.builder.apply(TableLookup(), [halves_swapped(entries), x])[0]


def halves_swapped(entries: Value) -> Value:
    """TOSA's table starts at the least number, and ours at zero."""
    op = entries.builder.op
    return op.Concat(*op.Split(entries, num_outputs=2, outputs=2)[::-1], axis=0)


def _check_scale(
    x: Value, multiplier: Value, shift: Value, scale32: bool, per_channel: bool
) -> None:
    if scale32 != (multiplier.dtype == np.int32):
        raise FerryError(f"scale32 is {scale32}, but the multiplier is {multiplier.type}")
    if per_channel and not x.ndim:
        raise FerryError("per_channel needs an input of rank 1 or more")
    shape = x.shape[-1:] if per_channel else (1,)
    if multiplier.shape != shift.shape or shape not in (shift.shape, (None,)):
        raise FerryError(
            f"multiplier and shift must have the shape {list(shape)}, "
            f"got {multiplier.type} and {shift.type}"
        )
    if multiplier.constant is not None and (multiplier.constant < 0).any():
        raise FerryError(f"a multiplier must not be negative, got {multiplier.constant.min()}")
    if shift.constant is not None and ((shift.constant < 2) | (shift.constant > 62)).any():
        low, high = shift.constant.min(), shift.constant.max()
        raise FerryError(f"shifts must be in 2..62, got {low}..{high}")


def _zero_point(zero: Value, is_unsigned: bool, role: str) -> Value:
    zero = scalar(unsigned(zero) if is_unsigned else zero, role)
    allowed = [0, 2**15] if is_unsigned else [0]
    if zero.dtype.itemsize > 1 and zero.constant is not None and zero.constant not in allowed:
        raise FerryError(f"{role} must be in {allowed} for {zero.dtype}, got {zero.constant}")
    return zero


def _rescale_in_float32(
    x: Value, multiplier: Value, shift: Value, before: Value, after: Value
) -> Value:
    """The specification leaves INEXACT_ROUND some room; this is the reference model's choice."""
    op = x.builder.op
    power = op.BitShift(1, shift.astype(np.uint64), direction="LEFT").astype(np.float32)
    factor = multiplier.astype(np.float32) / power
    scaled = op.Round(centred(x, before, np.float32) * (factor if x.ndim else factor.reshape([])))
    if after.dtype == np.int32:  # It has no zero point, and float32 doesn't hold its largest value.
        return fixed_point.saturated(scaled.astype(np.float64), np.int32)
    return fixed_point.saturated(scaled + after.astype(np.float32), after.dtype)
