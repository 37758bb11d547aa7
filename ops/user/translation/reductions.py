"""Reductions and running totals. Floats are added in NumPy's order, so they round as NumPy's do."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import loop, otherwise, return_, when
from onnx_ferry.ops.compiler.functions import call_c, subroutine
from onnx_ferry.ops.compiler.intrinsics import intrinsic, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, address, f64, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.user.translation import arrays, indexing, ufuncs
from onnx_ferry.ops.user.translation.arrays import ONE, ZERO, load, product, store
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


def reduce(
    x: Strided,
    axis: Any,
    keepdims: Any,
    kind: Kind,
    along: Callable[[Strided], Value],
    across: Callable[[Pointer, Strided], None],
) -> Number | Strided:
    """Memory is read in its order. So `along` reduces a contiguous row, and `across` fills a row of
    the result from the columns of a plane."""
    if type(keepdims) is not bool:
        raise UnsupportedError("keepdims that is not a constant bool")
    axes = _axes(axis, x.ndim)
    others = [other for other in range(x.ndim) if other not in axes]
    shape = [x.shape[i] if i in others else ONE for i in (range(x.ndim) if keepdims else others)]
    planes, has_columns = _planes(x, axes, others)
    (outer, count, inner), (_, down, aside) = planes.shape, planes.strides
    rows = replace(planes, shape=(count,), strides=(ONE,))
    if not shape:
        return Number(kind, along(rows))
    result = arrays.empty(kind, shape, x.ordered)
    for index in loop(outer):
        start, place = planes.pointer + index * planes.strides[0], result.pointer + index * inner
        with when(down == 1):
            for column in loop(inner):
                store(place + column, along(replace(rows, data=(start + column * aside).address)))
        if has_columns:
            with otherwise():
                across(
                    place,
                    replace(
                        planes, data=start.address, shape=(count, inner), strides=(down, aside)
                    ),
                )
    return result


def _is_scattered(x: Strided, axis: Any) -> bool:
    """Whether it is a whole matrix that is better reduced an axis at a time than copied."""
    return not x.dense and x.ndim == len(_axes(axis, x.ndim)) == 2


def _planes(x: Strided, axes: list[int], others: list[int]) -> tuple[Strided, bool]:
    """`x` with three axes, to reduce along the second; and whether that one may have gaps."""
    if not x.dense and len(axes) == len(others) == 1:
        x = indexing.transpose(x, (*axes, *others))
        return replace(x, shape=(ONE, *x.shape), strides=(ZERO, *x.strides)), True
    if axes and axes[-1] - axes[0] == len(axes) - 1:
        x, start = arrays.dense(x), axes[0]
    else:
        x, start = arrays.dense(indexing.transpose(x, (*others, *axes))), len(others)
    end = start + len(axes)
    shape = product(x.shape[:start]), product(x.shape[start:end]), product(x.shape[end:])
    return replace(x, shape=shape, strides=arrays.c_strides(shape)), end < x.ndim


def elements(plane: Strided) -> Iterator[tuple[Value, Value, Pointer]]:
    """The row, column and place of each, in a loop that can be vectorized."""

    def run(step: Value) -> Iterator[tuple[Value, Value, Pointer]]:
        for row in loop(plane.shape[0]):
            start = arrays.opaque(plane.pointer + row * plane.strides[0])
            for column in loop(plane.shape[1], widen=step is ONE):
                yield row, column, start + column * step

    with when(plane.strides[1] == 1):
        yield from run(ONE)
    with otherwise():
        yield from run(plane.strides[1])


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
def find(start: Pointer, count: Value, wanted: Value) -> Value:
    """The first place of a number, which may be a NaN, or of a truth; or else `count`."""
    lanes = min(4 * target().isa.vector_bytes // start.element.size, 64)

    def matches(x: Value) -> Value:
        y = x.to(wanted.type)
        return (y == wanted) | (y != y)

    for index in loop(0, whole := count & -lanes, lanes):
        flags = matches((start + index).load(lanes)).view(Type("u", lanes))
        with when(flags != 0):
            return_(index + intrinsic("cttz", flags.type, flags, True).to(i64))
    for index in loop(whole, count):
        with when(matches(start[index])):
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
    kind, axes = _accumulator(function, x), _axes(axis, x.ndim)
    is_plain = x.ordered and (x.dense or x.ndim == 1) and all(np.diff(axes) == 1)
    if letter(kind) == "f" and not is_plain:
        approximate(f"{function.__name__} over floats that are not contiguous")
    return _total(operator.mul if function is np.prod else operator.add, kind, x, axis, keepdims)


def _total(combine: _Combine, kind: Kind, x: Strided, axis: Any, keepdims: Any) -> Any:
    if _is_scattered(x, axis):
        x = _total(combine, kind, x, 1, True)
    how = combine, kind, int(combine is operator.mul)
    is_pairwise = combine is operator.add and letter(kind) == "f"
    along = partial(_float_sum, kind) if is_pairwise else partial(fold, *how)
    return reduce(x, axis, keepdims, kind, along, partial(_fold_across, *how))


def logical(function: Any, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`np.any` or `np.all`."""
    x, is_any = arrays.stored(a), function is np.any
    if _is_scattered(x, axis):
        x = logical(function, x, 1, keepdims=True)

    def along(row: Strided) -> Value:
        return (find(row.pointer, row.shape[0], as_value(is_any)) < row.shape[0]) == is_any

    across = partial(
        _fold_across, operator.or_ if is_any else operator.and_, np.bool_, int(not is_any)
    )
    return reduce(x, axis, keepdims, np.bool_, along, across)


def filled(a: Any, axis: Any) -> Strided:
    x = arrays.stored(a)
    count = product(x.shape[i] for i in _axes(axis, x.ndim))
    require(count > 0, "ValueError: a zero-size array has no largest or least element")
    return x


def extreme(pick: _Combine, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = filled(a, axis)
    if letter(x.kind) == "b":
        return logical(np.any if pick is maximum else np.all, x, axis, keepdims=keepdims)
    if _is_scattered(x, axis):
        x = extreme(pick, x, 1, keepdims=True)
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
            with when(find(bests, width, as_value(False)) < width):
                for _, column, place in elements(plane):
                    leave_to_numpy(ufuncs.are_unlike_zeros(bests[column], place[0]))

    return reduce(x, axis, keepdims, x.kind, along, across)


def _divided(total: Any, count: Value) -> Any:
    quotient = ufuncs.apply(np.divide, total, Number(np.int64, count))
    return arrays.elementwise(lambda value: value, total.kind, [quotient], [total.kind])


def mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = arrays.stored(a)
    count = product(x.shape[i] for i in _axes(axis, x.ndim))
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
