"""Reading and writing parts of arrays, and views in other shapes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from onnx_ferry.ops.compiler.control import when
from onnx_ferry.ops.compiler.intrinsics import clamp, maximum
from onnx_ferry.ops.compiler.types import i64, u64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.user.translation import arrays
from onnx_ferry.ops.user.translation.arrays import ONE, ZERO, load, store, stored, walk
from onnx_ferry.ops.user.translation.kernel import kernel, leave_to_numpy, require
from onnx_ferry.ops.user.translation.objects import (
    Number,
    Shaped,
    Strided,
    UnsupportedError,
    described,
    kind_of,
    letter,
)
from onnx_ferry.ops.user.translation.scalars import as_index, element, i128, narrowed

ALL: Final = slice(None)


def position(index: Value, size: Value) -> Value:
    """`index` counted from the front."""
    place = select(index < 0, index + size, index)
    if kernel().bounds_check:
        require(place.to(u64) < size.to(u64), "IndexError: index is out of bounds")
    return place


def step_count(start: Value, stop: Value, step: Value) -> Value:
    """The length of a range, or less than zero. LLVM can compare that with an array's size."""
    require((step != 0) & (step != i64.limits[0]), "ValueError: a step must not be zero")
    low, high = select(step > 0, start, stop), select(step > 0, stop, start)
    span = narrowed(high.to(i128) - low.to(i128), i64)
    return select(abs(step) == 1, span, select(span > 0, (span - 1) // abs(step) + 1, 0))


def _sliced(part: slice, size: Value) -> tuple[Value, Value, Value]:
    step = ONE if part.step is None else as_index(part.step)
    low, high = select(step < 0, -1, 0), select(step < 0, size - 1, size)

    def end(given: Any, default: Value) -> Value:
        index = default if given is None else as_index(given)
        return index if given is None else clamp(select(index < 0, index + size, index), low, high)

    start = end(part.start, select(step < 0, high, low))
    stop = end(part.stop, select(step < 0, low, high))
    return start, step, maximum(step_count(start, stop, step), 0)


def axis_count(part: Any) -> int:
    if isinstance(part, Shaped) and letter(part.kind) == "b":
        return part.ndim
    return int(part is not None and part is not ...)


def spelled_out(x: Strided, index: Any) -> list[Any]:
    """The parts of `index`, with a slice for each axis that it leaves out."""
    given = list(index) if isinstance(index, tuple) else [index]
    left, dots = x.ndim - sum(map(axis_count, given)), [part is ... for part in given]
    if left < 0 or sum(dots) > 1 or any(isinstance(p, Shaped) and not p.ndim for p in given):
        raise UnsupportedError("too many indices, or an array of rank 0 as one")
    picks = [i for i, p in enumerate(given) if not (p is None or p is ... or isinstance(p, slice))]
    if any(isinstance(part, Shaped) for part in given) and picks[-1] - picks[0] >= len(picks):
        raise UnsupportedError("an array index that a slice parts from another index")
    at = dots.index(True) if any(dots) else len(given)
    given[at : at + 1] = [ALL] * left
    return given


def _select(x: Strided, index: Any) -> tuple[Strided, Strided | None, bool]:
    """A view, and whether it is one element. Arrays in `index` give an array of offsets too, which
    has the view's shape and is to be added to its places."""
    axes, start, is_dense = iter(zip(x.shape, x.strides, strict=True)), x.pointer, x.dense
    kept: list[tuple[Value, Value]] = []
    offsets: list[Strided] = []
    for part in spelled_out(x, index):
        if part is None:
            kept.append((ONE, ZERO))
        elif isinstance(part, Shaped):
            at = len(kept)
            offsets.append(_offsets(part, [next(axes) for _ in range(axis_count(part))]))
        elif not isinstance(part, slice):
            size, stride = next(axes)
            start += position(as_index(part), size) * stride
            is_dense &= not kept
        elif part.start is part.stop is part.step is None:
            kept.append(next(axes))
        else:
            size, stride = next(axes)
            first, step, count = _sliced(part, size)
            start += first * stride
            is_dense &= not kept and part.step is None
            kept.append((count, stride * step))

    def viewed(ordered: bool, dense: bool) -> Strided:
        shape, strides = (tuple(axis[side] for axis in kept) for side in (0, 1))
        return Strided(x.kind, shape, ordered, strides, start.address, x.owner, dense, x.writable)

    if not offsets:
        view = viewed(x.ordered or len(kept) < 2, is_dense and x.ordered)
        return view, None, not kept and not any(part is ... for part in listed(index))
    total = offsets[0]
    for more in offsets[1:]:
        total = stored(arrays.elementwise(Value.__add__, np.int64, (total, more), [np.int64] * 2))
    strides = (ZERO,) * at + total.strides + (ZERO,) * (len(kept) - at)
    kept[at:at] = [(size, ZERO) for size in total.shape]
    view = viewed(x.ordered and total.ordered and at == 0, False)
    return view, replace(total, shape=view.shape, strides=strides), False


def _offsets(index: Shaped, axes: Sequence[tuple[Value, Value]]) -> Strided:
    shape, strides = (tuple(axis[side] for axis in axes) for side in (0, 1))
    if letter(index.kind) != "b":

        def offset(value: Value) -> Value:
            return position(as_index(Number(index.kind, value)), shape[0]) * strides[0]

        return stored(arrays.elementwise(offset, np.int64, [index], [index.kind]))
    require(arrays.equal(index.shape, shape), "IndexError: a boolean index has another shape")
    mask = stored(index)
    places = replace(mask, strides=strides)
    result, count = arrays.empty(np.int64, [arrays.product(shape) + 1]), variable(0)
    for flag, place in walk(shape, [mask, places]):
        result.pointer[count] = place.word - mask.pointer.word
        count += load(flag, mask.kind).to(i64)
    return replace(result, shape=(count.get(),))


def get(x: Shaped, index: Any) -> Number | Strided:
    view, offsets, is_element = _select(stored(x), index)
    if offsets is None:
        return Number(x.kind, load(view.pointer, x.kind)) if is_element else view
    result = arrays.empty(x.kind, view.shape, view.ordered)
    has_rows = offsets.strides[-1] is ZERO
    for target, source, offset in walk(view.shape[: view.ndim - has_rows], [result, view, offsets]):
        if has_rows:
            arrays.copy_row(target, source + offset[0], view.strides[-1], view.shape[-1])
        else:
            target[0] = source[offset[0]]
    return result


def put(x: Any, index: Any, new: Any) -> None:
    arrays.check_writable(x)
    view, offsets, is_element = _select(x, index)
    if is_element:
        store(view.pointer, element(arrays.item(new), x.kind))
        return
    if not isinstance(new, Shaped):
        new = Number(x.kind, element(new, x.kind))
    if offsets is not None:
        if not offsets.ordered:
            raise UnsupportedError("a write through a transposed array of indices")
        arrays.check_broadcasts(source := arrays.copy(new, x.kind), view.shape)
        if isinstance(new, Strided):
            leave_to_numpy(new.owner == x.owner)
        operands = [view, offsets, arrays.broadcast(source, view.shape)]
        for target, offset, value in walk(view.shape, operands):
            target[offset[0]] = value[0]
        return
    if isinstance(new, Strided) and new.ndim == view.ndim == 1:  # NumPy copies these unbuffered.
        leave_to_numpy((new.owner == x.owner) & (new.strides[0] != view.strides[0]))
    is_done = variable(False)
    if isinstance(new, Strided) and (new.kind, new.ndim) == (x.kind, view.ndim):  # As after `+=`.
        first, second = ((a.pointer.word, *a.shape, *a.strides) for a in (new, view))
        is_done.set(arrays.equal(first, second))
    with when(~is_done):
        arrays.assign(view, new)


def known_axis(axis: Any, rank: int) -> int:
    if type(axis) is not int:
        raise UnsupportedError("an axis that is not a constant integer")
    return normalize_axis_index(axis, rank)


def known_axes(axes: Any, rank: int) -> tuple[int, ...]:
    return normalize_axis_tuple([known_axis(x, rank) for x in listed(axes)], rank)


def listed(x: Any) -> Sequence[Any]:
    return x if isinstance(x, (tuple, list)) else [x]


def _array(a: Any) -> Strided:
    if not isinstance(a, Shaped):
        raise UnsupportedError(f"{described(a)} in place of an array")
    return stored(a)


def transpose(a: Any, axes: Any = None) -> Strided:
    x = _array(a)
    order = range(x.ndim)[::-1] if axes is None else known_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise UnsupportedError("a transposition that lacks an axis")
    if list(order) == sorted(order):
        return x
    shape, strides = (tuple(sizes[axis] for axis in order) for sizes in (x.shape, x.strides))
    return replace(x, shape=shape, strides=strides, ordered=False, dense=False)


def flatten(a: Any, /) -> Strided:
    return reshape(replace(arrays.copy(a), ordered=True), -1)


def ravel(a: Any, /) -> Strided:
    return reshape(a, -1)


def reshape(a: Any, shape: Any, /) -> Strided:
    x = _array(a)
    is_contiguous = x.dense and x.ordered
    if not is_contiguous:  # NumPy gives a view or a copy, which only a write could tell apart.
        if x.writable and x is a:
            raise UnsupportedError("a reshape that may or may not be a view; copy the array first")
        x = replace(arrays.dense(x), writable=False)
    sizes, total = [as_index(size) for size in listed(shape)], arrays.product(x.shape)
    known = arrays.checked_size([select(size == -1, 1, size) for size in sizes])
    unknown = sum(((size == -1).to(i64) for size in sizes), ZERO)
    sizes = [select(size == -1, total // maximum(known, 1), size) for size in sizes]
    is_sure = (unknown == 0) | (unknown == 1) & (known != 0)
    require(is_sure & (arrays.product(sizes) == total), "ValueError: cannot reshape the array")
    result = replace(x, shape=tuple(sizes), strides=arrays.c_strides(sizes), dense=is_contiguous)
    return replace(result, ordered=is_contiguous or len(sizes) < 2)


def take(a: Any, indices: Any, axis: Any = None) -> Any:
    x = _array(a) if axis is not None or _array(a).ndim == 1 else flatten(a)
    result = get(x, (*[ALL] * known_axis(0 if axis is None else axis, x.ndim), indices))
    if letter(kind_of(indices)) != "i":
        raise UnsupportedError("take with indices that are not signed integers")
    if not isinstance(result, Strided):
        return result
    return replace(result if isinstance(indices, Shaped) else arrays.copy(result), ordered=True)


def flatnonzero(a: Any, /) -> Strided:
    mask = flatten(arrays.lazy(a, np.bool_))
    return _offsets(mask, [(mask.shape[0], ONE)])


def concatenate(items: Any, /, axis: Any = 0) -> Strided:
    if not isinstance(items, (tuple, list)) or not all(isinstance(x, Shaped) for x in items):
        raise UnsupportedError("joining anything but a tuple or a list of arrays")
    kind = np.result_type(*(x.kind for x in items)).type
    at, shape = known_axis(axis, items[0].ndim), list(items[0].shape)
    for x in items[1:]:
        others = [(*sizes[:at], *sizes[at + 1 :]) for sizes in (x.shape, shape)]
        require(arrays.equal(*others), "ValueError: the arrays to join differ in shape")
        shape[at] = shape[at] + x.shape[at]
    result, start = arrays.empty(kind, shape, all(x.ordered for x in items)), ZERO
    for x in items:
        data = (result.pointer + start * result.strides[at]).address
        arrays.assign(replace(result, shape=x.shape, data=data, dense=at == 0), x)
        start = start + x.shape[at]
    return result


def expand_dims(a: Any, axis: Any) -> Any:
    x = stored(a)
    return get(x, (*[ALL] * known_axis(axis, x.ndim + 1), None))


def stack(items: Any, axis: Any = 0) -> Strided:
    if not isinstance(items, (tuple, list)):
        raise UnsupportedError("joining anything but a tuple or a list of arrays")
    parts = [expand_dims(x, axis) for x in items]
    return concatenate(parts, axis)
