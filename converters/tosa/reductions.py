"""Reductions along one axis, and ARGMAX."""

from typing import Final

from onnx_ferry.converters.common.reductions import Reduction, arg_extreme, reduce
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.operands import checked_axis, nan_meaning
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_KINDS: Final[dict[str, Reduction]] = {
    "REDUCE_ALL": "All",
    "REDUCE_ANY": "Any",
    "REDUCE_PRODUCT": "Prod",
    "REDUCE_SUM": "Sum",
}


@RULES.add(*_KINDS)
def reduction(context: Context, x: Value, *, axis: int) -> Value:
    return reduce(x, _KINDS[context.node.op], [checked_axis(axis, x)], keep_dims=True)


@RULES.add("REDUCE_MAX", "REDUCE_MIN")
def reduce_extreme(context: Context, x: Value, *, axis: int, nan_mode: str) -> Value:
    kind: Reduction = "Max" if context.node.op == "REDUCE_MAX" else "Min"
    return reduce(x, kind, [checked_axis(axis, x)], keep_dims=True, nan=nan_meaning(nan_mode, x))


@RULES.add("ARGMAX")
def argmax(context: Context, x: Value, *, axis: int, nan_mode: str) -> Value:
    positions = arg_extreme(x, "Max", checked_axis(axis, x), nan=nan_meaning(nan_mode, x))
    return positions.astype(context.output_dtype())
