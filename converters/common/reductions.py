"""Reducing and ranking along axes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from onnx_ferry.converters.common.operands import Int, dim_of, distinct_axes, integer, is_number
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

Reduction = Literal["Sum", "Mean", "Prod", "Max", "Min", "SumSquare", "L1", "L2", "All", "Any"]


def reduce(
    x: Value, kind: Reduction, axes: Sequence[int] | None, keep_dims: bool = False, **semantics: Any
) -> Value:
    """Reduce over `axes`: None means all, and an empty list none."""
    if kind in ("All", "Any"):
        x, kind = x.astype(bool), "Min" if kind == "All" else "Max"
    axes = distinct_axes(range(x.ndim) if axes is None else axes, x.ndim)
    if not axes:
        x, axes, keep_dims = x.builder.op.Unsqueeze(x, [0]), [0], False
    y: Value = x.builder.op[f"Reduce{kind}"](x, axes, keepdims=int(keep_dims), **semantics)
    return y


def arg_extreme(
    x: Value, kind: Literal["Max", "Min"], axis: int, keep_dims: bool = False, **semantics: Any
) -> Value:
    """The int64 position of the first largest or smallest element."""
    axis = normalize_axis(axis, x.ndim)
    y: Value = x.builder.op[f"Arg{kind}"](x, axis=axis, keepdims=int(keep_dims), **semantics)
    return y


def top_k(x: Value, k: Int, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """Sorted values and their int32 positions. Of equal values the earlier comes first."""
    builder = x.builder
    axis = normalize_axis(axis, x.ndim)
    if is_number(k, 0):  # onnx's shape rule refuses it.
        nothing = builder.op.Slice(x, [0], [0], [axis])
        return nothing, nothing.astype(np.int32)
    shape = (*x.shape[:axis], dim_of(k), *x.shape[axis + 1 :])
    results = builder.op.TopK(x, builder.vector(k), axis=axis, largest=int(largest), outputs=2)
    values, positions = (builder.refine(result, shape) for result in results)
    return values, positions.astype(np.int32)


def running_sum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    along = normalize_axis(integer(axis, "axis"), x.ndim)
    return x.builder.op.CumSum(x, along, exclusive=int(exclusive), reverse=int(reverse))
