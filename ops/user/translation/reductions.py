"""Reductions and running totals. Floats are added in NumPy's order, so they round as NumPy's do."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import loop, return_, when
from onnx_ferry.ops.compiler.functions import call_c, subroutine
from onnx_ferry.ops.compiler.intrinsics import intrinsic, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, address, f64, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.user.translation import arrays, indexing, ufuncs
from onnx_ferry.ops.user.translation.arrays import ONE, load, product, store
from onnx_ferry.ops.user.translation.kernel import approximate, kernel, leave_to_numpy, require
from onnx_ferry.ops.user.translation.layouts import (
    axes_of,
    elements,
    gathered,
    is_scattered,
    reduce,
)
from onnx_ferry.ops.user.translation.objects import (
    Kind,
    Number,
    Strided,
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


def fold(combine: _Combine, kind: Kind, initial: int | None, row: Strided) -> Value:
    first = load(row.pointer, row.kind) if initial is None else initial
    result = variable(first, register(kind))
    for (place,) in arrays.walk(row.shape, [row]):
        result.set(combine(result.get(), load(place, row.kind).to(result.type)))
    return result.get()


def _fold_across(
    combine: _Combine, kind: Kind, initial: int, totals: Pointer, plane: Strided
) -> None:
    for column in loop(plane.shape[1], widen=True):
        totals[column] = initial
    for _, column, place in elements(plane):
        value = load(place, plane.kind).to(register(kind))
        store(totals + column, combine(load(totals + column, kind), value))


@subroutine
def find(start: Pointer, count: Value, wanted: Value, step: Value) -> Value:
    """The first place of a number, which may be a NaN, or of a truth; or else `count`."""
    lanes = min(4 * target().isa.vector_bytes // start.element.size, 64)

    def matches(x: Value) -> Value:
        y = x.to(wanted.type)
        return (y == wanted) | (y != y)

    for index in loop(0, whole := select(step == 1, count & -lanes, 0), lanes):
        flags = matches((start + index).load(lanes)).view(Type("u", lanes))
        with when(flags != 0):
            return_(index + intrinsic("cttz", flags.type, flags, True).to(i64))
    for index in loop(whole, count):
        with when(matches(start[index * step])):
            return_(index)
    return count


@subroutine
def _pairwise(start: Pointer, count: Value, type: Type) -> Value:
    with when(count > _BLOCK):
        itself, half = Pointer(Value(address, f"@{current_function().name}")), count // 2 & -_LANES
        halves = (start, half), (start + half, count - half)
        return_(operator.add(*(call_c(itself, *x, result=type) for x in halves)))
    result, whole = variable(-0.0, type), count & -_LANES
    with when(whole > 0):
        sums = variable(start.load(_LANES).to(type))
        for index in loop(_LANES, whole, _LANES):
            sums += (start + index).load(_LANES).to(type)
        pairs = sums[::2] + sums[1::2]
        result.set((pairs[0] + pairs[1]) + (pairs[2] + pairs[3]))
    for index in loop(whole, count):
        result += start[index].to(type)
    return result.get()


def _float_sum(kind: Kind, row: Strided) -> Value:
    result = variable(0, register(kind))
    for start in loop(0, row.shape[0], _BUFFER):
        result += _pairwise(
            row.pointer + start, minimum(row.shape[0] - start, _BUFFER), result.type
        )
    return result.get()


def _accumulator(function: Callable[..., Any], x: Strided) -> Kind:
    return numpy_kind(function(np.ones(1, x.kind)).dtype)


def arithmetic(function: Any, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`np.sum` or `np.prod`."""
    x = arrays.stored(a)
    kind, axes = _accumulator(function, x), axes_of(axis, x.ndim)
    is_plain = x.ordered and (x.dense or x.ndim == 1) and all(np.diff(axes) == 1)
    if letter(kind) == "f" and not is_plain:
        approximate(f"{function.__name__} over floats that are not contiguous")
    return _total(operator.mul if function is np.prod else operator.add, kind, x, axis, keepdims)


def _total(combine: _Combine, kind: Kind, x: Strided, axis: Any, keepdims: Any) -> Any:
    if is_scattered(x, axis):
        x = _total(combine, kind, *gathered(x, axis), True)
    how = combine, kind, int(combine is operator.mul)
    is_pairwise = combine is operator.add and letter(kind) == "f"
    along = partial(_float_sum, kind) if is_pairwise else partial(fold, *how)
    return reduce(x, axis, keepdims, kind, along, partial(_fold_across, *how))


def logical(function: Any, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`np.any` or `np.all`."""
    x, is_any = arrays.stored(a), function is np.any

    def along(rows: Strided) -> Value:
        found, count = variable(False), rows.shape[-1]
        for (start,) in arrays.walk(rows.shape[:-1], [rows]):
            with when(~found):
                found.set(find(start, count, as_value(is_any), rows.strides[-1]) < count)
        return found == is_any

    if is_scattered(x, axis):
        x, last = gathered(x, axis)
        if keepdims is False and len(axes_of(axis, x.ndim)) == x.ndim:
            return Number(np.bool_, along(x))
        x = logical(function, x, last, keepdims=True)

    across = partial(
        _fold_across, operator.or_ if is_any else operator.and_, np.bool_, int(not is_any)
    )
    return reduce(x, axis, keepdims, np.bool_, along, across, takes_gaps=True)


def filled(a: Any, axis: Any) -> Strided:
    x = arrays.stored(a)
    count = product(x.shape[i] for i in axes_of(axis, x.ndim))
    require(count > 0, "ValueError: a zero-size array has no largest or least element")
    return x


def extreme(pick: _Combine, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = filled(a, axis)
    if letter(x.kind) == "b":
        return logical(np.any if pick is maximum else np.all, x, axis, keepdims=keepdims)
    if is_scattered(x, axis):
        x = extreme(pick, *gathered(x, axis), keepdims=True)
    minds_zeros = letter(x.kind) == "f" and kernel().exact

    def along(row: Strided) -> Value:
        best = fold(pick, x.kind, None, row)
        if minds_zeros:
            with when(best == 0):
                for (place,) in arrays.walk(row.shape, [row]):
                    leave_to_numpy(ufuncs.are_unlike_zeros(best, place[0]))
        return best

    def across(bests: Pointer, plane: Strided) -> None:
        (count, width), (down, aside) = plane.shape, plane.strides
        arrays.copy_row(bests, plane.pointer, aside, width)
        # Of one row at a time, LLVM would make masked stores, which are slow on some processors.
        for row, column, place in elements(replace(plane, shape=((count + 1) // 2, width))):
            bests[column] = pick(pick(bests[column], place[0]), place[(count - 1 - 2 * row) * down])
        if minds_zeros:
            with when(find(bests, width, as_value(False), ONE) < width):
                for _, column, place in elements(plane):
                    leave_to_numpy(ufuncs.are_unlike_zeros(bests[column], place[0]))

    return reduce(x, axis, keepdims, x.kind, along, across)


def _divided(total: Any, count: Value) -> Any:
    quotient = ufuncs.apply(np.divide, total, Number(np.int64, count))
    return arrays.elementwise(lambda value: value, total.kind, [quotient], [total.kind])


def mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = arrays.stored(a)
    count = product(x.shape[i] for i in axes_of(axis, x.ndim))
    if letter(x.kind) == "f":
        return _divided(arithmetic(np.sum, x, axis, keepdims=keepdims), count)
    if kernel().exact:  # Any order gives one sum, as long as no part of it is rounded.
        with when(count.to(f64) * 2.0 ** register(x.kind).bits > 2.0**53):
            bits = variable(0, x.pointer.element)
            for (place,) in arrays.walk(x.shape, [x]):
                bits |= select(place[0] < 0, ~place[0], place[0])
            leave_to_numpy(count.to(f64) * (bits.to(f64) + 1) >= 2.0**53)
    return _divided(_total(operator.add, np.float64, x, axis, keepdims), count)


def variance(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    x = arrays.stored(a)
    squares = ufuncs.apply(np.square, ufuncs.apply(np.subtract, x, mean(x, axis, keepdims=True)))
    count = product(x.shape[i] for i in axes_of(axis, x.ndim)) - as_index(ddof)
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
