"""The Loops that PyTorch's two exporters write for `embedding_bag`, as BagReduce.

A Loop is replaced only if all of its body is accounted for. Offsets that PyTorch would refuse, and
empty bags, give what the Loop gives.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import rank_of, shape_of
from onnx_ferry.graphs.rewriting.patterns import Match, Pattern, like
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.bag_reduce import BagReduce, spans
from onnx_ferry.ops.base import INDICES, WIDE_FLOATS
from onnx_ferry.passes.raising.judge import Judge, add_ours
from onnx_ferry.passes.raising.origins import branch_result, captures, filling, numbers, origin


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
    return {
        mode: like.SequenceInsert("sequence", _If(like.Equal(start, end), _ZeroRow(), row))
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
_NEXT: Final = like.Add("i", numbers(1))
_TRUE: Final = numbers(True) | like.Cast(numbers(True))
_LOOKUP: Final = like.Gather("table", "indices", axis=0)


def loop(node: Node, judge: Judge) -> Replacement:
    body = node.ir.attributes["body"].as_graph()
    inputs, outputs = (
        [node.builder.lookup(x) for x in ports] for ports in (body.inputs, body.outputs)
    )
    if not judge.trusts_sizes:
        return None
    match node.inputs, inputs, outputs:
        case [Value() as count, Value() as enters], [i, _], [goes_on, row]:
            if all(captures(_TRUE, node, flag) is not None for flag in (enters, goes_on)):
                return _stacked_bags(node, judge, count, _mode(node, _STACKING, row, i=i))
        case [None, Value() as enters, Value() as empty, Value() as zero], [_, _, sequence, i], [
            goes_on,
            longer,
            following,
        ]:
            limit = captures(like.Less(_NEXT, "count"), node, goes_on, i=i)
            steps = (_NEXT, following), (numbers(0), zero), (like.SequenceEmpty(), empty)
            if limit and all(captures(step, node, x, i=i) is not None for step, x in steps):
                found = _mode(node, _APPENDING, longer, sequence=sequence, **limit)
                return _appended_bags(node, judge, enters, found)
    return None


_Found = tuple[str, dict[str, Value]] | None


def _mode(node: Node, patterns: Mapping[str, Pattern], row: Value, **known: Value) -> _Found:
    """Which pattern fits, and the values that it reads, which no iteration may change."""
    for mode, pattern in patterns.items():
        if found := captures(pattern, node, row, **known):
            outer = {k: _hoisted(node, x) for k, x in found.items() if k not in ("i", "sequence")}
            typed = {name: x for name, x in outer.items() if x is not None and x.is_tensor}
            return (mode, typed) if len(typed) == len(outer) else None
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
    return (
        producer.again(*operands)[0]
        if all(x is not None and x.is_tensor for x in operands)
        else None
    )


def _stacked_bags(node: Node, judge: Judge, count: Value, found: _Found) -> Replacement:
    if found is None or not _is_scalar(count):
        return None
    mode, values = found
    table, weights = values.pop("table"), values.get("weights")
    if any(rank_of(x.ir) != 1 for x in values.values()):
        return None
    starts, ends = (values[name][:count].astype(np.int64) for name in ("starts", "ends"))
    return _bags(node, judge, mode, (table, values["indices"], weights), starts, ends)


def _appended_bags(node: Node, judge: Judge, enters: Value, found: _Found) -> Replacement:
    sequence, counter = node.outputs
    readers = node.readers(sequence)
    if found is None or len(readers) != 1 or node.readers(counter):
        return None
    (mode, values), (joined,), op = found, readers, node.op
    count, offsets = values["count"], values["offsets"]
    is_joined = captures(like.ConcatFromSequence(axis=0, new_axis=0), node, joined.output)
    if is_joined is None or joined.ir.graph is not node.ir.graph or not _is_scalar(count):
        return None
    if any(x.is_graph_output() for x in node.ir.outputs) or not _enters(node, enters, count):
        return None
    sizes = [values[name] for name in ("last", "total") if name in values]
    if rank_of(offsets.ir) != 1 or any(x.dtype != np.int64 for x in (offsets, *sizes)):
        return None

    starts, ends = offsets[:count], offsets[1 : count + 1]
    is_blank, rest = starts == ends, None
    if mode != "sum":  # The last bag reaches to the end of the indices, whatever its offset says.
        is_last = op.Range(0, count, 1) == values["last"]
        if mode == "max":
            ends = op.Where(is_last & ~is_blank, values["total"], ends)
        else:
            rest = is_last, values["total"] - starts
    y = _bags(node, judge, mode, _lookup(node, values["rows"]), starts, ends, is_blank, rest)
    if y is None:
        return None
    # The exporter leaves an Identity that nothing reads, for which all the rows would be gathered.
    node.builder.remove_unread(
        [x.ir for x in node.readers(values["rows"]) if x.op_type == "Identity"]
    )
    node.builder.replace(joined.output, y)
    return [None, None]


def _is_scalar(count: Value) -> bool:
    return count.is_tensor and count.type.shape == () and count.dtype == np.int64


def _enters(node: Node, condition: Value, count: Value) -> bool:
    """Whether the Loop runs just if there are bags."""
    if found := captures(like.Less(numbers(0), "count"), node, condition):
        return origin(node, found["count"]) is count
    has_bags = count.constant is not None and bool(count.constant > 0)
    return has_bags and captures(_TRUE, node, condition) is not None


def _lookup(node: Node, rows: Value) -> tuple[Value, Value, Value | None]:
    """The table, the indices and the weights that `rows` come from."""
    found = captures(_LOOKUP | like.Mul(_LOOKUP, "column"), node, rows)
    if found and rank_of(found["indices"].ir) == 1:
        table, indices, column = found["table"], found["indices"], found.get("column")
        if column is None or filling(node, column) == 1:
            return table, indices, None
        if (shape_of(column.ir) or ())[1:] == (1,):
            return table, indices, node.op.Squeeze(column, [1])
    return rows, node.op.Range(0, axis_size(rows, 0), 1), None


def _bags(
    node: Node,
    judge: Judge,
    mode: str,
    lookup: tuple[Value, Value, Value | None],
    starts: Value,
    ends: Value,
    is_blank: Value | None = None,
    rest: tuple[Value, Value] | None = None,
) -> Value | None:
    """An empty max is -inf unless `is_blank`. A mean divides by `rest` where it says so."""
    op, (table, indices, weights) = node.op, lookup
    if rank_of(table.ir) != 2 or table.dtype not in WIDE_FLOATS or indices.dtype not in INDICES:
        return None
    weights = node.builder.constant(np.ones(1, table.dtype)) if weights is None else weights
    operator = BagReduce(reduce="max" if mode == "max" else "sum")
    inputs = [table, indices, weights, starts, ends]
    if not judge.accepts(node, operator, inputs, node.ir.outputs):
        return None
    (y,) = add_ours(node, operator, inputs)
    sizes = spans(starts, ends, axis_size(indices, 0))[1]
    if mode == "mean":
        sizes = sizes if rest is None else op.Where(*rest, sizes)
        return y / op.Unsqueeze(op.Where(sizes > 0, sizes, 1).astype(y.dtype), [1])
    if mode == "max":
        is_lowest = sizes == 0 if is_blank is None else (sizes == 0) & ~is_blank
        return y + op.Unsqueeze(op.Where(is_lowest, y.dtype.type(-np.inf), -0.0), [1])
    return y
