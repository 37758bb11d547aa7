"""Matrix products and norms. NumPy leaves products of floats to BLAS, whose order is its own."""

import math
from dataclasses import replace
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import break_, loop, otherwise, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, maximum, minimum
from onnx_ferry.ops.compiler.values import Value, as_value, select
from onnx_ferry.ops.kernels.host import Call
from onnx_ferry.ops.kernels.transformers import products
from onnx_ferry.ops.kernels.transformers.layouts import panel_width
from onnx_ferry.ops.user.translation import arrays, indexing, reductions, ufuncs
from onnx_ferry.ops.user.translation.kernel import approximate, kernel, require
from onnx_ferry.ops.user.translation.objects import (
    Kind,
    Shaped,
    Strided,
    UnsupportedError,
    is_known,
    letter,
)

_BAND: Final = 192
"""So many rows share a packed panel."""
_FEW_ROWS: Final = 2
_TASK_PRODUCTS: Final = 1 << 19


def matmul(a: Any, b: Any, /) -> Any:
    if not all(isinstance(x, Shaped) and x.ndim for x in (a, b)):
        raise UnsupportedError("a matrix product of anything but arrays with axes")
    kind = wide = ufuncs.common_kind(a, b)
    if letter(kind) == "f":
        approximate("a matrix product of floats")
    elif letter(kind) != "b":  # The low bits are the same in any type.
        wide = np.int32 if np.dtype(kind).itemsize <= 4 else np.int64
    x, y = arrays.dense(_as(a, wide)), arrays.stored(_as(b, wide))
    x = x if a.ndim > 1 else indexing.expand_dims(x, 0)
    y = y if b.ndim > 1 else indexing.expand_dims(y, 1)
    require(x.shape[-1] == y.shape[-2], "ValueError: the matrices' inner sizes differ")
    batch = arrays.common_shape([x.shape[:-2], y.shape[:-2]])
    ordered = not batch or (a.ordered and b.ordered)
    result = arrays.empty(wide, (*batch, x.shape[-2], y.shape[-1]), ordered)
    multiply = _connect if letter(kind) == "b" else _multiply
    multiply(result, *(arrays.broadcast(z, (*batch, *z.shape[-2:])) for z in (x, y)))
    shape = (*batch, *result.shape[-2:-1] * (a.ndim > 1), *result.shape[-1:] * (b.ndim > 1))
    return arrays.item(_as(replace(result, shape=shape, strides=arrays.c_strides(shape)), kind))


def _as(x: Shaped, kind: Kind) -> Shaped:
    return x if x.kind is kind else arrays.lazy(x, kind)


def _multiply(result: Strided, x: Strided, y: Strided) -> None:
    """A job is a band of one matrix's rows, by a strip of its columns."""
    (rows, columns), terms, element = result.shape[-2:], x.shape[-1], x.pointer.element
    width, one, call = panel_width(element), as_value(1, element), Call(kernel().call)
    down, across = y.strides[-2:]
    by_columns = (down == 1) & (minimum(rows, columns) <= _FEW_ROWS)
    by_rows = (across == 1) & (rows <= _FEW_ROWS)
    strip = select(by_rows, _BAND * width, width)
    bands, strips = ceil_div(rows, _BAND), ceil_div(columns, strip)
    work = minimum(rows, _BAND) * minimum(columns, strip) * terms
    jobs = arrays.product(result.shape[:-2]) * bands * strips
    for first, end in call.parallel_ranges(jobs, ceil_div(_TASK_PRODUCTS, maximum(work, 1))):
        (panel,) = call.local(select(by_columns | by_rows, 0, terms * width * element.size))
        for job in loop(first, end):
            (index, band), left = divmod(job // strips, bands), job % strips * strip
            top, whole = band * _BAND, [_matrix(z, index) for z in (result, x, y)]
            height, breadth = minimum(rows - top, _BAND), minimum(columns - left, strip)
            c = replace(whole[0], data=whole[0].at(top, left), rows=height, columns=breadth)
            a = replace(whole[1], data=whole[1].at(top), rows=height)
            b = replace(whole[2], data=whole[2].at(0, left), columns=breadth)
            with when(by_columns):
                products.multiply_by_columns(c, a, b, one, panels=2)
            with otherwise(by_rows):
                products.multiply_by_rows(c, a, b, panels=4)
            with otherwise():
                products.pack(panel.view(element), b, one)
                products.multiply_packed(c, a, panel.view(element))


def _connect(result: Strided, x: Strided, y: Strided) -> None:
    """The product of bools, where the first true term settles an element."""
    rows = replace(x, strides=(*x.strides[:-1], arrays.ZERO))
    columns = replace(y, strides=(*y.strides[:-2], arrays.ZERO, y.strides[-1]))
    for target, row, column in arrays.walk(result.shape, [result, rows, columns]):
        target[0] = 0
        for term in loop(x.shape[-1]):
            with when((row[term] != 0) & (column[term * y.strides[-2]] != 0)):
                target[0] = 1
                break_()


def _matrix(x: Strided, index: Value) -> products.Matrix:
    start = x.pointer
    for axis in reversed(range(x.ndim - 2)):
        index, place = divmod(index, x.shape[axis])
        start += place * x.strides[axis]
    return products.Matrix(start, x.shape[-2], x.shape[-1], x.strides[-2], x.strides[-1])


def dot(a: Any, b: Any, /) -> Any:
    if all(isinstance(x, Shaped) for x in (a, b)) and a.ndim > 1 and b.ndim > 2:
        raise UnsupportedError("dot with a stack of matrices")
    return matmul(a, b)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    if not (isinstance(x, Shaped) and is_known((ord, keepdims))):
        raise UnsupportedError("a norm, but of an array and with constant options")
    x = arrays.stored(x if letter(x.kind) == "f" else arrays.lazy(x, np.float64))
    count = x.ndim if axis is None else len(indexing.listed(axis))
    is_euclidean = (count, ord) in ((1, None), (1, 2), (2, None), (2, "fro"))
    if axis is None and (is_euclidean or ord is None):
        approximate("a norm without an axis")
        vector = indexing.ravel(arrays.dense(x))
        result = ufuncs.apply(np.sqrt, matmul(vector, vector))
        return indexing.reshape(arrays.lazy(result), (1,) * x.ndim) if keepdims else result
    if is_euclidean:
        squares = ufuncs.apply(np.square, x)
        return ufuncs.apply(
            np.sqrt, reductions.arithmetic(np.sum, squares, axis, keepdims=keepdims)
        )
    if count != 1 or ord not in (1, math.inf, -math.inf):
        raise UnsupportedError("a norm, but the Euclidean or a vector's of order 1 or infinity")
    sizes = ufuncs.apply(np.absolute, x)
    if ord == 1:
        return reductions.arithmetic(np.sum, sizes, axis, keepdims=keepdims)
    return reductions.extreme(maximum if ord > 0 else minimum, sizes, axis, keepdims=keepdims)
