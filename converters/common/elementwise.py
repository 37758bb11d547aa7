"""Element-wise arithmetic, comparison and logic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_ferry.converters.rules import Context, Lowering
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value


def promote(*operands: Value) -> list[Value]:
    """The operands in one type: a float if any is, and the widest of that kind."""
    dtypes = (x.dtype for x in operands)
    dtype = max(dtypes, key=lambda dtype: (dtype.kind == "f", dtype.kind != "b", dtype.itemsize))
    return [x.astype(dtype) for x in operands]


def unary(op_type: str, **attributes: Any) -> Callable[[Value], Value]:
    """The function, or rule, that applies a standard operator."""
    return lambda x: x.builder.op[op_type](x, outputs=1, **attributes)[0]


def binary(function: str | Callable[[Value, Value], Value]) -> Lowering:
    """The rule that applies a function or a standard operator to operands of one promoted type."""

    def rule(context: Context, a: Value, b: Value) -> Value:
        a, b = promote(a, b)
        return context.op[function](a, b) if isinstance(function, str) else function(a, b)

    return rule


def select(condition: Value, a: Value, b: Value) -> Value:
    """`a` where `condition` holds and `b` elsewhere, all three broadcast."""
    return a.builder.op.Where(
        condition.astype(bool), a, b, zero="signed" if a.dtype in FLOATS else None
    )


def true_coordinates(condition: Value) -> Value:
    """One int64 row for each element that isn't zero, in row-major order."""
    op = condition.builder.op
    return op.Transpose(op.NonZero(condition.astype(bool)), perm=[1, 0])


def extremum(op_type: str, a: Value, b: Value) -> Value:
    """Max or Min, which is NaN where either operand is."""
    return a.builder.op[op_type](a, b, nan="propagate" if a.dtype in FLOATS else None)


def rsqrt(x: Value) -> Value:
    return x.builder.op.Reciprocal(x.builder.op.Sqrt(x))


def square(x: Value) -> Value:
    return x * x


def atan2(y: Value, x: Value) -> Value:
    op = y.builder.op
    rise, run = op.Abs(y), op.Abs(x)
    # 0/0 and inf/inf have angles too.
    slope = op.Where(op.Equal(rise, run), op.Sign(rise), rise / run)
    angle = op.Where(has_minus_sign(x), np.pi - op.Atan(slope), op.Atan(slope))
    return angle * (1 - 2 * has_minus_sign(y).astype(y.dtype))


def has_minus_sign(x: Value) -> Value:
    return x + x.builder.op.Reciprocal(x) < 0
