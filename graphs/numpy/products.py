"""Sums of products, and norms."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.numpy.operands import (
    Axes,
    Table,
    at_least_float32,
    axes_of,
    count_of,
    inexact,
    promoted,
    ravel,
    required,
    reshaped,
    size_of,
    sizes_of,
    stretched,
    tensor,
)
from onnx_ferry.graphs.types.einsum import subscripts
from onnx_ferry.graphs.value import Value

TABLE = Table()


@TABLE.add(np.dot)
def dot(a: Value, b: Value) -> Value:
    if not (a.ndim and b.ndim):
        return tensordot(a, b, 0)
    return a @ b if b.ndim < 3 or a.ndim == 1 else tensordot(a, b, (-1, -2))


@TABLE.add(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Value]) -> Value:
    return functools.reduce(dot, arrays)


@TABLE.add(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Value, x2: Value, *, axis: int = -1) -> Any:
    a, b = (xp.moveaxis(x, axis, -1) for x in (x1, x2))
    return (a[..., None, :] @ b[..., None])[..., 0, 0]


@TABLE.add(np.tensordot, np.linalg.tensordot)
def tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = axes_of(a, left), axes_of(b, right)
    if not left and not right:
        return xp.multiply.outer(a, b)  # type: ignore[no-any-return]
    for i, j in zip(left, right, strict=True):
        a = required(a, size_of(a, i) == size_of(b, j), "the summed axes differ in size")
    rows, columns = (
        [i for i in range(x.ndim) if i not in gone] for x, gone in ((a, left), (b, right))
    )
    first = reshaped(transposed(a, rows + left), [count_of(a, rows), count_of(a, left)])
    second = reshaped(transposed(b, right + columns), [count_of(b, right), count_of(b, columns)])
    sizes = [*(size_of(a, i) for i in rows), *(size_of(b, i) for i in columns)]
    return reshaped(first @ second, sizes)


@TABLE.add(np.einsum)
def _einsum(builder: Builder, *given: Any, dtype: Any = None, optimize: Any = False) -> Value:
    """By matrix products, from the left. An empty operand can kill onnxruntime's Einsum."""
    if not isinstance(equation := given[0], str):
        raise FerryError("takes its subscripts as a string")
    operands = promoted(*(tensor(builder, x) for x in given[1:]), dtype=dtype)
    np.einsum(equation, *(np.zeros((1,) * x.ndim) for x in operands))  # NumPy checks the equation.
    terms, result = subscripts(equation, [x.ndim for x in operands])
    wide = [*map(at_least_float32, operands)]
    y, labels = _summed(wide[0], terms[0], "".join(terms[1:]) + result)
    for index, x in enumerate(wide[1:], 1):
        kept = "".join(terms[index + 1 :]) + result
        y, labels = _contracted(y, labels, *_summed(x, terms[index], labels + kept), kept)
    return transposed(y, [*map(labels.index, result)]).astype(operands[0].dtype)


def _summed(x: Value, labels: str, kept: str) -> tuple[Value, str]:
    """With an axis for each of its labels that is `kept`, and those labels."""
    for label in labels:
        while labels.count(label) > 1:
            i, j = labels.index(label), labels.rindex(label)
            x = required(x, size_of(x, i) == size_of(x, j), "a diagonal's axes differ in size")
            x, labels = (
                x.diagonal(0, i, j),
                labels[:i] + labels[i + 1 : j] + labels[j + 1 :] + label,
            )
    gone = tuple(i for i, label in enumerate(labels) if label not in kept)
    return x.sum(gone, x.dtype) if gone else x, "".join(x for x in labels if x in kept)


def _contracted(a: Value, left: str, b: Value, right: str, kept: str) -> tuple[Value, str]:
    batch, summed = (
        [x for x in left if x in right and (x in kept) == is_kept] for is_kept in (True, False)
    )
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]
    a = transposed(a, [*map(left.index, batch + rows + summed)])
    b = transposed(b, [*map(right.index, batch + columns + summed)])
    inner = range(-len(summed), 0)
    a, b = stretched(a, b, inner), stretched(b, a, inner)
    outer = [sizes_of(x)[len(batch) : x.ndim - len(summed)] for x in (a, b)]
    first, second = (
        reshaped(x, [*sizes_of(x)[: len(batch)], math.prod(own), count_of(x, inner)])
        for x, own in zip((a, b), outer, strict=True)
    )
    y = first @ second.mT if summed else xp.multiply(first, second.mT)
    return reshaped(y, [*sizes_of(y)[:-2], *outer[0], *outer[1]]), "".join(batch + rows + columns)


@TABLE.add(np.trace)
def _trace(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype)


@TABLE.add(np.kron)
def _kron(a: Value, b: Value) -> Value:
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    y = xp.multiply(a[(slice(None), None) * rank], b[(None, slice(None)) * rank])
    return reshaped(y, [*map(operator.mul, sizes_of(a), sizes_of(b))])


@TABLE.add(np.cross)
def _cross(a: Value, b: Value, *, axis: int = -1) -> Any:
    a, b = (
        xp.moveaxis(required(x, size_of(x, axis) == 3, "takes vectors of 3"), axis, -1)
        for x in (a, b)
    )
    first, second = (xp.multiply(a[..., i], b[..., j]) for i, j in ([_NEXT, _LAST], [_LAST, _NEXT]))
    return xp.moveaxis(xp.subtract(first, second), -1, axis)


_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


@TABLE.add(np.convolve)
def _convolve(a: Value, v: Value, mode: str = "full") -> Any:
    a, v = promoted(*xp.atleast_1d(a, v))
    (n,), (m,) = sizes_of(a), sizes_of(v)
    a = required(a, (n > 0) & (m > 0), "takes no empty vector")
    full = xp.lib.stride_tricks.sliding_window_view(xp.pad(a, m - 1), m) @ v[::-1]
    if not (choice := ("full", "same", "valid").index(mode)):
        return full
    shorter, longer = xp.minimum(n, m), xp.maximum(n, m)
    return full[(shorter - 1) // 2 :][:longer] if choice == 1 else full[shorter - 1 : longer]


@TABLE.add(np.correlate)
def _correlate(a: Value, v: Value, mode: str = "valid") -> Any:
    """NumPy slides the shorter over the longer, which shows where "same" has no middle."""
    y = _convolve(a, v[::-1], mode)
    if mode != "same":
        return y
    return xp.where(size_of(a, 0) >= size_of(v, 0), y, _convolve(v, a[::-1], mode)[::-1])


@TABLE.add(np.linalg.matrix_power)
def _matrix_power(a: Value, n: int) -> Any:
    a = required(a, size_of(a, -2) == size_of(a, -1), "takes square matrices")
    if (n := operator.index(n)) == 0:
        return xp.broadcast_to(xp.eye(size_of(a, -1), dtype=a.dtype, like=a), sizes_of(a))
    if n < 0:
        return _matrix_power(xp.linalg.inv(a), -n)
    if n == 1:
        return a
    root = _matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@TABLE.add(np.linalg.vector_norm)
def _vector_norm(x: Value, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Any:
    size, where = abs(at_least_float32(x := inexact(x))), {"axis": axis, "keepdims": keepdims}
    if abs(ord) == np.inf:
        y = size.max(initial=0, **where) if ord > 0 else size.min(**where)
    elif ord in (0, 1):
        y = (size if ord else size != 0).sum(**where)
    else:
        y = (
            xp.sqrt((size * size).sum(**where))
            if ord == 2
            else (size**ord).sum(**where) ** (1 / ord)
        )
    return y.astype(x.dtype)


@TABLE.add(np.linalg.norm)
def _norm(x: Value, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    x, axes = inexact(x), axes_of(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise FerryError("takes one axis or two")
    if ord is None or len(axes) == 1 or ord == "fro":
        order = 2 if ord is None or len(axes) == 2 else ord
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=order)
    if ord in ("nuc", 2, -2):
        parts = xp.linalg.svdvals(xp.moveaxis(x, axes, (-2, -1)))
    elif ord in (1, -1, np.inf, -np.inf):
        parts = abs(xp.moveaxis(x, axes, (-2, -1))).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise FerryError(f"matrices have no norm of order {ord!r}")
    y = parts.sum(-1) if ord == "nuc" else parts.max(-1, initial=0) if ord > 0 else parts.min(-1)
    return xp.expand_dims(y, axes) if keepdims else y


@TABLE.add(np.cov)
def _cov(
    m: Value, y: Value | None = None, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Any:
    given = (x for x in (m, y) if x is not None)
    rows = xp.vstack([x if rowvar else x.T for x in given], dtype=np.float64)
    rows -= rows.mean(1, keepdims=True)
    freedom = xp.maximum(size_of(rows, 1) - (int(not bias) if ddof is None else ddof), 0)
    return xp.divide((rows @ rows.T).squeeze(), freedom)


if hasattr(np, "matvec"):  # From NumPy 2.2 on.
    TABLE[np.matvec] = lambda x1, x2: (x1 @ x2[..., None])[..., 0]
    TABLE[np.vecmat] = lambda x1, x2: (x1[..., None, :] @ x2)[..., 0, :]
TABLE |= {
    np.vdot: lambda a, b: ravel(a) @ ravel(b),
    np.inner: lambda a, b: tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0),
    np.outer: lambda a, b: xp.multiply.outer(ravel(a), ravel(b)),
    np.linalg.outer: lambda x1, x2: xp.multiply.outer(x1, x2),
    np.linalg.matmul: lambda x1, x2: x1 @ x2,
    np.linalg.trace: lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype),
    np.linalg.cross: lambda x1, x2, *, axis=-1: _cross(x1, x2, axis=axis),
    np.linalg.matrix_norm: lambda x, *, keepdims=False, ord="fro": _norm(
        x, ord, (-2, -1), keepdims
    ),
}
