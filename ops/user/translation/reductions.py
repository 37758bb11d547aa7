"""Reductions and running totals. Floats are added in NumPy's order, so they round as NumPy's do."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when
from onnx_ferry.ops.compiler.functions import call_c, subroutine
from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.types import address
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.user.translation import arrays, indexing, ufuncs
from onnx_ferry.ops.user.translation.arrays import ONE, load, product, store
from onnx_ferry.ops.user.translation.kernel import approximate, kernel, leave_to_numpy, require
from onnx_ferry.ops.user.translation.objects import (
    Kind,
    Number,
    Strided,
    UnsupportedError,
    letter,
    numpy_kind,
    register,
)
from onnx_ferry.ops.user.translation.scalars import as_index

_Combine = Callable[[Value, Value], Value]
_LANES: Final = 8
_BLOCK: Final = 128
"""NumPy adds up to this many floats in `_LANES` running sums, and halves any longer row."""
_BUFFER: Final = 8192 if np.lib.NumpyVersion(np.__version__) < "2.3.0" else 2**62
"""Older releases first cut a row into pieces this long."""


def _axes(axis: Any, rank: int) -> list[int]:
    if isinstance(axis, list):
        raise UnsupportedError("a list of axes")
    return sorted(range(rank) if axis is None else indexing.known_axes(axis, rank))


def _reduce(
    x: Strided, axis: Any, keepdims: Any, kind: Kind, run: Callable[[Strided], Value]
) -> Number | Strided:
    """`run` is given each row along the axes."""
    if type(keepdims) is not bool:
        raise UnsupportedError("keepdims that is not a constant bool")
    axes = _axes(axis, x.ndim)
    others = [other for other in range(x.ndim) if other not in axes]
    shape = [x.shape[i] if i in others else ONE for i in (range(x.ndim) if keepdims else others)]
    if axes and axes[-1] - axes[0] == len(axes) - 1:
        source, start = arrays.dense(x), axes[0]
    else:
        source, start = arrays.dense(indexing.transpose(x, (*others, *axes))), len(others)
    end = start + len(axes)
    outer, inner = product(source.shape[:start]), product(source.shape[end:])
    count = product(source.shape[start:end])
    rows = replace(source, shape=(count,), strides=(inner,))
    if not shape:
        return Number(kind, run(rows))
    result = arrays.empty(kind, shape, x.ordered)
    for i in loop(outer):
        for j in loop(inner):
            row = replace(rows, data=(source.pointer + (i * count * inner + j)).address)
            store(result.pointer + (i * inner + j), run(row))
    return result


def _fold(combine: _Combine, kind: Kind, initial: int | None, row: Strided) -> Value:
    first = load(row.pointer, row.kind) if initial is None else initial
    result = variable(first, register(kind))
    for (place,) in arrays.walk(row.shape, [row]):
        result.set(combine(result.get(), load(place, row.kind).to(result.type)))
    return result.get()


@subroutine
def _pairwise(start: Pointer, count: Value) -> Value:
    with when(count > _BLOCK):
        itself, half = Pointer(Value(address, f"@{current_function().name}")), count // 2 & -_LANES
        halves = (start, half), (start + half, count - half)
        return_(operator.add(*(call_c(itself, *x, result=start.element) for x in halves)))
    result, whole = variable(-0.0, start.element), count & -_LANES
    with when(whole > 0):
        sums = variable(start.load(_LANES))
        for index in loop(_LANES, whole, _LANES):
            sums += (start + index).load(_LANES)
        pairs = sums[::2] + sums[1::2]
        result.set((pairs[0] + pairs[1]) + (pairs[2] + pairs[3]))
    for index in loop(whole, count):
        result += start[index]
    return result.get()


def _float_sum(row: Strided) -> Value:
    result = variable(0, register(row.kind))
    with when(row.strides[0] == 1):
        for start in loop(0, row.shape[0], _BUFFER):
            result += _pairwise(row.pointer + start, minimum(row.shape[0] - start, _BUFFER))
    with otherwise():
        result.set(_fold(operator.add, row.kind, 0, row))
    return result.get()


def _accumulator(function: Callable[..., Any], x: Strided) -> Kind:
    return numpy_kind(function(np.ones(1, x.kind)).dtype)


def arithmetic(function: Any, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`np.sum` or `np.prod`."""
    x = arrays.stored(a)
    kind, axes = _accumulator(function, x), _axes(axis, x.ndim)
    is_plain = x.ordered and (x.dense or x.ndim == 1) and all(np.diff(axes) == 1)
    if letter(kind) == "f" and not is_plain:
        approximate(f"{function.__name__} over floats that are not contiguous")
    if function is np.prod:
        return _reduce(x, axis, keepdims, kind, partial(_fold, operator.mul, kind, 1))
    run = _float_sum if letter(kind) == "f" else partial(_fold, operator.add, kind, 0)
    return _reduce(x, axis, keepdims, kind, run)


def logical(function: Any, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`np.any` or `np.all`."""
    combine, initial = (operator.or_, 0) if function is np.any else (operator.and_, 1)
    run = partial(_fold, combine, np.bool_, initial)
    return _reduce(arrays.stored(a), axis, keepdims, np.bool_, run)


def _filled(a: Any, axis: Any) -> Strided:
    x = arrays.stored(a)
    count = product(x.shape[i] for i in _axes(axis, x.ndim))
    require(count > 0, "ValueError: a zero-size array has no largest or least element")
    return x


def extreme(pick: _Combine, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    def run(row: Strided) -> Value:
        best = _fold(pick, row.kind, None, row)
        if letter(row.kind) == "f" and kernel().exact:
            with when(best == 0):
                for (place,) in arrays.walk(row.shape, [row]):
                    leave_to_numpy(ufuncs.are_unlike_zeros(best, place[0]))
        return best

    x = _filled(a, axis)
    return _reduce(x, axis, keepdims, x.kind, run)


def extreme_index(beats: _Combine, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    def run(row: Strided) -> Value:
        best, found = variable(load(row.pointer, row.kind)), variable(0)
        for index in loop(row.shape[0]):
            value = load(row.pointer + index * row.strides[0], row.kind)
            wins = (beats(value, best) | (value != value)) & (best == best)
            found.set(select(wins, index, found))
            best.set(select(wins, value, best))
        return found.get()

    if isinstance(axis, tuple):
        raise UnsupportedError("a tuple of axes")
    result = _reduce(_filled(a, axis), axis, keepdims, np.int64, run)
    return replace(result, ordered=True) if isinstance(result, Strided) else result


def _divided(total: Any, count: Value) -> Any:
    quotient = ufuncs.apply(np.divide, total, Number(np.int64, count))
    return arrays.elementwise(lambda value: value, total.kind, [quotient], [total.kind])


def mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = arrays.stored(a)
    ordered, count = x.ordered, product(x.shape[i] for i in _axes(axis, x.ndim))
    if letter(x.kind) != "f":  # Any order gives one sum, as long as no part of it is rounded.
        x = replace(arrays.copy(x, np.float64), ordered=True)
        leave_to_numpy(arithmetic(np.sum, ufuncs.apply(np.absolute, x)).value >= 2.0**53)
    result = _divided(arithmetic(np.sum, x, axis, keepdims=keepdims), count)
    return result if isinstance(result, Number) else replace(result, ordered=ordered)


def variance(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    x = arrays.stored(a)
    squares = ufuncs.apply(np.square, ufuncs.apply(np.subtract, x, mean(x, axis, keepdims=True)))
    count = product(x.shape[i] for i in _axes(axis, x.ndim)) - as_index(ddof)
    return _divided(arithmetic(np.sum, squares, axis, keepdims=keepdims), maximum(count, 0))


def running(function: Any, a: Any, /, axis: Any = None) -> Strided:
    """`np.cumsum` or `np.cumprod`."""
    x = arrays.dense(a)
    kind = _accumulator(function, x)
    combine, initial = (operator.add, -0.0) if function is np.cumsum else (operator.mul, 1)
    if axis is None:
        x = replace(x, shape=(product(x.shape),), ordered=True)
    at = indexing.known_axis(0 if axis is None else axis, x.ndim)
    result = arrays.empty(kind, x.shape, x.ordered)
    count, inner = x.shape[at], product(x.shape[at + 1 :])
    for i in loop(product(x.shape[:at])):
        for j in loop(inner):
            total = variable(initial, register(kind))
            for k in loop(count):
                place = (i * count + k) * inner + j
                total.set(combine(total, load(x.pointer + place, x.kind).to(total.type)))
                result.pointer[place] = total
    return result
