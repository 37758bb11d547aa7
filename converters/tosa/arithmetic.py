"""Element-wise arithmetic, comparison, logic and activation functions."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common import activations
from onnx_ferry.converters.common.elementwise import binary, rsqrt, select, unary
from onnx_ferry.converters.flatbuffer import unpack
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa import fixed_point
from onnx_ferry.converters.tosa.operands import nan_meaning, scalar, zero_point
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

UNARY: Final = {
    **{op.upper(): op for op in "Abs Ceil Cos Erf Exp Floor Log Sin Tanh".split()},
    "BITWISE_NOT": "BitwiseNot",
    "LOGICAL_NOT": "Not",
}
BINARY: Final = {
    **{op.upper(): op for op in ("Add", "Equal", "Greater", "Sub")},
    **{f"BITWISE_{op.upper()}": f"Bitwise{op}" for op in ("And", "Or", "Xor")},
    **{f"LOGICAL_{op.upper()}": op for op in ("And", "Or", "Xor")},
    "GREATER_EQUAL": "GreaterOrEqual",
}
"""Both list standard operators that are the same as TOSA's, for the writer too."""
RULES = RuleTable(
    {name: unary(op) for name, op in (UNARY | {"RECIPROCAL": "Reciprocal"}).items()},
    {name: binary(op) for name, op in (BINARY | {"INTDIV": "Div", "POW": "Pow"}).items()},
    {"SELECT": select, "SIGMOID": activations.sigmoid},
)


@RULES.add("RSQRT")
def reciprocal_root(x: Value) -> Value:
    """In float32, so that it is rounded once."""
    return rsqrt(x.astype(np.float32)).astype(x.dtype)


@RULES.add("MAXIMUM", "MINIMUM")
def extremum(context: Context, a: Value, b: Value, *, nan_mode: str) -> Value:
    op_type = "Max" if context.node.op == "MAXIMUM" else "Min"
    return context.op[op_type](a, b, nan=nan_meaning(nan_mode, a))


@RULES.add("CLAMP")
def clamp(
    context: Context, x: Value, *, min_val: Sequence[int], max_val: Sequence[int], nan_mode: str
) -> Value:
    low, high = (unpack(np.array(end, np.uint8), x.dtype, 1).item() for end in (min_val, max_val))
    if not low <= high:
        raise FerryError(f"min_val must not exceed max_val, got {low} and {high}")
    return context.op.Clip(
        x, low, high, nan="ignore" if nan_meaning(nan_mode, x) == "ignore" else None
    )


@RULES.add("MUL")
def multiply(context: Context, a: Value, b: Value, shift: Value) -> Value:
    shift = scalar(shift, "shift")
    most = 63 if a.dtype == np.int32 else 0
    if shift.constant is not None and not 0 <= shift.constant <= most:
        raise FerryError(f"shift must be in 0..{most} for {a.type}, got {shift.constant}")
    if a.dtype in FLOATS:
        return a * b
    wrapped = a.astype(np.int32) * b.astype(np.int32)
    if not most or (shift.constant is not None and shift.constant == 0):
        return wrapped
    if b.type.size == 1:
        scaled = fixed_point.scale(a, b, shift, np.int32)
    else:
        scaled = fixed_point.scale(a.astype(np.int64) * b.astype(np.int64), 1, shift, np.int32)
    return scaled if shift.constant is not None else context.op.Where(shift > 0, scaled, wrapped)


@RULES.add("NEGATE")
def negate(context: Context, x: Value, input_zp: Value, output_zp: Value) -> Value:
    before = zero_point(context, input_zp, 1, "input_zp")
    after = zero_point(context, output_zp, 2, "output_zp")
    if x.dtype in (np.int8, np.int16):
        return fixed_point.scale(x, -1, 0, x.dtype, input_zero=before, output_zero=after)
    return -x
