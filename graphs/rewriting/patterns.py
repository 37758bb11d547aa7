"""Trees of nodes to look for in a graph.

    like.Mul("x", like.HardSigmoid("x", beta=0.5))

An operand is another pattern, or

- a name, which captures any value, and the same one wherever it recurs;
- `constant(name)`, which captures a constant;
- a number, which matches a constant of that one element, as its type rounds it;
- `...`, last, for any further inputs. A pattern without operands takes any inputs too.

Commutative operators match in either order, and `a | b` matches either pattern.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import EllipsisType
from typing import Any, Final, Protocol, Self, TypeAlias

import numpy as np
import onnx_ir as ir
from ml_dtypes import finfo

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import op_type_of
from onnx_ferry.graphs.value import Value

_COMMUTATIVE: Final = frozenset(
    {"Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Max", "Min", "Mul", "Or"}
)


@dataclass(frozen=True)
class Match:
    captured: Mapping[str, Value | Node]
    nodes: tuple[Node, ...] = ()

    def capturing(self, name: str, item: Value | Node) -> Iterator[Match]:
        if self.captured.get(name, item) is item:
            yield Match({**self.captured, name: item}, self.nodes)


class Pattern(ABC):
    @abstractmethod
    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        """Each way to extend `match` so that `value`, an input of `reader`, fits."""

    def __or__(self, other: Operand) -> Pattern:
        return _Either((self, _pattern(other)))

    def roots(self) -> Sequence[NodePattern]:
        """The nodes that it can end in; none if it takes values that no node makes."""
        return []


Operand: TypeAlias = Pattern | str | float


@dataclass(frozen=True)
class NodePattern(Pattern):
    op_type: str
    operands: Sequence[Pattern] = ()
    open_ended: bool = True
    attributes: Sequence[tuple[str, Any]] = ()
    name: str | None = None

    def called(self, name: str) -> Self:
        """Captures the node too, for its attributes and outputs."""
        return replace(self, name=name)

    def roots(self) -> Sequence[NodePattern]:
        return [self]

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        node = reader.producer(value)
        if node is not None and node.op_type == self.op_type and not value.ir.index():
            yield from self.node_matches(node, match)

    def node_matches(self, node: Node, match: Match) -> Iterator[Match]:
        if not self._may_match(node.ir):
            return
        inputs, count = node.inputs, len(self.operands)
        if len(inputs) < count or (len(inputs) > count and not self.open_ended):
            return
        if not all(_equal(node.attributes.get(name), wanted) for name, wanted in self.attributes):
            return
        match = Match(match.captured, (*match.nodes, node))
        swaps = self.op_type in _COMMUTATIVE and len(inputs) == count == 2
        for start in match.capturing(self.name, node) if self.name else [match]:
            for order in (inputs, inputs[::-1]) if swaps else (inputs,):
                yield from _all(self.operands, order, node, start)

    def _may_match(self, node: ir.Node) -> bool:
        """A glance at the producers, which rules out nearly all nodes before any is wrapped."""
        if not self._needed_producers:
            return True
        found = {op_type_of(producer) for producer in node.predecessors()}
        return not any(map(found.isdisjoint, self._needed_producers))

    @cached_property
    def _needed_producers(self) -> list[set[str]]:
        return [{x.op_type for x in roots} for item in self.operands if (roots := item.roots())]


@dataclass(frozen=True)
class _Either(Pattern):
    choices: Sequence[Pattern]

    def roots(self) -> Sequence[NodePattern]:
        roots = [choice.roots() for choice in self.choices]
        return [root for items in roots for root in items] if all(roots) else []

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.matches(value, reader, match)


@dataclass(frozen=True)
class _Capture(Pattern):
    name: str
    constant: bool = False

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        if not self.constant or value.constant is not None:
            yield from match.capturing(self.name, value)


@dataclass(frozen=True)
class _Number(Pattern):
    number: float
    tolerance: float = 0

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        if (found := reader.number(value)) is None:
            return
        wanted = self.number if isinstance(found, int) else float(value.dtype.type(self.number))
        if math.isclose(found, wanted, rel_tol=self.tolerance):
            yield match


@dataclass(frozen=True)
class _Extreme(Pattern):
    sign: int

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        if isinstance(found := reader.number(value), float):
            largest = float(finfo(value.dtype).max)  # type: ignore[no-untyped-call]
            if found == self.sign * largest:
                yield match


def captures(pattern: Pattern, node: Node, value: Value, **known: Value) -> dict[str, Value] | None:
    """The values that `pattern` captures if `value` fits it, given those that are `known`."""
    for match in pattern.matches(value, node, Match(known)):
        return {name: x for name, x in match.captured.items() if isinstance(x, Value)}
    return None


def constant(name: str) -> Pattern:
    return _Capture(name, constant=True)


def about(number: float) -> Pattern:
    """An irrational number, of which exporters write the last digit in several ways."""
    return _Number(number, 2 * float(np.finfo(np.float32).eps))


def extreme(sign: int) -> Pattern:
    """The largest finite number of a float type, with this sign."""
    return _Extreme(sign)


class _Constructor(Protocol):
    def __call__(self, *operands: Operand | EllipsisType, **attributes: Any) -> NodePattern: ...


class _Like:
    """`like.Relu("x")` or `like["Relu"]("x")`, for a standard operator or one of ours."""

    def __getattr__(self, op_type: str) -> _Constructor:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return self[op_type]

    def __getitem__(self, op_type: str) -> _Constructor:
        def construct(*operands: Operand | EllipsisType, **attributes: Any) -> NodePattern:
            given = [_pattern(x) for x in operands if not isinstance(x, EllipsisType)]
            open_ended = not operands or len(given) < len(operands)
            return NodePattern(op_type, given, open_ended, [*attributes.items()])

        return construct


like: Final = _Like()


def _pattern(operand: Operand) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    return _Capture(operand) if isinstance(operand, str) else _Number(operand)


def _all(
    patterns: Sequence[Pattern], values: Sequence[Value | None], reader: Node, match: Match
) -> Iterator[Match]:
    if not patterns:
        yield match
    elif values[0] is not None:
        for extended in patterns[0].matches(values[0], reader, match):
            yield from _all(patterns[1:], values[1:], reader, extended)


def _equal(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, float) and found is not None:  # Attributes are float32.
        return bool(np.float32(found) == np.float32(wanted))
    return bool(found == wanted)
