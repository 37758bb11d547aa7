"""Element-wise arithmetic, comparison and logic."""

from collections.abc import Callable

import numpy as np

from onnx_ferry.converters.rules import Context, Lowering
from onnx_ferry.graphs.value import Value


def promote(*operands: Value) -> list[Value]:
    """The operands in one type: a float if any is, and the widest of that kind."""
    dtypes = (x.dtype for x in operands)
    dtype = max(dtypes, key=lambda dtype: (dtype.kind == "f", dtype.kind != "b", dtype.itemsize))
    return [x.astype(dtype) for x in operands]


def unary(function: str | Callable[[Value], Value]) -> Lowering:
    """The rule that applies a function, or the standard operator of that name."""

    def rule(context: Context, x: Value) -> Value:
        return context.op[function](x) if isinstance(function, str) else function(x)

    return rule


def binary(function: str | Callable[[Value, Value], Value]) -> Lowering:
    """Like `unary`, for two operands, which are promoted to one type."""

    def rule(context: Context, a: Value, b: Value) -> Value:
        a, b = promote(a, b)
        return context.op[function](a, b) if isinstance(function, str) else function(a, b)

    return rule


def select(condition: Value, a: Value, b: Value) -> Value:
    """`a` where `condition` holds and `b` elsewhere, all three broadcast."""
    op, condition = a.builder.op, condition.astype(bool)
    # onnxruntime's Where has no kernel for bool or the 16-bit integers.
    if a.dtype.kind == "b":
        return (condition & a) | (~condition & b)
    if a.dtype.kind in "iu" and a.dtype.itemsize == 2:
        return op.Where(condition, a.astype(np.int32), b.astype(np.int32)).astype(a.dtype)
    return op.Where(condition, a, b)


def true_coordinates(condition: Value) -> Value:
    """One int64 row for each element that isn't zero, in row-major order."""
    op = condition.builder.op
    if condition.ndim == 0:  # onnxruntime takes a scalar for a vector.
        return op.Slice(true_coordinates(condition.reshape([1])), [0], [0], [1])
    return op.Transpose(op.NonZero(condition.astype(bool)), perm=[1, 0])


def truncated_div(a: Value, b: Value) -> Value:
    """`a / b`, which for integers rounds toward zero."""
    if a.dtype.kind != "i" or (b.constant is not None and -1 not in b.constant):
        return a / b
    flip = _flip_minus_one(b)
    return (a * flip) / (b * flip)


def floor_div(a: Value, b: Value) -> Value:
    op = a.builder.op
    if a.dtype.kind == "f":
        return op.Floor(a / b)
    flip = _flip_minus_one(b)
    a, b = a * flip, b * flip
    quotient = a / b
    return quotient - _signs_differ(a - quotient * b, b).astype(a.dtype)


def floor_mod(a: Value, b: Value) -> Value:
    """The remainder that has the divisor's sign."""
    op = a.builder.op
    if a.dtype.kind != "f":
        return op.Mod(a, b * _flip_minus_one(b))
    remainder = op.Mod(a, b, fmod=1)
    return op.Where(_signs_differ(remainder, b), remainder + b, remainder)


def square(x: Value) -> Value:
    return x * x


def _flip_minus_one(divisor: Value) -> Value:
    """-1 where `divisor` is, else 1. Dividing the lowest integer by -1 kills the process."""
    is_minus_one = divisor.builder.op.Equal(divisor.astype(np.int64), -1)
    return (1 - 2 * is_minus_one.astype(np.int64)).astype(divisor.dtype)


def _signs_differ(a: Value, b: Value) -> Value:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))
