"""Recognizing the Loops that PyTorch's two exporters write for `embedding_bag`.

One is recognized only if all of its body is accounted for.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import shape_of
from onnx_ferry.graphs.rewriting.patterns import Match, Pattern, captures, like
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.raising.origins import branch_result, filling, numbers, origin

_TRUE: Final = numbers(True) | like.Cast(numbers(True))
_CHANGING: Final = frozenset({"i", "j", "places", "sequence"})
"""The captures that are a Loop's own state."""


class Bags(NamedTuple):
    mode: str
    values: Mapping[str, Value]
    """What the patterns below capture, as values in front of the Loop, and the `count` of bags."""
    result: Value


class _Counter(NamedTuple):
    """A Loop that carries a counter and one other value, as onnxscript writes a `while`."""

    enters: Value
    first: Value
    counter: Value
    goes_on: Value
    initial: Value
    old: Value
    new: Value
    result: Value


def _ports(loop: Node) -> tuple[list[Value], list[Value]]:
    body, lookup = loop.ir.attributes["body"].as_graph(), loop.builder.lookup
    return list(map(lookup, body.inputs)), list(map(lookup, body.outputs))


def _as_counter(loop: Node) -> _Counter | None:
    inputs, outputs = _ports(loop)
    arity = len(loop.operands), len(inputs), len(outputs)
    if loop.input(0) is not None or arity != (3, 4, 3):
        return None
    enters, *initial = loop.operands
    for counted, other in ((0, 1), (1, 0)):
        counter, last = inputs[2 + counted], loop.ir.outputs[counted]
        counts = captures(like.Add("i", numbers(1)), loop, outputs[1 + counted], i=counter)
        if counts and not last.uses() and not last.is_graph_output():
            carried = initial[other], inputs[2 + other], outputs[1 + other], loop.outputs[other]
            return _Counter(enters, initial[counted], counter, outputs[0], *carried)
    return None


@dataclass(frozen=True)
class _Unpadded(Pattern):
    """An inner Loop, which lists the places from `start` to `end` whose index is no padding."""

    start: Pattern
    end: Pattern

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        node = reader.producer(value)
        loop = _as_counter(node) if node is not None and node.op_type == "Loop" else None
        if loop is None or loop.result is not value or shape_of(loop.initial.ir) != (0,):
            return
        index = like.Gather("indices", "j", axis=0)
        wrapped = _If(like.Less(index, numbers(0)), like.Add(index, "size"), like.Identity(index))
        longer = like.Concat("places", like.Reshape("j", numbers(-1)))
        kept = _If(like.Not(like.Equal(wrapped, "padding")), longer, like.Identity("places"))
        found = [Match({**match.captured, "j": loop.counter, "places": loop.old})]
        for pattern, part in (
            (self.start, loop.first),
            (like.Less(self.start, self.end), loop.enters),
            (like.Less(like.Add("j", numbers(1)), self.end), loop.goes_on),
            (kept, loop.new),
        ):
            found = [more for some in found for more in pattern.matches(part, reader, some)]
        yield from found


@dataclass(frozen=True)
class _If(Pattern):
    condition: Pattern
    then: Pattern
    otherwise: Pattern

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        node = reader.producer(value)
        if node is not None and node.op_type == "If" and len(node.outputs) == 1:
            for tested in self.condition.matches(node.operands[0], node, match):
                for half in self.then.matches(branch_result(node, "then_branch"), node, tested):
                    yield from self.otherwise.matches(
                        branch_result(node, "else_branch"), node, half
                    )


class _ZeroRow(Pattern):
    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        rows = (shape_of(value.ir) or [1])[0]
        if filling(reader, value) == 0 and (rows == 1 or not isinstance(rows, int)):
            yield match


def _reduced(op_type: str, rows: Pattern, keepdims: int) -> Pattern:
    reduce = like[op_type]
    return reduce(rows, numbers(0), keepdims=keepdims) | reduce(rows, axes=[0], keepdims=keepdims)


def _appending() -> Mapping[str, Pattern]:
    """By mode, the row that the default exporter appends to a sequence for the bag `i`."""
    place = like.Reshape("i", numbers(-1))
    start = like.Slice("offsets", place, like.Add(place, numbers(1)))
    end = like.Slice("offsets", like.Add(place, numbers(1)), like.Add(place, numbers(2)))
    rows, is_last = like.Slice("rows", start, end), like.Equal("i", "last")
    sums, rest = _reduced("ReduceSum", rows, 1), like.Sub("total", start)
    quotients = like.Div(sums, like.Cast(rest) | like.CastLike(rest, ...))
    last_mean = _If(like.Greater(rest, numbers(0)), quotients, like.Identity(sums))
    reductions = {
        "sum": sums,
        "mean": _If(is_last, last_mean, _reduced("ReduceMean", rows, 1)),
        "max": _reduced("ReduceMax", _If(is_last, like.Slice("rows", start, "total"), rows), 1),
    }
    bounds = (like.Gather("offsets", i, axis=0) for i in ("i", like.Add("i", numbers(1))))
    places = _Unpadded(*bounds)
    is_padding = like.Equal(like.Size(places), numbers(0))
    unpadded = like.Gather("rows", places, axis=0)
    return {
        mode: like.SequenceInsert(
            "sequence",
            _If(like.Equal(start, end), _ZeroRow(), row)
            | _If(is_padding, _ZeroRow(), _reduced(f"Reduce{mode.title()}", unpadded, 1)),
        )
        for mode, row in reductions.items()
    }


def _stacking() -> Mapping[str, Pattern]:
    """By mode, the scan output of the older exporter."""
    start, end = (
        like.Unsqueeze(like.Gather(x, "i", axis=0), numbers(0)) for x in ("starts", "ends")
    )
    rows = like.Gather("table", like.Slice("indices", start, end, numbers(0)), axis=0)
    weights = like.Unsqueeze(like.Slice("weights", start, end, numbers(0)), numbers(1))
    return {
        mode: _reduced(f"Reduce{mode.title()}", rows | like.Mul(rows, weights), 0)
        for mode in ("sum", "mean", "max")
    }


_APPENDING, _STACKING = _appending(), _stacking()


def bags_of(loop: Node) -> Bags | None:
    match loop.inputs, *_ports(loop):
        case [Value() as count, Value() as enters], [i, _], [goes_on, row]:
            if all(captures(_TRUE, loop, flag) is not None for flag in (enters, goes_on)):
                return _described(loop, _STACKING, row, loop.output, i=i, count=count)
    if (counted := _as_counter(loop)) is None or (joined := _joined(loop, counted)) is None:
        return None
    below_count = like.Less(like.Add("i", numbers(1)), "count")
    known = captures(below_count, loop, counted.goes_on, i=counted.counter)
    if known is None or captures(numbers(0), loop, counted.first) is None:
        return None
    bags = _described(loop, _APPENDING, counted.new, joined, sequence=counted.old, **known)
    return bags if bags and _enters(loop, counted.enters, bags.values["count"]) else None


def _joined(node: Node, loop: _Counter) -> Value | None:
    """The rows as one tensor, if the Loop fills a sequence for just that."""
    scope = Scope(node.builder, node.builder.open_graphs)
    if (reader := scope.sole_reader(loop.result)) is None:
        return None
    ends = (
        (like.SequenceEmpty(), loop.initial),
        (like.ConcatFromSequence(axis=0, new_axis=0), reader.output),
    )
    return reader.output if all(captures(x, node, y) is not None for x, y in ends) else None


def _described(
    node: Node, patterns: Mapping[str, Pattern], row: Value, result: Value, **known: Value
) -> Bags | None:
    """By the pattern that fits `row`, if no iteration changes what that reads."""
    for mode, pattern in patterns.items():
        if found := captures(pattern, node, row, **known):
            outer = {name: _hoisted(node, x) for name, x in found.items() if name not in _CHANGING}
            typed = {name: x for name, x in outer.items() if x is not None and x.is_tensor}
            is_counted = "count" in typed and typed["count"].type == TensorType(np.dtype("i8"), ())
            return Bags(mode, typed, result) if is_counted and len(typed) == len(outer) else None
    return None


def _hoisted(node: Node, value: Value) -> Value | None:
    """`value` in front of the Loop."""
    if any(value.ir.graph is graph for graph in node.builder.open_graphs):
        return origin(node, value)
    if value.constant is not None:
        return node.builder.constant(value.constant)
    producer = node.producer(value)
    if producer is None or producer.op_type not in ("Identity", "Shape", "Sub"):
        return None
    operands = [_hoisted(node, x) for x in producer.operands]
    if not all(x is not None and x.is_tensor for x in operands):
        return None
    return producer.again(*operands)[0]


def _enters(node: Node, condition: Value, count: Value) -> bool:
    """Whether the Loop runs just if there are bags."""
    if found := captures(like.Less(numbers(0), "count"), node, condition):
        return origin(node, found["count"]) is count
    has_bags = count.constant is not None and bool(count.constant > 0)
    return has_bags and captures(_TRUE, node, condition) is not None
