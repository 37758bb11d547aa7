"""Making arrays, looping over them, and broadcasting."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import cases, loop, otherwise, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, memcpy
from onnx_ferry.ops.compiler.types import address, f64
from onnx_ferry.ops.compiler.values import Value, as_value, compute, select
from onnx_ferry.ops.user.translation.kernel import kernel, require
from onnx_ferry.ops.user.translation.objects import (
    Kind,
    Lazy,
    Number,
    Shaped,
    Strided,
    UnsupportedError,
    described,
    kind_of,
    numpy_kind,
    register,
)
from onnx_ferry.ops.user.translation.scalars import cast, converted

ZERO, ONE = as_value(0), as_value(1)
_MISMATCH: Final = "ValueError: operands could not be broadcast together"
_BUFFER_WORDS: Final = 256
SHORT_ROW: Final = 16


def product(sizes: Iterable[Value]) -> Value:
    return reduce(operator.mul, sizes, ONE)


def every(conditions: Iterable[Value]) -> Value:
    return reduce(operator.and_, conditions, as_value(True))


def equal(first: Sequence[Value], second: Sequence[Value]) -> Value:
    return every(a == b for a, b in zip(first, second, strict=True))


def c_strides(shape: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def borrowed(kind: Kind, shape: Sequence[Value], data: Pointer, ordered: bool = True) -> Strided:
    """Contiguous memory that is another's, and so read-only."""
    return Strided(kind, tuple(shape), ordered, c_strides(shape), data.address, ZERO, True, False)


def checked_size(shape: Sequence[Value]) -> Value:
    require(every(size >= 0 for size in shape), "ValueError: negative dimensions are not allowed")
    most = reduce(operator.mul, (maximum(size, 1).to(f64) for size in shape), as_value(1.0))
    require(most < 2.0**59, "ValueError: array is too big")
    return product(shape)


def empty(kind: Kind, shape: Sequence[Value], ordered: bool = True) -> Strided:
    data, owner = kernel().allocate(checked_size(shape) * np.dtype(kind).itemsize)
    ordered |= len(shape) < 2
    return Strided(
        kind, tuple(shape), ordered, c_strides(shape), data.to(address), owner, True, True
    )


def load(pointer: Pointer, kind: Kind) -> Value:
    return pointer[0].to(register(kind))


def store(pointer: Pointer, value: Value) -> None:
    pointer[0] = value.to(pointer.element)


def walk(shape: Sequence[Value], arrays: Sequence[Strided]) -> Iterator[list[Pointer]]:
    """Loop in C's order over arrays of that shape, given the place of each one's element."""

    def nest(axis: int, places: list[Pointer]) -> Iterator[list[Pointer]]:
        if axis == len(shape):
            yield places
            return
        for index in loop(shape[axis], widen=True):
            moved = [
                x + index * array.strides[axis] for x, array in zip(places, arrays, strict=True)
            ]
            yield from nest(axis + 1, moved)

    return nest(0, [array.pointer for array in arrays])


def broadcast(x: Strided, shape: Sequence[Value]) -> Strided:
    """A view. The shapes must be known to agree."""
    if x.ndim == len(shape) and all(map(operator.is_, x.shape, shape)):
        return x
    kept = (select(size == 1, 0, stride) for size, stride in zip(x.shape, x.strides, strict=True))
    strides = (ZERO,) * (len(shape) - x.ndim) + tuple(kept)
    return replace(x, shape=tuple(shape), strides=strides, dense=False, writable=False)


def common_shape(shapes: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
    return tuple(
        reduce(_common_size, (x[axis] for x in shapes if len(x) >= -axis))
        for axis in range(-max(map(len, shapes)), 0)
    )


def _common_size(a: Value, b: Value) -> Value:
    if a is b:
        return a
    require((a == b) | (a == 1) | (b == 1), _MISMATCH)
    return select(a == 1, b, a)


def elementwise(
    function: Callable[..., Value], kind: Kind, operands: Sequence[Any], kinds: Sequence[Kind]
) -> Number | Lazy:
    """`function` of the operands' elements, which are converted to `kinds` first."""
    sources = [
        lazy(x, new) if isinstance(x, Shaped) and x.ndim else _filled(converted(item(x), new), new)
        for x, new in zip(operands, kinds, strict=True)
    ]

    def element(*values: Value) -> Value:
        rest = iter(values)
        return function(*(x.element(*(next(rest) for _ in x.leaves)) for x in sources))

    if not (shape := common_shape([x.shape for x in sources])):
        return Number(kind, element())
    leaves = tuple(leaf for x in sources for leaf in x.leaves)
    return Lazy(kind, shape, all(x.ordered for x in sources), leaves, element)


def _filled(value: Value, kind: Kind) -> Lazy:
    return Lazy(kind, (), True, (), lambda: value)


def lazy(x: Any, kind: Kind | None = None) -> Lazy:
    """An array or a number as an array of `kind`, or else of the kind that NumPy gives it."""
    new = kind or numpy_kind(kind_of(x))
    if isinstance(x, Lazy):
        return replace(x, kind=new, element=lambda *values: cast(x.element(*values), new))
    if isinstance(x, Strided):
        return Lazy(new, x.shape, x.ordered, (x,), lambda value: cast(value, new))
    return _filled(converted(x, new), new)


def item(x: Any) -> Any:
    """An array of rank 0 as a number. Anything else stays."""
    if isinstance(x, Shaped) and not x.ndim:
        return Number(x.kind, load(stored(x).pointer, x.kind))
    return x


def copy(x: Any, kind: Kind | None = None) -> Strided:
    source = lazy(x, kind)
    _fill(result := empty(source.kind, source.shape, source.ordered), source)
    return result


def stored(x: Any) -> Strided:
    return x if isinstance(x, Strided) else copy(x)


def dense(x: Any) -> Strided:
    return x if isinstance(x, Strided) and x.dense else copy(x)


def check_writable(target: Any) -> None:
    if not isinstance(target, Strided):
        raise UnsupportedError(f"a write to {described(target)}")
    if not target.writable:
        raise UnsupportedError("a write to an input or a global, which is read-only; copy it")


def check_broadcasts(source: Shaped, shape: Sequence[Value]) -> None:
    if source.ndim > len(shape):
        raise UnsupportedError(f"{described(source)} in a place of rank {len(shape)}")
    pairs = zip(source.shape[::-1], shape[::-1], strict=False)
    require(every((a == b) | (a == 1) for a, b in pairs), _MISMATCH)


def assign(target: Strided, x: Any) -> None:
    """All of `x` is read before any of `target` changes."""
    check_writable(target)
    check_broadcasts(source := lazy(x, target.kind), target.shape)
    others = [leaf for leaf in source.leaves if leaf is not target and leaf.writable]
    with when(every(leaf.owner != target.owner for leaf in others)):
        _fill(target, source)
    if others:
        with otherwise():
            _fill(target, lazy(copy(source)))


def _fill(target: Strided, source: Lazy) -> None:
    """Only a loop over contiguous rows is vectorized, so other rows pass through a buffer."""
    leaves = {id(x): broadcast(x, target.shape) for x in source.leaves if x is not target}
    arrays = [target, *leaves.values()]

    def run(count: Value, starts: Sequence[Pointer], steps: Sequence[Value] = ()) -> None:
        for index in loop(count, widen=not steps):
            moves = [index * step for step in steps] or [index] * len(starts)
            places = dict(zip([id(target), *leaves], map(operator.add, starts, moves), strict=True))
            values = (load(places[id(x)], x.kind) for x in source.leaves)
            store(places[id(target)], source.element(*values))

    if all(x.dense for x in arrays) or not target.ndim:
        run(product(target.shape), [x.pointer for x in arrays])
        return
    is_flat = every(_is_contiguous(x) for x in arrays if not x.dense)
    length = select(is_flat, product(target.shape), target.shape[-1])
    steps = [select(is_flat, 1, x.strides[-1]) for x in arrays]
    is_plain = every(step == 1 for step in steps)
    room = _BUFFER_WORDS // max(len(leaves), 1)
    fitting = room * 8 // max(x.pointer.element.size for x in arrays[bool(leaves) :])
    piece, buffers = select(is_plain, length, fitting), kernel().scratch("rows", _BUFFER_WORDS)
    for starts in walk([select(is_flat, 1, size) for size in target.shape[:-1]], arrays):
        with when(is_plain | (steps[0] == 1) & (minimum(length, fitting) >= SHORT_ROW)):
            for first in loop(0, length, piece):
                count, rows = minimum(piece, length - first), [starts[0] + first]
                for index, (start, step) in enumerate(zip(starts[1:], steps[1:], strict=True)):
                    row, buffer = start + first * step, (buffers + index * room).view(start.element)
                    with when(step != 1), when((step != 0) | (first == 0)):
                        copy_row(buffer, row, step, count)
                    chosen = select(step == 1, row.address, buffer.address)
                    rows.append(opaque(Pointer(chosen, row.element)))
                run(count, rows)
        with otherwise():
            run(length, starts, steps)


def opaque(row: Pointer) -> Pointer:
    """If LLVM saw the rows' stride, it would check them all for overlaps at once, and vectorize
    nothing where they go backwards."""
    return Pointer(compute(address, f"freeze {row.address.typed}"), row.element)


def _is_contiguous(x: Strided) -> Value:
    axes = zip(x.shape, x.strides, c_strides(x.shape), strict=True)
    return every((size == 1) | (stride == wanted) for size, stride, wanted in axes)


@subroutine
def copy_row(target: Pointer, source: Pointer, step: Value, count: Value) -> None:
    for known in cases(step, (0, -1)):
        for index in loop(count, widen=True):
            target[index] = source[index * known]
    with otherwise(step == 1):
        memcpy(target, source, count * target.element.size)
    with otherwise():
        for index in loop(count):
            target[index] = source[index * step]
