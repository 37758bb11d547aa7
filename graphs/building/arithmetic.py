"""NumPy's `//`, `%`, `**`, `@` and a few more of its ufuncs, in standard operators.

A caller's graph is never legalised, so these keep to types that onnxruntime has kernels for.
"""

from collections.abc import Callable
from functools import partial
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import checked, everywhere
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, DType
from onnx_ferry.graphs.value import Operand, Value

_NEGATIVE_POWER: Final = "an integer has no negative powers"


def apply_ufunc(builder: Builder, name: str, *operands: Operand) -> Value:
    """NumPy's function of that name, with its promotion of types."""
    if name not in _UFUNCS:
        raise FerryError(f"graph values have no {name}; use the standard operators in g.op")
    typed = [x if type(x) in (int, float) else builder.value(x) for x in operands]
    kinds = [x.dtype if isinstance(x, Value) else type(x) for x in typed]
    if STRING in kinds:
        raise FerryError(f"{name} takes numbers, got {operands}")
    try:
        dtype = getattr(np, name).resolve_dtypes((*kinds, None))[-1]
        values = [x if isinstance(x, Value) else builder.value(np.array(x, dtype)) for x in typed]
    except (OverflowError, TypeError) as error:
        raise FerryError(f"{name} of {operands}: {error}") from None
    wide = _computed_in(dtype)
    a, b = (
        x.astype(wide) if x.constant is None else builder.value(x.constant.astype(wide, copy=False))
        for x in values
    )
    return _UFUNCS[name](a, b).astype(dtype)


def floor_div(a: Value, b: Value) -> Value:
    """The quotient, rounded down. A float's is first rounded as by `/`."""
    quotient = a / b
    if a.dtype in FLOATS:
        return a.builder.op.Floor(quotient)
    if a.dtype.kind == "u":
        return quotient
    return quotient - _signs_differ(a - quotient * b, b).astype(a.dtype)


def floor_mod(a: Value, b: Value) -> Value:
    """The remainder that has the divisor's sign, unless it is zero."""
    op = a.builder.op
    if a.dtype not in FLOATS:
        return op.Mod(a, b)
    remainder = op.Mod(a, b, fmod=1)
    return op.Where(_signs_differ(remainder, b), remainder + b, remainder)


def _floor_divide(a: Value, b: Value) -> Value:
    op = a.builder.op
    if a.dtype not in FLOATS:
        divisor, is_replaced = _harmless(b)
        quotient = floor_div(a, divisor)
        return quotient if is_replaced is None else quotient * (is_replaced * (b - 1) + 1)
    # From the exact remainder, so that 1 // 0.1 is 9.
    remainder = op.Mod(a, b, fmod=1)
    rough = (a - remainder) / b - _signs_differ(remainder, b).astype(a.dtype)
    whole = op.Floor(rough)
    whole += (rough - whole > 0.5).astype(a.dtype)
    return op.Where(op.Abs(whole) > 0, whole, a / b * (b == 0).astype(a.dtype))


def _remainder(a: Value, b: Value) -> Value:
    if a.dtype not in FLOATS:
        return floor_mod(a, _harmless(b)[0])
    return a.builder.op.Abs(floor_mod(a, b)) * a.builder.op.Sign(b)  # A zero has the sign too.


def _power(base: Value, exponent: Value) -> Value:
    """Integers by squaring, since Pow takes them through floats."""
    builder = base.builder
    if base.dtype in FLOATS:
        return builder.op.Pow(base, exponent)
    if exponent.constant is not None:
        if (exponent.constant < 0).any():
            raise FerryError(_NEGATIVE_POWER)
        if exponent.ndim == 0:
            return fixed_power(base, int(exponent.constant))
    elif exponent.dtype.kind == "i":
        exponent = checked(exponent, exponent >= 0, _NEGATIVE_POWER)

    def step(_: Value, product: Value, square: Value, bits: Value) -> list[Value]:
        return [product * (bits % 2 * (square - 1) + 1), square * square, bits / 2]

    ones = base * exponent * 0 + 1
    return loop(builder, step, [ones, base, exponent], None, lambda *x: ~everywhere(x[2] == 0))[0]


def fixed_power(base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else base * 0 + 1
    root = fixed_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _matmul(a: Value, b: Value) -> Value:
    if a.dtype == np.uint64:  # Its kernel fails where there is nothing to sum.
        a, b = a.astype(np.int64), b.astype(np.int64)
    return a.builder.op.MatMul(a, b)


def _hypot(a: Value, b: Value) -> Value:
    op, x, y = a.builder.op, abs(a).astype(np.float64), abs(b).astype(np.float64)
    if a.dtype == np.float64:  # A power of two keeps the squares in range, and rounds nothing.
        scale = op.Where(x + y > 2.0**500, 2.0**-600, np.float64(1))
        scale = op.Where(x + y < 2.0**-400, 2.0**600, scale)
        x, y = x * scale, y * scale
        length = op.Sqrt(x * x + y * y) / scale
    else:
        length = op.Sqrt(x * x + y * y).astype(a.dtype)
    return op.Where((abs(a) > _largest(a)) | (abs(b) > _largest(b)), np.inf, length)


def _largest(x: Value) -> float:
    return float(np.finfo(x.dtype).max)


def _copysign(a: Value, b: Value) -> Value:
    """A reciprocal shows a zero's sign. No standard node shows a NaN's, so it counts as plus."""
    op = a.builder.op
    return abs(a) * op.Where(b + op.Reciprocal(b) < 0, -1, np.ones((), a.dtype))


def _extreme_of_numbers(op_type: str, loser: float, a: Value, b: Value) -> Value:
    op = a.builder.op
    if a.dtype not in FLOATS:
        return op[op_type](a, b)
    # Where loses the sign of a zero on its other side, to which a Not would move it.
    a_is_nan, b_is_nan = ((x == x) ^ np.True_ for x in (a, b))
    extreme = op[op_type](op.Where(a_is_nan, loser, a), op.Where(b_is_nan, loser, b))
    return op.Where(a_is_nan & b_is_nan, np.nan, extreme)


def _harmless(divisor: Value) -> tuple[Value, Value | None]:
    """1 in place of 0, which fails, and of -1, which can kill the process; and 1 at such places."""
    if divisor.constant is not None and not np.isin(divisor.constant, (0, -1)).any():
        return divisor, None
    is_harmful = divisor == 0 if divisor.dtype.kind == "u" else (divisor == 0) | (divisor == -1)
    is_replaced = is_harmful.astype(divisor.dtype)
    return divisor + is_replaced * (1 - divisor), is_replaced


def _computed_in(dtype: DType) -> DType:
    if dtype.itemsize < 4:
        return np.dtype(np.float32 if dtype in FLOATS else np.int32)
    return np.dtype(np.int64) if dtype == np.uint32 else dtype


def _signs_differ(a: Value, b: Value) -> Value:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))


_UFUNCS: Final[dict[str, Callable[[Value, Value], Value]]] = {
    "copysign": _copysign,
    "floor_divide": _floor_divide,
    "fmax": partial(_extreme_of_numbers, "Max", -np.inf),
    "fmin": partial(_extreme_of_numbers, "Min", np.inf),
    "hypot": _hypot,
    "matmul": _matmul,
    "power": _power,
    "remainder": _remainder,
}
