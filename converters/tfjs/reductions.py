"""Rules that reduce, accumulate or rank along axes."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from onnx_ferry.converters.common.operands import entries, integer, integers
from onnx_ferry.converters.common.reductions import Reduction, arg_extreme, reduce, top_k
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tfjs.element_types import FLOAT32, INT32, INT64, cast
from onnx_ferry.graphs.types.tensor_type import DType, normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


def _wrapping(x: Value, kind: Reduction, axes: list[int], keep_dims: bool) -> Value:
    """An int32 result wraps, where onnxruntime's would saturate."""
    if x.dtype.kind == "f" or x.dtype == INT64:
        return reduce(x, kind, axes, keep_dims)
    return reduce(x.astype(INT64), kind, axes, keep_dims).astype(INT32)


def _in_floats(x: Value, kind: Reduction, axes: list[int], keep_dims: bool) -> Value:
    return reduce(x.astype(FLOAT32), kind, axes, keep_dims)


def _keeping_nan(x: Value, kind: Reduction, axes: list[int], keep_dims: bool) -> Value:
    op, extreme = x.builder.op, reduce(x, kind, axes, keep_dims)
    if x.dtype.kind != "f":
        return extreme
    return op.Where(reduce(op.IsNaN(x), "Any", axes, keep_dims), np.nan, extreme)


def _reduction(
    function: Callable[[Value, Reduction, list[int], bool], Value], kind: Reduction
) -> Lowering:
    def rule(context: Context, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return function(x, kind, integers(axes, "axes"), keep_dims)

    return rule


def _position(kind: Literal["Max", "Min"], worst: float) -> Lowering:
    def rule(context: Context, x: Value, axis: Value, *, result_type: DType = INT32) -> Value:
        """Nothing compares as better than a NaN, or as worse: it wins only where it is first."""
        op, along = context.op, normalize_axis(integer(axis, "axis"), x.ndim)
        if x.dtype.kind != "f":
            return cast(arg_extreme(cast(x, INT64), kind, along), result_type)
        nan = op.IsNaN(x)
        best = arg_extreme(op.Where(nan, worst, x), kind, along)
        return cast(op.Where(op.Gather(nan, 0, axis=along), 0, best), result_type)

    return rule


RULES.add("All")(_reduction(reduce, "All"))
RULES.add("Any")(_reduction(reduce, "Any"))
RULES.add("ArgMax")(_position("Max", -np.inf))
RULES.add("ArgMin")(_position("Min", np.inf))
RULES.add("Max")(_reduction(_keeping_nan, "Max"))
RULES.add("Mean")(_reduction(_in_floats, "Mean"))
RULES.add("Min")(_reduction(_keeping_nan, "Min"))
RULES.add("Prod")(_reduction(_wrapping, "Prod"))
RULES.add("Sum")(_reduction(_wrapping, "Sum"))


@RULES.add("Cumsum")
def running_sum(
    context: Context, x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    along = normalize_axis(integer(axis, "axis"), x.ndim)
    return context.op.CumSum(x, along, exclusive=int(exclusive), reverse=int(reverse))


@RULES.add("TopKV2")
def largest(context: Context, x: Value, k: Value) -> tuple[Value, Value]:
    """Always sorted, which is one of the orders that `sorted=false` allows."""
    return top_k(x, entries(k, "k", 1)[0])
