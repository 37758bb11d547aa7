"""Reductions, and running sums."""

import functools
import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import select
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.numpy.operands import (
    Axes,
    Scalar,
    Table,
    along_axis,
    at_least_float32,
    axes_of,
    cast,
    count_of,
    inexact,
    promoted,
    required,
    reshaped,
    sizes_of,
)
from onnx_ferry.graphs.numpy.ufuncs import apply
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, DType, as_dtype, static
from onnx_ferry.graphs.value import Value

TABLE = Table()

_NODES: Final[dict[Any, tuple[str, str | None]]] = {
    np.add: ("Sum", None),
    np.multiply: ("Prod", None),
    np.logical_or: ("Max", None),
    np.logical_and: ("Min", None),
    np.maximum: ("Max", "propagate"),
    np.minimum: ("Min", "propagate"),
    np.fmax: ("Max", "ignore"),
    np.fmin: ("Min", "ignore"),
}
"""For a ufunc, the reduction and what that does with a NaN."""
_FEW_TERMS: Final = 1024
"""NumPy adds in pairs. onnxruntime doesn't, and in float32 is 0.4% off for four million terms."""


def accumulator(ufunc: np.ufunc, x: Value, dtype: Any) -> DType:
    """The type that NumPy reduces in."""
    return as_dtype(ufunc.reduce(np.zeros(1, x.dtype), dtype=dtype, keepdims=True).dtype)


def reduce(
    ufunc: np.ufunc,
    a: Value,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Value | None = None,
) -> Value:
    builder, (kind, nan), dtype = a.builder, _NODES[ufunc], accumulator(ufunc, a, dtype)
    if a.dtype == STRING:
        raise FerryError(f"takes numbers, got {a.type}")
    x, axes = a.astype(dtype), axes_of(a, None if not a.ndim and axis in (0, -1) else axis)
    start = None if initial is None else cast(builder, initial, dtype)
    blank = start if ufunc.identity is None else cast(builder, ufunc.identity, dtype)
    if where is not None:
        if blank is None:
            raise FerryError("with `where`, it needs `initial`")
        x = select(xp.broadcast_to(where, sizes_of(x)), x, blank)
    if blank is None:
        x = required(x, count_of(x, axes) > 0, "an empty axis has no extreme")
    elif ufunc.identity is None and axes:  # So that no axis is empty.
        x = xp.pad(x, [(0, int(i in axes)) for i in range(x.ndim)], constant_values=blank)
    if dtype.kind == "b":
        kind = {"Sum": "Max", "Prod": "Min"}.get(kind, kind)
    elif kind in ("Sum", "Prod") and dtype not in FLOATS:  # 32 bits would saturate.
        x = x.astype(np.int64)
    elif kind == "Sum" and math.prod(static([x.shape[i] for i in axes]) or [np.inf]) > _FEW_TERMS:
        x = x.astype(np.float64)
    if axes:
        nan = nan if dtype in FLOATS else None
        x = builder.op[f"Reduce{kind}"](x, axes, keepdims=int(bool(keepdims)), nan=nan)
    y: Value = x.astype(dtype)
    return y if start is None else apply(ufunc, builder, start, y)


def _add_extreme(ufunc: np.ufunc, *functions: Any) -> None:
    @TABLE.add(*functions)
    def extreme(
        a: Value,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: Scalar | None = None,
        where: Value | None = None,
    ) -> Value:
        return reduce(ufunc, a, axis, None, None, keepdims, initial, where)


def _add_method(ufunc: np.ufunc) -> None:
    TABLE[ufunc.reduce] = functools.partial(reduce, ufunc, axis=0)


for _ufunc in _NODES:
    _add_method(_ufunc)
TABLE[np.sum], TABLE[np.prod] = (functools.partial(reduce, x) for x in (np.add, np.multiply))
_add_extreme(np.maximum, np.max, np.amax)
_add_extreme(np.minimum, np.min, np.amin)
_add_extreme(np.fmax, np.nanmax)
_add_extreme(np.fmin, np.nanmin)
_add_extreme(np.logical_or, np.any)
_add_extreme(np.logical_and, np.all)


def _without_nan(x: Value, number: float) -> Any:
    return xp.where(xp.isnan(x), number, x) if x.dtype in FLOATS else x


def _count(a: Value, axis: Axes, keepdims: bool, where: Value | None) -> Value:
    if where is None:
        return a.builder.value(count_of(a, axes_of(a, axis)))
    return reduce(np.add, xp.broadcast_to(where.astype(bool), sizes_of(a)), axis, keepdims=keepdims)


def _averaged(a: Value, dtype: Any) -> Value:
    """In the type of its mean."""
    if dtype is not None and as_dtype(dtype) not in FLOATS:
        raise FerryError(f"dtype must be a float, got {np.dtype(dtype)}")
    return inexact(a) if dtype is None else a.astype(dtype)


@TABLE.add(np.mean)
def mean(
    a: Value,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Value | None = None,
) -> Value:
    a = _averaged(a, dtype)
    total = reduce(np.add, at_least_float32(a), axis, keepdims=keepdims, where=where)
    return (total / cast(a.builder, _count(a, axis, keepdims, where), total.dtype)).astype(a.dtype)


@TABLE.add(np.var)
def var(
    a: Value,
    axis: Axes = None,
    dtype: Any = None,
    out: None = None,
    ddof: Scalar = 0,
    keepdims: bool = False,
    *,
    where: Value | None = None,
    correction: Scalar | None = None,
) -> Value:
    x = at_least_float32(a := _averaged(a, dtype))
    deviations = x - mean(x, axis, keepdims=True, where=where)
    total = reduce(np.add, deviations * deviations, axis, keepdims=keepdims, where=where)
    freedom = xp.subtract(
        _count(a, axis, keepdims, where), ddof if correction is None else correction
    )
    return (total / xp.maximum(freedom, 0).astype(x.dtype)).astype(a.dtype)  # type: ignore[no-any-return]


@TABLE.add(np.std)
@functools.wraps(var)
def _std(*arguments: Any, **options: Any) -> Any:
    return xp.sqrt(var(*arguments, **options))


def _skipping_nan(row: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(row)
    def skipping(a: Value, *arguments: Any, where: Value | None = None, **options: Any) -> Value:
        is_number = ~xp.isnan(a)
        return row(
            a, *arguments, where=is_number if where is None else is_number & where, **options
        )

    return skipping


for _name in ("sum", "prod", "mean", "var", "std"):
    TABLE[getattr(np, f"nan{_name}")] = _skipping_nan(TABLE[getattr(np, _name)])


@TABLE.add(np.average)
def _average(
    a: Value, axis: Axes = None, weights: Value | None = None, *, keepdims: bool = False
) -> Value:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    if weights.ndim != a.ndim:
        axes = axes_of(a, axis)
        weights = xp.moveaxis(
            weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes
        )
    x, shares = promoted(inexact(a), xp.broadcast_to(weights, sizes_of(a)))
    scale, total = (reduce(np.add, y, axis, keepdims=keepdims) for y in (shares, x * shares))
    return required(total / scale, scale != 0, "weights sum to zero, can't be normalized")


def _position(
    kind: str, a: Value, axis: int | None = None, out: None = None, *, keepdims: bool = False
) -> Value:
    x, index = along_axis(a.astype(np.uint8) if a.dtype == bool else a, axis)
    x = required(x, count_of(x, [index]) > 0, "an empty axis has no extreme")
    nan, is_flat = "propagate" if x.dtype in FLOATS else None, axis is None or not a.ndim
    y = x.builder.op[kind](x, axis=index, keepdims=int(keepdims and not is_flat), nan=nan)
    return reshaped(y, [1] * a.ndim) if keepdims and is_flat else y


TABLE[np.argmax], TABLE[np.argmin] = (functools.partial(_position, x) for x in ("ArgMax", "ArgMin"))


def _add_skipping_position(function: Any, kind: str, loser: float) -> None:
    @TABLE.add(function)
    def position(a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
        x = required(_without_nan(a, loser), ~xp.isnan(a).all(axis), "a slice is all NaN")
        return _position(kind, x, axis, keepdims=keepdims)


_add_skipping_position(np.nanargmax, "ArgMax", -np.inf)
_add_skipping_position(np.nanargmin, "ArgMin", np.inf)


@TABLE.add(np.cumsum)
def cumsum(a: Value, axis: int | None = None, dtype: Any = None) -> Value:
    x, axis = along_axis(a.astype(dtype := accumulator(np.add, a, dtype)), axis)
    return x.builder.op.CumSum(x.astype(np.int64) if dtype.kind == "b" else x, axis).astype(dtype)


TABLE[np.add.accumulate] = functools.partial(cumsum, axis=0)


TABLE |= {
    np.ptp: lambda a, axis=None, *, keepdims=False: np.subtract(
        a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims)
    ),
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: a.astype(bool).sum(
        axis, keepdims=keepdims
    ),
    np.nancumsum: lambda a, axis=None, dtype=None: cumsum(_without_nan(a, 0), axis, dtype),
}
