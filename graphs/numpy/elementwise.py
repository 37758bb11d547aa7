"""Element-wise functions that are no ufuncs."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import select
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.numpy.operands import (
    Scalar,
    Table,
    cast,
    inexact,
    is_weak,
    promoted,
    result_type,
    tensor,
)
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

TABLE = Table()


@TABLE.add(np.result_type)
def _result_type(*operands: Any) -> Any:
    return np.result_type(*(result_type(x) if isinstance(x, Value) else x for x in operands))


@TABLE.add(np.real)
def _real(val: Scalar) -> Scalar:
    return val


@TABLE.add(np.imag)
def _imag(val: Scalar) -> Any:
    return 0 if is_weak(val) else xp.zeros_like(val)


@TABLE.add(np.where)
def where(condition: Value, x: Scalar | None = None, y: Scalar | None = None) -> Any:
    if x is None and y is None:
        return xp.nonzero(condition)
    if x is None or y is None:
        raise FerryError("either both or neither of x and y should be given")
    return select(condition, *(cast(condition.builder, z, result_type(x, y)) for z in (x, y)))


@TABLE.add(np.select)
def _select(
    builder: Builder, condlist: Sequence[Value], choicelist: Sequence[Any], default: Scalar = 0
) -> Value:
    choices = [x if is_weak(x) else tensor(builder, x) for x in choicelist]
    y = cast(builder, default, dtype := result_type(*choices, default))
    for condition, choice in reversed([*zip(condlist, choices, strict=True)]):
        y = select(condition, cast(builder, choice, dtype), y)
    return y


@TABLE.add(np.clip)
def clip(
    a: Value,
    a_min: Scalar | None = None,
    a_max: Scalar | None = None,
    *,
    min: Scalar | None = None,
    max: Scalar | None = None,
) -> Value:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # NumPy drops one of Python's integers that limits nothing.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    limits = {f: x for f, x in ((xp.maximum, low), (xp.minimum, high)) if x is not None}
    a, *bounds = promoted(a, *limits.values())
    for function, bound in zip(limits, bounds, strict=True):
        a = function(a, bound)
    return a


@TABLE.add(np.round, np.around)
def _round(a: Value, decimals: int = 0) -> Any:
    """By NumPy's steps, each rounded to the type."""
    if operator.index(decimals) >= 0 and a.dtype.kind in "iu":
        return a
    if decimals == 0:
        return np.rint(a)
    there, back = (xp.multiply, xp.divide)[:: 1 if decimals > 0 else -1]
    scale = 10.0 ** abs(decimals)
    return back(np.rint(there(a, scale)), scale).astype(a.dtype)


@TABLE.add(np.isclose)
def isclose(
    a: Scalar, b: Scalar, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False
) -> Any:
    b = inexact(b) if isinstance(b, Value) and not is_weak(b) else b
    bound = (
        xp.add(atol, xp.multiply(rtol, abs(b))) if isinstance(b, Value) else atol + rtol * abs(b)
    )
    y = xp.less_equal(abs(xp.subtract(a, b)), bound) & xp.isfinite(b) | xp.equal(a, b)
    return y | xp.isnan(a) & xp.isnan(b) if equal_nan else y


@TABLE.add(np.allclose)
@functools.wraps(isclose)
def _allclose(*arguments: Any, **options: Any) -> Any:
    return isclose(*arguments, **options).all()


@TABLE.add(np.array_equal)
def _array_equal(a1: Value, a2: Value, equal_nan: bool = False) -> Any:
    if a1.ndim != a2.ndim:
        return False
    first, second = (x.ravel()[: xp.minimum(a1.size, a2.size)] for x in (a1, a2))
    same = xp.equal(first, second)
    same = same | xp.isnan(first) & xp.isnan(second) if equal_nan else same
    return same.all() & (a1.builder.op.Shape(a1) == a1.builder.op.Shape(a2)).all()


@TABLE.add(np.nan_to_num)
def _nan_to_num(
    x: Value,
    copy: None = True,  # type: ignore[assignment]
    nan: Scalar = 0.0,
    posinf: Scalar | None = None,
    neginf: Scalar | None = None,
) -> Value:
    if x.dtype not in FLOATS:
        return x
    y, largest = x, float(np.finfo(x.dtype).max)
    for test, new, default in (
        (xp.isnan, nan, 0),
        (xp.isposinf, posinf, largest),
        (xp.isneginf, neginf, -largest),
    ):
        y = select(test(x), cast(x.builder, default if new is None else new, x.dtype), y)
    return y


@TABLE.add(np.sinc)
def _sinc(x: Value) -> Any:
    angle = xp.multiply(x, np.pi)
    return xp.where(angle == 0, 1, np.sin(angle) / angle)


@TABLE.add(np.polyval)
def _polyval(p: Value, x: Value) -> Any:
    return functools.reduce(lambda y, term: xp.add(xp.multiply(y, x), term), p, xp.zeros_like(x))


@TABLE.add(np.diff)
def _diff(
    a: Value, n: int = 1, axis: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Any:
    if n < 0:
        raise FerryError(f"order must be non-negative but got {n}")
    if n == 0:
        return a
    before = (slice(None),) * np.lib.array_utils.normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = [1 if i == len(before) else xp.size(a, i) for i in range(a.ndim)]
        parts = [x for x in (prepend, a, append) if x is not None]
        a = xp.concatenate([x if x.ndim else xp.broadcast_to(x, edge) for x in parts], axis)
    subtract = xp.not_equal if a.dtype == bool else xp.subtract
    for _ in range(n):
        a = subtract(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a


TABLE |= {
    np.copy: lambda a: a,
    np.fix: lambda x: np.trunc(x),
    np.isposinf: lambda x: np.equal(x, np.inf),
    np.isneginf: lambda x: np.equal(x, -np.inf),
    np.iscomplexobj: lambda x: False,
    np.isrealobj: lambda x: True,
}
