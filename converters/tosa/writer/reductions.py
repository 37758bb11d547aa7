"""Reductions, running sums and rankings. TOSA reduces one axis at a time, and keeps it."""

import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import (
    Lowerings,
    known,
    nan_mode,
    padded,
    reshaped,
    sliced,
    tosa,
)
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()

_NAMES: Final = {"Max": "MAX", "Min": "MIN", "Prod": "PRODUCT", "Sum": "SUM"}
_LOGICAL: Final = {"Max": "ANY", "Min": "ALL"}


def _log_sum_exp(op: StandardOps, x: Value, axes: Sequence[int]) -> Value:
    peak = op.ReduceMax(x, axes)
    peak = op.Where(op.IsInf(peak), 0, peak)
    return op.ReduceLogSum(op.Exp(x - peak), axes) + peak


_FORMULAS: Final[dict[str, Callable[[StandardOps, Value, Sequence[int]], Value]]] = {
    "L1": lambda op, x, axes: op.ReduceSum(op.Abs(x), axes),
    "L2": lambda op, x, axes: op.Sqrt(op.ReduceSum(x * x, axes)),
    "LogSum": lambda op, x, axes: op.Log(op.ReduceSum(x, axes)),
    "LogSumExp": _log_sum_exp,
    "Mean": lambda op, x, axes: op.ReduceSum(x, axes) / math.prod(x.static_shape[i] for i in axes),
    "SumSquare": lambda op, x, axes: op.ReduceSum(x * x, axes),
}


@SELECT.add(*(f"Reduce{kind}" for kind in (*_NAMES, *_FORMULAS)))
def reduction(node: Node) -> Value:
    (x, *given), kind = node.operands, node.ir.op_type.removeprefix("Reduce")
    axes = sorted({axis % x.ndim for item in given for axis in known(item, "axes").tolist()})
    if not axes and node.attributes["noop_with_empty_axes"]:
        x, axes = x.reshape([1, *x.static_shape]), [0]
    axes = axes or list(range(x.ndim))
    if node.attributes.get("overflow") == "avoid":  # A mean, of shares that are divided first.
        x, kind = x / math.prod(x.static_shape[axis] for axis in axes), "Sum"
    if kind in _FORMULAS:
        return reshaped(_FORMULAS[kind](node.op, x, axes), node.output.static_shape)
    name = (_LOGICAL if x.dtype.kind == "b" else _NAMES)[kind]
    settings = {"nan_mode": nan_mode(node)} if name in ("MAX", "MIN") else {}
    if x.dtype == np.uint32 and settings:  # With the top bit flipped, int32 has the same order.
        flipped = node.op.BitwiseXor(x, 2**31).astype(np.int32)
        x = node.op[node.ir.op_type](flipped, axes).astype(np.uint32)
        x = node.op.BitwiseXor(x, 2**31)
    for axis in [axis for axis in axes if x.shape[axis] != 1]:
        shape = [1 if index == axis else size for index, size in enumerate(x.static_shape)]
        x = tosa(f"REDUCE_{name}", x, shape=shape, axis=axis, **settings)
    return reshaped(x, node.output.static_shape)


@SELECT.add("ArgMax", "ArgMin")
def position_of_extreme(node: Node) -> Value:
    op, (x,) = node.op, node.operands
    axis, shape = node.attributes["axis"] % x.ndim, x.static_shape
    if node.attributes.get("nan") == "first":  # A NaN in the first place wins.
        is_first = (np.arange(shape[axis]) == 0).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = op.Where(op.IsNaN(x) & is_first, np.inf if node.op_type == "ArgMax" else -np.inf, x)
    if x.dtype not in FLOATS and (x.dtype.itemsize > 2 or node.op_type == "ArgMin"):
        x = (x == op[node.ir.op_type.replace("Arg", "Reduce")](x, [axis])).astype(np.int8)
    elif node.op_type == "ArgMin":
        x = -x
    if from_the_end := node.attributes["select_last_index"]:
        x = tosa("REVERSE", x, axis=axis)
    rest = shape[:axis] + shape[axis + 1 :]
    y = tosa("ARGMAX", x, shape=rest, dtype=np.int64, axis=axis, nan_mode=nan_mode(node))
    return reshaped(shape[axis] - 1 - y if from_the_end else y, node.output.static_shape)


@SELECT.add("CumSum")
def running_sum(node: Node) -> Value:
    """Each step adds the sums from twice as far away."""
    x, settings = node.operands[0], node.attributes
    axis = known(node.operands[1], "axis").item() % x.ndim
    size = x.static_shape[axis]

    def moved(x: Value, by: int) -> Value:
        if settings["reverse"]:
            return sliced(padded(x, axis, 0, by), axis, by, size + by)
        return sliced(padded(x, axis, by, 0), axis, 0, size)

    for step in range((size - 1).bit_length()):
        x += moved(x, 1 << step)
    return moved(x, 1) if settings["exclusive"] else x


@SELECT.add("TopK")
def top_k(node: Node) -> Sequence[Value]:
    """Each of the `k` results is the first extreme among the elements that are left."""
    op, x = node.op, node.operands[0]
    axis, kind = node.attributes["axis"] % x.ndim, "Max" if node.attributes["largest"] else "Min"
    places = np.arange(x.static_shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    last = op[f"Reduce{'Min' if kind == 'Max' else 'Max'}"](x, [axis], nan="ignore")
    left, found = node.builder.constant(np.True_), []
    for _ in range(node.output.static_shape[axis]):
        best = op[f"Reduce{kind}"](op.Where(left, x, last), [axis], nan="ignore")
        score = left.astype(np.int32) + (left & (x == best)).astype(np.int32)
        found.append(op.ArgMax(score.astype(np.int8), axis=axis))
        left &= found[-1] != places
    positions = op.Concat(*found, axis=axis)
    return op.GatherElements(x, positions, axis=axis), positions
