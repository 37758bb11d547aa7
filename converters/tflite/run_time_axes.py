"""Axes that a model computes as it runs. ONNX needs them earlier, so each choice gets a branch."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Final

import numpy as np

from onnx_ferry.converters.common.operands import entries, required
from onnx_ferry.converters.rules import Context, Rule
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import cond
from onnx_ferry.graphs.value import Value

_AXES_INPUT: Final = {
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "CUMSUM", "EXPAND_DIMS", "REVERSE_V2"), 1),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_PROD"), 1),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN"), 1),
    "SPLIT": 0,
    "SPLIT_V": 2,
}
_MOST_BRANCHES: Final = 70


def for_any_axes(rule: Rule, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    """Apply `rule`, also where the axes aren't constants. They must then be distinct."""
    position = _AXES_INPUT.get(context.node.op)
    if position is None or len(inputs) <= max(position, 1) or inputs[position].constant is not None:
        return rule(context, inputs)
    builder, op, x = context.builder, context.op, inputs[context.node.op == "SPLIT"]
    rank = x.ndim + (context.node.op == "EXPAND_DIMS")
    count = len(entries(inputs[position], "axes"))
    if rank > 8 or not 0 < math.comb(rank, count) <= _MOST_BRANCHES:
        raise FerryError(f"{count} axes of {x.type} must be constants")
    choices = np.array(list(itertools.combinations(range(rank), count)), np.int32)
    axes = inputs[position].astype(np.int64).reshape([count])
    bits = op.ReduceSum(op.Gather(2 ** np.arange(rank), axes))
    matches = (bits == (2 ** choices.astype(np.int64)).sum(axis=1)).astype(np.int32)
    chosen = op.ArgMax(matches, keepdims=0)
    chosen = required(chosen, [op.ReduceMax(matches) > 0], "an axis is given twice")

    def among(low: int, high: int) -> Sequence[Value]:
        if high - low > 1:
            middle = (low + high) // 2
            halves = partial(among, low, middle), partial(among, middle, high)
            return cond(builder, chosen < middle, *halves)
        known = builder.constant(choices[low])
        return rule(context, [*inputs[:position], known, *inputs[position + 1 :]])

    return among(0, len(choices))
