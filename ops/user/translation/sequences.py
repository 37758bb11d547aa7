"""What a function can loop over or unpack: arrays, tuples, ranges, and zips of those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.compiler.memory import table
from onnx_ferry.ops.compiler.types import i64
from onnx_ferry.ops.compiler.values import Value, as_value, compute, select
from onnx_ferry.ops.user.translation import arrays, indexing
from onnx_ferry.ops.user.translation.arrays import ONE, ZERO
from onnx_ferry.ops.user.translation.kernel import require
from onnx_ferry.ops.user.translation.objects import (
    Dynamic,
    Flat,
    Number,
    Shaped,
    Strided,
    UnsupportedError,
    described,
    is_known,
    mapped,
    parts,
)
from onnx_ferry.ops.user.translation.scalars import as_index, i256, scalar


@dataclass(frozen=True, eq=False)
class Progression(Dynamic):
    """A `range`."""

    start: Value
    step: Value
    count: Value
    """It may be negative."""
    is_parallel: bool = False


@dataclass(frozen=True, eq=False)
class Cursor(Dynamic):
    """Over one source, or over several side by side. Using it up changes it, so it may have no
    name: a second reference would not see that."""

    sources: tuple[Any, ...]
    is_zip: bool
    position: Value


def make_range(*arguments: Any) -> Progression:
    ends = [as_index(x) for x in arguments]
    start, stop, step = {1: (ZERO, *ends, ONE), 2: (*ends, ONE)}.get(len(ends), ends)
    return Progression(start, step, indexing.step_count(start, stop, step))


def iterate(x: Any, /) -> Cursor:
    if isinstance(x, Cursor):
        return x
    if isinstance(x, Flat):
        if x.is_shared:
            raise UnsupportedError("a loop over a flat that is kept in a variable")
        return iterate(x.vector)
    length(x)
    return Cursor((arrays.stored(x) if isinstance(x, Shaped) else x,), False, ZERO)


def zipped(*sources: Any, strict: Any = False) -> Cursor:
    result = Cursor(tuple(map(iterate, sources)), True, ZERO)
    if strict is not False:
        lengths = [maximum(_remaining(x), 0) for x in result.sources]
        require(arrays.equal(lengths[1:], lengths[:-1]), "ValueError: zip's arguments differ")
    return result


def enumerated(x: Any, /, start: Any = 0) -> Cursor:
    first = as_index(start)
    require(first < 2**62, "OverflowError: an integer is too large")
    return zipped(Progression(first, ONE, as_value(2**62)), x)


def backwards(x: Any, /) -> Cursor:
    if isinstance(x, Progression):
        return iterate(replace(x, start=x.start + (x.count - 1) * x.step, step=-x.step))
    return iterate(indexing.get(x, slice(None, None, -1)) if isinstance(x, Shaped) else x[::-1])


def length(x: Any) -> Value:
    if isinstance(x, (tuple, list)):
        return as_value(len(x))
    if isinstance(x, Progression):
        return maximum(x.count, 0)
    if isinstance(x, Shaped) and x.ndim:
        return x.shape[0]
    raise UnsupportedError(f"{described(x)} as a sequence")


def has_next(x: Cursor) -> Value:
    return x.position < _remaining(x)


def advance(x: Cursor) -> tuple[Any, Cursor]:
    return _item(x, x.position), replace(x, position=_sum(x.position, ONE))


def is_empty(x: Any) -> bool:
    """Whether that is known already."""
    return any(map(is_empty, x.sources)) if isinstance(x, Cursor) else x in ((), [])


def _sum(a: Value, b: Value) -> Value:
    """One that can't overflow. Knowing that, LLVM drops most checks of a loop's indices."""
    return compute(i64, f"add nsw {a.typed}, {b.name}")


def _remaining(x: Any) -> Value:
    if isinstance(x, Cursor):
        return minimum(*map(_remaining, x.sources))
    return x.count if isinstance(x, Progression) else length(x)


def _item(x: Any, index: Value) -> Any:
    if isinstance(x, Cursor):
        items = tuple(_item(source, index) for source in x.sources)
        return items if x.is_zip else items[0]
    if isinstance(x, Progression):
        return Number(int, _sum(x.start, index * x.step))
    return indexing.get(x, Number(int, index)) if isinstance(x, Shaped) else pick(x, index)


def pick(items: Any, index: Value) -> Any:
    """An item of a tuple or a list, where `index` is inside it."""
    if all(isinstance(x, tuple) for x in items):
        return tuple(pick(column, index) for column in zip(*items, strict=True))
    if all(isinstance(x, Strided) and not x.writable for x in items):  # As `*inputs` are.
        if len({(x.kind, x.ndim, x.ordered, x.dense) for x in items}) != 1:
            raise UnsupportedError(
                "a loop or a variable index over arrays of several types or ranks"
            )
        columns = zip(*(parts(x, Value) for x in items), strict=True)
        return mapped(
            items[0], lambda x: _chosen(next(columns), index) if isinstance(x, Value) else x
        )
    numbers = [scalar(x) for x in items]
    if len({x.kind for x in numbers}) != 1:
        raise UnsupportedError("a loop or a variable index over numbers of several types")
    if (
        is_known(items)
        and numbers[0].kind in (int, float)
        and (known := np.array(items)).dtype == numbers[0].kind
    ):
        return Number(numbers[0].kind, table(known)[index])
    is_mixed = len({x.value.type for x in numbers}) > 1
    values = [x.value.to(i256) if is_mixed else x.value for x in numbers]
    return Number(numbers[0].kind, _chosen(values, index))


def _chosen(values: Sequence[Value], index: Value) -> Value:
    return reduce(lambda a, i: select(index == i, values[i], a), range(len(values)), values[0])


def unpack(x: Any, count: int) -> tuple[Any, ...]:
    if not isinstance(x, (tuple, list)):
        require(length(x) == count, f"ValueError: expected {count} values to unpack")
        source = iterate(x)
        return tuple(_item(source, as_value(index)) for index in range(count))
    if len(x) != count:
        raise UnsupportedError(f"unpacking {len(x)} values into {count}")
    return tuple(x)
