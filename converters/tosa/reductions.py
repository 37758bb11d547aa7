"""Reductions along one axis, and ARGMAX."""

from functools import partial
from typing import Final, Literal

import numpy as np

from onnx_ferry.converters.common.reductions import Reduction, arg_extreme, reduce
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.nans import ignores_nan, skipping_nan
from onnx_ferry.converters.tosa.operands import as_declared, checked_axis, widened
from onnx_ferry.graphs.types.tensor_type import FLOATS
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
    axes = [checked_axis(axis, x)]
    return as_declared(context, reduce(widened(x), _KINDS[context.node.op], axes, keep_dims=True))


@RULES.add("REDUCE_MAX", "REDUCE_MIN")
def reduce_extreme(context: Context, x: Value, *, axis: int, nan_mode: str) -> Value:
    kind: Literal["Max", "Min"] = "Max" if context.node.op == "REDUCE_MAX" else "Min"
    return as_declared(context, _extreme(widened(x), kind, checked_axis(axis, x), nan_mode))


@RULES.add("ARGMAX")
def argmax(context: Context, x: Value, *, axis: int, nan_mode: str) -> Value:
    op, x, axis = context.op, widened(x), checked_axis(axis, x)
    if x.dtype in FLOATS:
        largest = _extreme(x, "Max", axis, nan_mode)
        x = (op.Equal(x, largest) | (op.IsNaN(x) & op.IsNaN(largest))).astype(np.uint8)
    return as_declared(context, arg_extreme(x, "Max", axis))


def _extreme(x: Value, kind: Literal["Max", "Min"], axis: int, nan_mode: str) -> Value:
    extreme = partial(reduce, kind=kind, axes=[axis], keep_dims=True)
    if ignores_nan(nan_mode, x):
        return skipping_nan(x, -np.inf if kind == "Max" else np.inf, extreme)
    if x.dtype not in FLOATS:
        return extreme(x)
    # onnxruntime may skip a NaN. Clipping keeps it and zeroes all else, and a sum can't skip it.
    return extreme(x) - reduce(x.builder.op.Clip(x, 0, 0), "Sum", [axis], keep_dims=True)
