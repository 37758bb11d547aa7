"""PyTorch's embedding bags as BagReduce.

Empty bags, and offsets that PyTorch would refuse, give what the Loop gives.
"""

from collections.abc import Mapping
from typing import Final, NamedTuple

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size, checked
from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import rank_of, shape_of
from onnx_ferry.graphs.rewriting.patterns import captures, like
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.bag_reduce import BagReduce, spans
from onnx_ferry.ops.base import INDICES, WIDE_FLOATS
from onnx_ferry.passes.raising.bag_loops import bags_of
from onnx_ferry.passes.raising.judge import Judge, add_ours
from onnx_ferry.passes.raising.origins import filling

_LOOKUP: Final = like.Gather("table", "indices", axis=0)
_VECTORS: Final = ("indices", "weights", "starts", "ends", "offsets")


class _Operands(NamedTuple):
    table: Value
    indices: Value
    weights: Value | None
    starts: Value
    ends: Value
    is_blank: Value | None = None
    """Where an empty bag's maximum is zero, and not -inf."""
    divisors: tuple[Value, Value] | None = None
    """Where a mean is not over the bag's size, and what it is over there."""


def loop(node: Node, judge: Judge) -> Replacement:
    if (bags := bags_of(node)) is None:
        return None
    op, (mode, values, result) = node.op, bags
    if any(rank_of(x.ir) != 1 for name, x in values.items() if name in _VECTORS):
        return None
    if "rows" not in values:
        starts, ends = (values[x][: values["count"]].astype(np.int64) for x in ("starts", "ends"))
        operands = _Operands(
            values["table"], values["indices"], values.get("weights"), starts, ends
        )
    elif values["offsets"].dtype != np.int64:
        return None
    else:
        operands = _unpadded(node, values) if "padding" in values else _appended(node, mode, values)
    table, indices, weights, starts, ends, is_blank, divisors = operands
    if rank_of(table.ir) != 2 or table.dtype not in WIDE_FLOATS or indices.dtype not in INDICES:
        return None

    weights = node.builder.constant(np.ones(1, table.dtype)) if weights is None else weights
    operator = BagReduce(reduce="max" if mode == "max" else "sum")
    inputs = [table, indices, weights, starts, ends]
    if not judge.accepts(node, operator, inputs, [result]):
        return None
    (y,), sizes = add_ours(node, operator, inputs), spans(starts, ends, axis_size(indices, 0))[1]
    if mode == "mean":
        sizes = sizes if divisors is None else op.Where(*divisors, sizes)
        y /= op.Unsqueeze(op.Where(sizes > 0, sizes, 1).astype(y.dtype), [1])
    elif mode == "max":
        is_lowest = sizes == 0 if is_blank is None else (sizes == 0) & ~is_blank
        y += op.Unsqueeze(op.Where(is_lowest, y.dtype.type(-np.inf), -0.0), [1])
    if "rows" in values:  # The exporter leaves an idle Identity, for which they would be gathered.
        idle = [x.ir for x in node.readers(values["rows"]) if x.op_type == "Identity"]
        node.builder.remove_unread(idle)
    node.builder.replace(result, y)
    return [None] * len(node.outputs)


def _appended(node: Node, mode: str, values: Mapping[str, Value]) -> _Operands:
    op, offsets, count = node.op, values["offsets"], values["count"]
    starts, ends = offsets[:count], offsets[1 : count + 1]
    operands = _Operands(*_lookup(node, values["rows"]), starts, ends, is_blank=starts == ends)
    if mode == "sum":
        return operands
    # The last bag reaches to the end of the indices, whatever its offset says.
    is_last = op.Range(0, count, 1) == values["last"]
    if mode == "max":
        return operands._replace(ends=op.Where(is_last & (starts != ends), values["total"], ends))
    return operands._replace(divisors=(is_last, values["total"] - starts))


def _unpadded(node: Node, values: Mapping[str, Value]) -> _Operands:
    """The padding is taken out of the indices, and the offsets move up with the rest."""
    op, given, count = node.op, values["indices"], values["count"]
    is_kept = given + (given < 0).astype(given.dtype) * values["size"] != values["padding"]
    places = op.Squeeze(op.NonZero(is_kept), [0])
    table, indices, weights = _lookup(node, values["rows"])
    weights = None if weights is None else op.Gather(weights, places)
    offsets = values["offsets"][: count + 1]
    offsets = checked(offsets, offsets >= 0, "an offset is negative")
    moved = op.Gather(op.CumSum(op.Concat([0], is_kept.astype(np.int64), axis=0), 0), offsets)
    starts, ends = moved[:-1], moved[1:]
    return _Operands(
        table, op.Gather(indices, places), weights, starts, ends, is_blank=starts >= ends
    )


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
