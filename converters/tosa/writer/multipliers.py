"""Fixed-point products in the forms that TOSA has, with the same bits."""

from collections.abc import Iterable
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import (
    INT32,
    elementwise,
    is_int48,
    marked,
    tosa,
)
from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

_LARGEST: Final = 2**31 - 1
_MAX_SHIFT: Final = 62


def normalized(multiplier: Array, shift: Array, double_round: bool) -> tuple[Array, Array]:
    """With the largest shift that rounds the same, since the shift limits RESCALE's input."""
    multiplier, shift = np.broadcast_arrays(multiplier.astype(np.int64), shift.astype(np.int64))
    multiplier = np.where(shift > _MAX_SHIFT, 0, multiplier)  # Nothing is left of the product.
    spare = np.where(multiplier == 0, _MAX_SHIFT, 31 - np.frexp(multiplier)[1])
    most = np.where(double_round & (multiplier != 0), np.maximum(shift, 31), _MAX_SHIFT)
    raised = np.minimum(np.minimum(shift + np.maximum(spare, 0), most), _MAX_SHIFT)
    return (multiplier << np.maximum(raised - shift, 0)).astype(np.int32), raised


def shortened(multiplier: Array, shift: Array) -> tuple[Array, Array] | None:
    """A normalized multiplier in 16 bits, if the others are zero."""
    if (multiplier < 0).any() or (multiplier & 0xFFFF).any() or (shift < 18).any():
        return None
    return (multiplier >> 16).astype(np.int16), shift - 16


def rescale(
    x: Value,
    multiplier: Array,
    shift: Array,
    x_zero: int,
    dtype: DType,
    zero: int,
    twice: bool = False,
) -> Value:
    zeros = x.builder.constant(np.array([x_zero], x.dtype))
    return tosa(
        "RESCALE",
        x,
        multiplier,
        shift.astype(np.int8),
        marked(zeros, "INT48") if is_int48(x) else zeros,
        np.array([zero], dtype),
        dtype=dtype,
        scale32=multiplier.dtype == np.int32,
        rounding_mode="DOUBLE_ROUND" if twice else "SINGLE_ROUND",
        per_channel=multiplier.size > 1,
        input_unsigned=x.dtype.kind == "u",
        output_unsigned=dtype.kind == "u",
    )


def zero_point_for(numbers: Array) -> int | None:
    """One with which int8 holds them all."""
    held = Range.of_array(numbers)
    zero = max(-128 - held.low, -128)
    return zero if max(zero, held.high + zero) <= 127 else None


def from_bytes(x: Value, units: Iterable[float]) -> Value:
    """An int32 constant as a RESCALE of bytes, if it holds rounded multiples of about such a unit.

    An NPU reads one operand as bytes only if it can the other too.
    """
    numbers = known(x, "the operand").astype(np.int64)
    for unit in units if numbers.any() else ():
        steps = np.rint(numbers / unit).astype(np.int64)
        if (zero := zero_point_for(steps)) is None or not steps.any():
            continue
        ends = np.sort(np.add.outer([-0.5, 0.5], numbers[steps != 0]) / steps[steps != 0], axis=0)
        low, high = ends[0].max(), ends[1].min()  # The units with which each rounds rightly.
        multiplier, shift = fixed_point([unit if low < unit < high else (low + high) / 2])
        results = steps * multiplier.item() + (1 << shift.item() >> 1) >> shift.item()
        if shift.item() > 9 and np.array_equal(results, numbers):
            source = x.builder.constant((steps + zero).astype(np.int8))
            y = rescale(source, multiplier.astype(np.int32), shift, zero, x.dtype, 0)
            return assume(y, range_of(x))
    return x


def product(v: Value, multiplier: Value, shift: Value, double_round: bool) -> Value:
    """`v * multiplier / 2**shift` of int32 tensors as Rescale rounds and saturates it."""
    op, bits, span = v.builder.op, shift.astype(np.int32), range_of(shift)
    if (count := span.low) == span.high:
        if range_of(multiplier) == Range(2**count, 2**count):
            return v
        known = (range_of(v) * range_of(multiplier) + (1 << count >> 1)) >> count
        if known in INT32 and count <= (31 if double_round else _MAX_SHIFT):
            return assume(_multiply(v, multiplier, count), known)
    if INT32.low in range_of(v) and INT32.low in range_of(multiplier):
        # That square is too large for MUL. One step less saturates or rounds alike.
        v = op.Where(multiplier == INT32.low, op.Max(v, INT32.low + 1), v)
    if span == Range(31, 31):
        return _multiply(v, multiplier, 31)
    if span.high > _MAX_SHIFT:  # Nothing is left of the product. A small NPU has no SELECT.
        multiplier = multiplier * op.Clip(_MAX_SHIFT + 1 - bits, 0, 1)

    # The 64-bit product is `high * 2**31 + low`.
    rounded, low = _multiply(v, multiplier, 31), op.BitwiseAnd(v * multiplier, _LARGEST)
    high = elementwise("SUB", rounded, _shift_right(low, v.builder.value(np.int32(30))))
    if span.high > 31:
        whole = rounded if double_round else high
        if double_round and range_of(v).low < 0:
            whole = elementwise("ADD", rounded, op.Clip(v, -1, 0))
        lowered = _shift_right(whole, op.Clip(bits - 31, 0, 31), round=True)
        if span.low > 31:
            return assume(lowered, (INT32 >> span.low - 31) + Range(0, 1))
    right = op.Min(bits, 31)
    limit = _shift_right(v.builder.value(np.int32(_LARGEST)), 31 - right)
    base = elementwise("LOGICAL_LEFT_SHIFT", high, 31 - right)
    room = _LARGEST - op.Max(base, 0)
    total = elementwise("ADD", base, op.Min(_shift_right(low, right, round=True), room))
    raised = op.Where(high > limit, _LARGEST, op.Where(high < -1 - limit, -1 - _LARGEST, total))
    return op.Where(bits > 31, lowered, raised) if span.high > 31 else raised


def _multiply(a: Value, b: Value, shift: int) -> Value:
    return elementwise("MUL", a, b, extra=[np.array([shift], np.int8)])


def _shift_right(x: Value, bits: Value, round: bool = False) -> Value:
    if x.constant is not None and bits.constant is not None and not round:
        return x.builder.constant(x.constant >> bits.constant)
    return elementwise("ARITHMETIC_RIGHT_SHIFT", x, bits, round=round)
