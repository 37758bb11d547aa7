"""How a reduction walks an array: in the order of its memory, which a view's strides tell."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from onnx_ferry.ops.compiler.control import loop, otherwise, when
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.values import Value, select
from onnx_ferry.ops.user.translation import arrays, indexing
from onnx_ferry.ops.user.translation.arrays import ONE, product, store
from onnx_ferry.ops.user.translation.objects import Kind, Number, Strided, UnsupportedError

_Along = Callable[[Strided], Value]
_Across = Callable[[Pointer, Strided], None]
_Axis = tuple[Value, ...]
"""A size and a stride, and perhaps other arrays' strides."""


def axes_of(axis: Any, rank: int) -> list[int]:
    if isinstance(axis, list):
        raise UnsupportedError("a list of axes")
    return sorted(range(rank) if axis is None else indexing.known_axes(axis, rank))


def reduce(
    x: Strided,
    axis: Any,
    keepdims: Any,
    kind: Kind,
    along: _Along,
    across: _Across,
    *,
    takes_gaps: bool = False,
) -> Number | Strided:
    """`along` reduces a row, which is contiguous unless it `takes_gaps`. `across` fills a row of
    the result from the columns of a plane."""
    if type(keepdims) is not bool:
        raise UnsupportedError("keepdims that is not a constant bool")
    axes = axes_of(axis, x.ndim)
    others = [other for other in range(x.ndim) if other not in axes]
    shape = [x.shape[i] if i in others else ONE for i in (range(x.ndim) if keepdims else others)]
    if not shape:
        return Number(kind, along(_row(x := arrays.dense(x), x.pointer, product(x.shape))))
    result = arrays.empty(kind, shape, x.ordered)
    if not x.dense and len(axes) == 1 and others:
        view = indexing.transpose(x, (*others, *axes))
        _reduce_view(result, view, along, across, takes_gaps)
    elif axes and axes[-1] - axes[0] == len(axes) - 1:
        _reduce_dense(result, arrays.dense(x), axes[0], axes[-1] + 1, along, across)
    else:
        moved = arrays.dense(indexing.transpose(x, (*others, *axes)))
        _reduce_dense(result, moved, len(others), x.ndim, along, across)
    return result


def _row(x: Strided, start: Pointer, count: Value, step: Value = ONE) -> Strided:
    return replace(x, data=start.address, shape=(count,), strides=(step,))


def _reduce_dense(
    result: Strided, x: Strided, first: int, end: int, along: _Along, across: _Across
) -> None:
    outer, count, inner = map(product, (x.shape[:first], x.shape[first:end], x.shape[end:]))
    for index in loop(outer):
        start, place = x.pointer + index * count * inner, result.pointer + index * inner
        with when(inner == 1):
            store(place, along(_row(x, start, count)))
        if end < x.ndim:
            with otherwise():
                plane = replace(x, data=start.address, shape=(count, inner), strides=(inner, ONE))
                across(place, plane)


def _reduce_view(
    result: Strided, x: Strided, along: _Along, across: _Across, takes_gaps: bool
) -> None:
    """Along the last axis, a plane at a time."""
    (*sizes, count), (*steps, down) = x.shape, x.strides
    axes = _widest_first(zip(sizes, steps, arrays.c_strides(sizes), strict=True))
    (*outer, width), (*steps, aside), (*leaps, leap) = zip(*axes, strict=True)
    is_tight = (width == 1) | (abs(down) < abs(aside)) & (count >= arrays.SHORT_ROW)
    is_copied = is_tight & (down != 1) & (not takes_gaps)
    buffer = arrays.empty(x.kind, [select(is_copied, count, 0)]).pointer
    line = arrays.empty(result.kind, [width]).pointer
    walked = replace(x, strides=tuple(steps)), replace(result, strides=tuple(leaps))
    for start, place in arrays.walk(outer, walked):
        with when(is_tight | (down == 1)):
            for column in loop(width):
                row = start + column * aside
                with when(is_copied):
                    arrays.copy_row(buffer, row, down, count)
                row = Pointer(select(is_copied, buffer.address, row.address), row.element)
                store(line + column, along(_row(x, row, count, down if takes_gaps else ONE)))
        with otherwise():
            plane = replace(x, data=start.address, shape=(count, width), strides=(down, aside))
            across(line, plane)
        for column in loop(width):
            place[column * leap] = line[column]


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


def is_scattered(x: Strided, axis: Any) -> bool:
    """Whether it is better reduced an axis at a time than copied."""
    return not x.dense and len(axes_of(axis, x.ndim)) > 1


def _widest_first(axes: Iterable[_Axis]) -> list[_Axis]:
    """By their strides. Axes of size 1 come before all others."""
    result = list(axes)
    for end in reversed(range(1, len(result))):
        for at in range(end):
            a, b = result[at : at + 2]
            swaps = (b[0] == 1) | (a[0] != 1) & (abs(a[1]) < abs(b[1]))
            result[at : at + 2] = _chosen(swaps, b, a), _chosen(swaps, a, b)
    return result


def gathered(x: Strided, axis: Any) -> tuple[Strided, int]:
    """The same elements in another order along these axes; and the last of them, which is now as
    long and as tight as the memory allows."""
    axes = axes_of(axis, x.ndim)
    shape, strides, start = list(x.shape), list(x.strides), x.pointer
    for i in axes:
        start += select(strides[i] < 0, (shape[i] - 1) * strides[i], 0)
    *outer, (length, step) = _widest_first((shape[i], abs(strides[i])) for i in axes)
    for i, (size, stride) in reversed(list(zip(axes, outer, strict=False))):
        joins = stride == length * step
        shape[i], strides[i] = select(joins, 1, size), stride
        length = select(joins, length * size, length)
    shape[axes[-1]], strides[axes[-1]] = length, step
    return replace(x, shape=tuple(shape), strides=tuple(strides), data=start.address), axes[-1]


def _chosen(condition: Value, a: _Axis, b: _Axis) -> _Axis:
    return tuple(select(condition, *pair) for pair in zip(a, b, strict=True))
