"""Where the largest or least element is, and the order of all."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, clear
from onnx_ferry.ops.compiler.types import i32, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.kernels.keys import key_of, key_type
from onnx_ferry.ops.kernels.sorting import Items, pending_words, sort_items
from onnx_ferry.ops.user.translation import arrays, layouts, reductions
from onnx_ferry.ops.user.translation.arrays import ONE, load, store
from onnx_ferry.ops.user.translation.kernel import leave_to_numpy, require
from onnx_ferry.ops.user.translation.objects import Strided, UnsupportedError, letter

_Relation = Callable[[Value, Value], Value]
_BLOCK_BYTES: Final = 1 << 14
"""A row's best block of so many is read twice."""


def extreme_index(beats: _Relation, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Any:
    """`np.argmax` or `np.argmin`."""
    if isinstance(axis, tuple):
        raise UnsupportedError("a tuple of axes")
    x = reductions.filled(a, axis)
    pick, step = (
        maximum if beats is operator.gt else minimum,
        _BLOCK_BYTES // x.pointer.element.size,
    )

    def wins(value: Value, best: Value) -> Value:
        return (beats(value, best) | (value != value)) & (best == best)

    def along(row: Strided) -> Value:
        if letter(x.kind) == "b":
            found = reductions.find(row.pointer, row.shape[0], as_value(pick is maximum), ONE)
            return select(found < row.shape[0], found, 0)
        best, first = variable(load(row.pointer, x.kind)), variable(0)
        for start in loop(0, row.shape[0], step):
            size = minimum(row.shape[0] - start, step)
            block = replace(row, data=(row.pointer + start).address, shape=(size,))
            value = reductions.fold(pick, x.kind, None, block)
            first.set(select(wins(value, best), start, first))
            best.set(select(wins(value, best), value, best))
        return first + reductions.find(row.pointer + first, row.shape[0] - first, best, ONE)

    def across(found: Pointer, plane: Strided) -> None:
        clear(found, plane.shape[1])
        arrays.copy_row(bests, plane.pointer, plane.strides[1], plane.shape[1])
        for index, column, place in layouts.elements(plane):
            best, value = load(bests + column, x.kind), load(place, x.kind)
            found[column] = select(wins(value, best), index, found[column])
            store(bests + column, select(wins(value, best), value, best))

    if axis is not None and x.ndim > 1:  # Or there are no columns.
        bests = arrays.empty(
            x.kind, [n for i, n in enumerate(x.shape) if i != axis % x.ndim]
        ).pointer
    result = layouts.reduce(x, axis, keepdims, np.int64, along, across)
    return replace(result, ordered=True) if isinstance(result, Strided) else result


def argsort(a: Any, /, *, kind: Any = None) -> Strided:
    if arrays.lazy(a).ndim != 1 or kind not in (None, "stable", "mergesort"):
        raise UnsupportedError("argsort, but of a vector by the default or the stable kind")
    x = arrays.dense(a)
    count, word = x.shape[0], key_type(x.pointer.element)
    require(count <= i32.limits[1], "OverflowError: too many elements to sort")
    items, spare = (
        Items(*(arrays.empty(np.dtype(y).type, x.shape).pointer for y in (f"u{word.size}", "i4")))
        for _ in range(2)
    )
    for index in loop(count, widen=True):
        items.keys[index], items.numbers[index] = key_of(x.pointer[index]), index.to(i32)
    memory = arrays.empty(np.int64, [pending_words(count)]).pointer
    with when(count > 1):
        sort_items(items, spare, memory, count)
    result = arrays.empty(np.int64, x.shape)
    for index in loop(count, widen=True):
        result.pointer[index] = items.numbers[index].to(i64)
    if kind is None:
        for index in loop(1, count, widen=True):
            leave_to_numpy(items.keys[index] == items.keys[index - 1])
    return result
