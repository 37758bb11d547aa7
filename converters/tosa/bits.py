"""Operators on the bits of integers. Before opset 28, ONNX shifts only unsigned ones."""

import numpy as np

from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa import fixed_point
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.leading_zeros import LeadingZeros

RULES = RuleTable()


def unsigned(x: Value) -> Value:
    """The same bits in the unsigned type."""
    return x.astype(np.dtype(f"u{x.dtype.itemsize}"))


@RULES.add("LOGICAL_LEFT_SHIFT")
def left_shift(context: Context, x: Value, amount: Value) -> Value:
    return x * context.op.BitShift(1, _amount(amount), direction="LEFT").astype(x.dtype)


@RULES.add("LOGICAL_RIGHT_SHIFT")
def logical_right_shift(x: Value, amount: Value) -> Value:
    return _right(unsigned(x), _amount(amount)).astype(x.dtype)


@RULES.add("ARITHMETIC_RIGHT_SHIFT")
def arithmetic_right_shift(context: Context, x: Value, amount: Value, *, round: bool) -> Value:
    op, bits = context.op, _amount(amount)
    if round and amount.type.size == 1:
        return fixed_point.scale(x, 1, amount, x.dtype)
    # Flipping the sign bit adds half the range, which is taken off again after the shift.
    sign = 1 << (8 * x.dtype.itemsize - 1)
    y = _right(op.BitwiseXor(unsigned(x), sign), bits) - _right(sign, bits)
    if round:  # Add the last bit that was shifted out.
        y += op.BitwiseAnd(_right(unsigned(x + x), bits), 1)
    return y.astype(x.dtype)


@RULES.add("CLZ")
def count_leading_zeros(context: Context, x: Value) -> Value:
    return context.builder.apply(LeadingZeros(), [x])[0]


def _right(x: Value | int, bits: Value) -> Value:
    return bits.builder.op.BitShift(x, bits, direction="RIGHT")


def _amount(amount: Value) -> Value:
    width, known = 8 * amount.dtype.itemsize, amount.constant
    if known is not None and ((known < 0) | (known >= width)).any():
        raise FerryError(f"shifts must be in 0..{width - 1}, got {known.min()}..{known.max()}")
    return unsigned(amount)
