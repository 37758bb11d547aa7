"""How an integer in a parallel loop follows from the loop's own, and the bounds that this gives.

An *origin* is a literal, `TURN`, an `Outer` value, or a tuple of an operation and two origins.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, TypeAlias

import numpy as np

from onnx_ferry.ops.compiler.intrinsics import maximum, minimum
from onnx_ferry.ops.compiler.module import current_function
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Value, as_value, select, variable
from onnx_ferry.ops.user.translation.objects import Number, Strided, mapped, parts
from onnx_ferry.ops.user.translation.scalars import fits, floor_divmod, i128
from onnx_ferry.ops.user.translation.sequences import Progression

Origin: TypeAlias = Any
Span: TypeAlias = tuple[Value, Value]
"""The least and the largest."""

TURN: Final = "turn"
_FOLLOWED: Final = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    min,
    max,
)
_ROOM: Final = Type("i", 62)
"""The sum of two such integers fits a register."""


@dataclass(frozen=True)
class Outer:
    """What was there before the loop, by its number."""

    number: int


class _Traced(Value):
    origin: Origin


def traced(value: Value, origin: Origin) -> Value:
    if origin is None:
        return value
    result = _Traced(value.type, value.view(value.type).name, current_function().scopes[-1])
    result.origin = origin
    return result


def origin_of(x: Any) -> Origin:
    """None if it is unknown."""
    if isinstance(x, Number):
        return origin_of(x.value) if x.kind in (int, np.int64) else None
    if type(x) is int:
        return x if abs(x) <= _ROOM.limits[1] else None
    return x.origin if isinstance(x, _Traced) else None


def forgotten(x: Any) -> Any:
    """`x` without origins, but for its arrays', which tell whose memory they are."""
    return mapped(x, lambda a: a.view(a.type) if isinstance(a, _Traced) else a, Strided)


def combined(operation: Any, a: Any, b: Any) -> Origin:
    first, second = origin_of(a), origin_of(b)
    return None if first is None or second is None else (operation, first, second)


def followed(callee: Any, arguments: Sequence[Any], result: Any) -> Any:
    """The result of a call, with its origin. A range's count has that of its items."""
    if isinstance(result, Progression) and len(arguments) in (1, 2, 3):
        start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        if type(step) is int and step > 0:
            return replace(result, count=traced(result.count, combined(range, start, stop)))
    if isinstance(result, Number) and len(arguments) == 2 and callee in _FOLLOWED:
        return replace(result, value=traced(result.value, combined(callee, *arguments)))
    return result


def varies(origin: Origin) -> bool:
    return TURN in parts(origin, str)


class Bounds:
    """Interval arithmetic, given the span of `TURN`. It holds if `is_sure` does afterwards."""

    def __init__(self, outer: Sequence[Value], turn: Span) -> None:
        self._outer, self._turn, self.is_sure = outer, turn, variable(True)

    def of(self, origin: Origin) -> Span:
        if isinstance(origin, tuple):
            low, high = self._apply(origin[0], *map(self.of, origin[1:]))
        elif isinstance(origin, Outer):
            low = high = self._outer[origin.number]
        else:
            low, high = self._turn if origin == TURN else (as_value(origin),) * 2
        self.is_sure &= fits(low, _ROOM) & fits(high, _ROOM)
        return low.to(i64), high.to(i64)

    def _apply(self, operation: Any, a: Span, b: Span) -> Span:
        if operation is operator.mul:
            products = [x.to(i128) * y.to(i128) for x in a for y in b]
            return minimum(*products), maximum(*products)
        if operation in (operator.floordiv, operator.mod):
            self.is_sure &= (b[0] == b[1]) & (b[0] > 0)
            (first, low), (last, high) = (floor_divmod(x, b[0]) for x in a)
            rests = select(first == last, low, 0), select(first == last, high, b[0] - 1)
            return rests if operation is operator.mod else (first, last)
        if operation in (range, slice):
            self.is_sure &= (b[0] >= 0) | (operation is range)  # Or it counts from the back.
            return a[0], b[1] - 1
        if operation is operator.sub:
            return a[0] - b[1], a[1] - b[0]
        rising = {min: minimum, max: maximum}.get(operation, operation)
        return rising(a[0], b[0]), rising(a[1], b[1])
