"""NumPy's ufuncs. NumPy itself chooses the types, and a row computes on operands that have them."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building import arithmetic
from onnx_ferry.graphs.building.arithmetic import copysign, extremum, select
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.decompositions.formulas import log1p, truncated
from onnx_ferry.graphs.numpy.operands import (
    Scalar,
    at_least_float32,
    cast,
    is_weak,
    kind_of,
    tensor,
)
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING
from onnx_ferry.graphs.value import Value

_Row = Callable[..., Any]


@cache
def row(function: Any) -> _Row | None:
    """For a ufunc that has one, or for its `outer`."""
    ufunc = function.__self__ if function.__name__ == "outer" and _is_method(function) else function
    if ufunc not in _ROWS:
        return None

    def call(builder: Builder, *operands: Scalar, dtype: Any = None) -> Any:
        return apply(ufunc, builder, *operands, dtype=dtype)

    def outer(builder: Builder, a: Value, b: Value, *, dtype: Any = None) -> Any:
        return apply(ufunc, builder, a[(..., *[None] * b.ndim)], b, dtype=dtype)

    return call if ufunc is function else outer


def _is_method(function: Any) -> bool:
    return isinstance(getattr(function, "__self__", None), np.ufunc)


def apply(ufunc: np.ufunc, builder: Builder, *given: Any, dtype: Any = None) -> Any:
    operands = [x if is_weak(x) else tensor(builder, x) for x in given]
    kinds = [kind_of(x) for x in operands]
    if STRING in kinds:
        if ufunc in (np.equal, np.not_equal) and kinds[0] == kinds[1]:
            return _ROWS[ufunc](*operands)
        raise FerryError(f"takes numbers, got {given}")
    if ufunc in _COMPARISONS and all(np.dtype(x).kind in "biu" for x in kinds):
        return _ROWS[ufunc](*_comparable(builder, *operands))
    if ufunc in _LOGICAL:
        return _ROWS[ufunc](*(cast(builder, x, np.dtype(bool)) for x in operands))
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    types = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature)
    values = [cast(builder, *pair) for pair in zip(operands, types, strict=False)]
    if types[0].kind == "b" and ufunc in _ON_TRUTHS:
        return _ON_TRUTHS[ufunc](*values)
    y = _ROWS[ufunc](*(values if ufunc is np.nextafter else map(at_least_float32, values)))
    if ufunc.nout == 1:
        return y.astype(types[-1])
    return tuple(map(Value.astype, y, types[ufunc.nin :]))


def _comparable(builder: Builder, a: Any, b: Any) -> list[Value]:
    """Two values that compare as these integers do, which no one type may hold."""
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Value))

    def typed(x: Any) -> Value:
        if isinstance(x, Value):
            return x.astype(x.dtype)
        if dtype.kind != "b" and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
            return builder.value(np.array(x, dtype))
        return builder.value(x if -(2**63) <= x < 2**64 else np.inf if x > 0 else -np.inf)

    a, b = typed(a), typed(b)
    common = np.result_type(a.dtype, b.dtype, np.uint8 if dtype.kind == "b" else dtype)
    if common.kind != "f" or "f" in (a.dtype.kind, b.dtype.kind):
        return [a.astype(common), b.astype(common)]
    # Where rounding hides the gap between a uint64 and a signed integer, wrapping doesn't.
    gap, exact = a.astype(common) - b.astype(common), a.astype(np.int64) - b.astype(np.int64)
    return [builder.op.Where(gap == 0, exact.astype(common), gap), builder.value(0.0)]


def _node(op_type: str) -> _Row:
    return lambda *x: x[0].builder.op[op_type](*x)


def _same(x: Value) -> Value:
    return x


def _of_floats(floats: _Row, others: _Row = _same) -> _Row:
    return lambda *x: (floats if x[0].dtype in FLOATS else others)(*x)


def _test(floats: _Row, answer: bool) -> _Row:
    return _of_floats(floats, lambda x: xp.full_like(x, answer, bool))


def _in_wide_integers(function: _Row) -> _Row:
    """Once for all of the function's nodes, each of which legalising would widen on its own."""

    def compute(*operands: Value) -> Any:
        dtype = operands[0].dtype
        wide = np.int32 if dtype.itemsize < 4 else np.int64 if dtype == np.uint32 else dtype
        return function(*(cast(x.builder, x, np.dtype(wide)) for x in operands))

    return compute


def _odd(function: _Row) -> _Row:
    """For a formula that loses the sign of a zero."""
    return lambda x: select(x == 0, x, function(x))


def _no_integers(x: Value) -> Value:
    raise FerryError(f"takes floats, got {x.type}")


def _sign(x: Value) -> Value:
    op = x.builder.op
    return op.Where(x > 0, 1, op.Where(x < 0, -1, abs(x)) if x.dtype.kind != "u" else x)


def _cube_root(x: Value) -> Value:
    """A step of Newton's makes up for the rounding of 1 / 3."""
    op, size = x.builder.op, abs(x).astype(np.float64)
    root = op.Pow(size, np.float64(1 / 3))
    better = root - (root - size / (root * root)) / 3
    return copysign(op.Where(better == better, better, root).astype(x.dtype), x)


def _log_add_exp(a: Value, b: Value, log_base: float = 1) -> Value:
    op = a.builder.op
    gap = op.Where(a == b, 0, abs(a - b))  # Equal infinities have none.
    return op.Max(a, b) + log1p(op, op.Exp(gap * -log_base)) / log_base


def _heaviside(x: Value, at_zero: Value) -> Value:
    return select(x == 0, at_zero, select(x == x, (x > 0).astype(x.dtype), x))


def _modf(x: Value) -> tuple[Value, Value]:
    whole = xp.trunc(x)
    return copysign(x.builder.op.Where(abs(x) == np.inf, 0, x - whole), x), whole


def _matmul(a: Value, b: Value) -> Value:
    if a.dtype == np.uint64:  # Its kernel fails where there is nothing to sum.
        a, b = a.astype(np.int64), b.astype(np.int64)
    return a.builder.op.MatMul(a, b)


_floor_divide, _remainder, _product = map(
    _in_wide_integers, (arithmetic.floor_divide, arithmetic.remainder, _matmul)
)
_COMPARISONS: Final = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
_LOGICAL: Final[dict[Any, _Row]] = {
    np.logical_and: operator.and_,
    np.logical_or: operator.or_,
    np.logical_xor: operator.xor,
    np.logical_not: operator.invert,
}
_ON_TRUTHS: Final[dict[Any, _Row]] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.bitwise_or), operator.or_),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.bitwise_and), operator.and_),
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
    np.absolute: _same,
}
_NODES: Final = """
    add:Add subtract:Sub multiply:Mul divide:Div absolute:Abs fabs:Abs sqrt:Sqrt exp:Exp log:Log
    sin:Sin cos:Cos arcsin:Asin arccos:Acos arctan:Atan sinh:Sinh cosh:Cosh tanh:Tanh arccosh:Acosh
    rint:Round float_power:Pow bitwise_and:BitwiseAnd bitwise_or:BitwiseOr bitwise_xor:BitwiseXor
    invert:BitwiseNot
""".split()
_ROWS: Final[dict[Any, _Row]] = {
    **{getattr(np, name): _node(op_type) for name, op_type in (x.split(":") for x in _NODES)},
    **_COMPARISONS,
    **_LOGICAL,
    np.positive: _same,
    np.conjugate: _same,
    np.negative: lambda x: 0 - x if x.dtype.kind == "u" else -x,
    np.sign: _sign,
    np.square: lambda x: x * x,
    np.reciprocal: _of_floats(_node("Reciprocal"), _no_integers),
    np.cbrt: _cube_root,
    np.exp2: lambda x: x.builder.op.Pow(np.array(2, x.dtype), x),
    np.expm1: arithmetic.expm1,
    np.log1p: _odd(lambda x: log1p(x.builder.op, x)),
    np.tan: _odd(_node("Tan")),
    np.arcsinh: _odd(_node("Asinh")),
    np.arctanh: _odd(_node("Atanh")),
    np.log2: partial(arithmetic.logarithm, base=2),
    np.log10: partial(arithmetic.logarithm, base=10),
    np.logaddexp: _log_add_exp,
    np.logaddexp2: partial(_log_add_exp, log_base=math.log(2)),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * math.radians(1)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * math.degrees(1)),
    np.arctan2: arithmetic.atan2,
    np.hypot: arithmetic.hypot,
    np.floor: _of_floats(_node("Floor")),
    np.ceil: _of_floats(_node("Ceil")),
    np.trunc: _of_floats(lambda x: copysign(truncated(x.builder.op, x), x)),
    np.modf: _modf,
    np.frexp: arithmetic.frexp,
    np.nextafter: lambda x, towards: arithmetic.next_after(x, towards, x.dtype),
    np.copysign: copysign,
    np.heaviside: _heaviside,
    np.isnan: _test(lambda x: x != x, False),
    np.isinf: _test(lambda x: abs(x) == np.inf, False),
    np.isfinite: _test(lambda x: abs(x) < np.inf, True),
    np.signbit: arithmetic.has_minus_sign,
    np.maximum: partial(extremum, "Max"),
    np.minimum: partial(extremum, "Min"),
    np.fmax: partial(arithmetic.extreme_of_numbers, "Max", -np.inf),
    np.fmin: partial(arithmetic.extreme_of_numbers, "Min", np.inf),
    np.floor_divide: _floor_divide,
    np.remainder: _remainder,
    np.divmod: lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    np.fmod: _in_wide_integers(arithmetic.fmod),
    np.power: _in_wide_integers(arithmetic.power),
    np.left_shift: partial(arithmetic.shift, "LEFT"),
    np.right_shift: partial(arithmetic.shift, "RIGHT"),
    np.matmul: _product,
}
