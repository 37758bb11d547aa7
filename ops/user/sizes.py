"""Sizes that are unknown until the run, for a shape rule that is plain Python.

A `Size` records the arithmetic that is done with it. A comparison can't be answered, so the rule
runs once for each way that its comparisons can go.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias, TypeVar

Expression: TypeAlias = int | tuple[str, "Expression", "Expression"]
"""A number, `("size", input, axis)`, or the name of a function of `operator` with its operands."""
Decisions: TypeAlias = dict[Expression, bool]

_MAX_RUNS: Final = 64
_Method: TypeAlias = Callable[["Size", Any], Any]
_Result = TypeVar("_Result")


def _arithmetic(name: str, sign: str) -> tuple[_Method, _Method]:
    """`size + other`, and its reflection."""

    def apply(size: Size, left: Any, right: Any) -> Any:
        a, b = expression_of(left), expression_of(right)
        if a is None or b is None:
            return NotImplemented
        return Size((name, a, b), f"({left} {sign} {right})", size.decisions)

    return lambda a, b: apply(a, a, b), lambda a, b: apply(a, b, a)


def _comparison(name: str) -> _Method:
    def method(self: Size, other: Any) -> Any:
        if (operand := expression_of(other)) is None:
            if isinstance(other, numbers.Number):
                raise TypeError("an unknown size can be compared only with an integer")
            return NotImplemented
        if operand == self.expression:
            return name in ("eq", "le", "ge")
        if len(self.decisions) > _MAX_RUNS:
            raise TypeError("it compares unknown sizes too often")
        return self.decisions.setdefault((name, self.expression, operand), False)

    return method


class Size:
    """What it can't record, such as `/` or `range`, raises a TypeError."""

    def __init__(self, expression: Expression, text: str, decisions: Decisions) -> None:
        self.expression, self.decisions, self._text = expression, decisions, text

    __add__, __radd__ = _arithmetic("add", "+")
    __sub__, __rsub__ = _arithmetic("sub", "-")
    __mul__, __rmul__ = _arithmetic("mul", "*")
    __mod__, __rmod__ = _arithmetic("mod", "%")
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv", "//")
    __lt__, __le__, __gt__, __ge__, __eq__ = map(_comparison, ("lt", "le", "gt", "ge", "eq"))
    __array_ufunc__ = None

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __repr__(self) -> str:
        return self._text

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A rule that asks `isinstance(size, int)` must take the branch that it takes in a run."""
        return int


def expression_of(size: Any) -> Expression | None:
    if type(size) is Size:
        return size.expression
    return int(size) if isinstance(size, numbers.Integral) else None


def every_way(run: Callable[[Decisions], _Result]) -> Iterator[_Result]:
    """`run`'s result for each set of answers to the comparisons of the sizes that it makes."""
    pending: list[Decisions] = [{}]
    for _ in range(_MAX_RUNS):
        decisions = pending.pop()
        given = len(decisions)
        yield run(decisions)
        made = list(decisions.items())
        pending += [{**dict(made[:n]), made[n][0]: True} for n in range(given, len(made))]
        if not pending:
            return
    raise TypeError("it compares unknown sizes too often")
