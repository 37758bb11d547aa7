"""Rules that reduce and rank along axes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnx_ferry.converters.common import reductions
from onnx_ferry.converters.common.operands import distinct_axes, entries, integer, integers
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("ReduceFusion")
def reduce(
    context: Context,
    x: Value,
    given: Value | None = None,
    *,
    reduce_mode: reductions.Reduction,
    keep_dims: bool,
    reduce_to_end: bool,
    coeff: float,
) -> Value:
    axes = reduced_axes(x, given)
    if reduce_to_end and given is not None and given.type.size != 0:
        axes, keep_dims = range(normalize_axis(integer(given, "axes"), x.ndim), x.ndim), False
    if x.dtype.kind == "i" and reduce_mode in ("L1", "L2", "SumSquare"):
        raise FerryError(f"the runtime has no {reduce_mode} reduction of integers")
    if x.dtype.kind == "i" and reduce_mode == "Mean" and axes:
        for axis in axes:  # The runtime truncates after each.
            x = reductions.reduce(x, "Sum", [axis], True) / axis_size(x, axis).astype(x.dtype)
        return x if keep_dims else context.op.Squeeze(x, distinct_axes(axes, x.ndim))
    y = reductions.reduce(x, reduce_mode, axes, keep_dims)
    return y * coeff if reduce_to_end and abs(coeff) > 1e-5 and coeff != 1 else y


def reduced_axes(x: Value, given: Value | None) -> Sequence[int]:
    return range(x.ndim) if given is None or given.type.size == 0 else integers(given, "axes")


@RULES.add("ArgMaxFusion", "ArgMinFusion")
def arg_extreme(
    context: Context, x: Value, *, axis: int, top_k: int, keep_dims: bool, out_max_value: bool
) -> Sequence[Value]:
    kind: Literal["Max", "Min"] = "Max" if context.node.op == "ArgMaxFusion" else "Min"
    if top_k < 1:
        raise FerryError(f"top_k must be positive, got {top_k}")
    if top_k == 1:
        values = reductions.reduce(x, kind, [axis], keep_dims)
        positions = reductions.arg_extreme(x, kind, axis, keep_dims).astype(np.int32)
    else:
        values, positions = reductions.top_k(x, top_k, axis, largest=kind == "Max")
    return [values] if out_max_value and len(context.node.outputs) == 1 else [positions, values]


@RULES.add("TopKFusion")
def top_k(context: Context, x: Value, k: Value, *, by_value: bool, axis: int) -> Sequence[Value]:
    """Always the largest: the runtime never reads `largest`, and most files leave it 0."""
    (count,) = entries(k, "k", 1)
    values, positions = reductions.top_k(x, count, axis)
    if by_value:
        return values, positions
    positions, _ = reductions.top_k(positions, count, axis, largest=False)
    return context.op.GatherElements(x, positions, axis=axis), positions
