"""Reductions. TOSA reduces one axis at a time, and keeps it."""

from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, nan_mode, tosa
from onnx_ferry.graphs.decompositions.reductions import reduced_axes
from onnx_ferry.graphs.decompositions.steps import positions, reshaped
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()

_NAMES: Final = {"Max": "MAX", "Min": "MIN", "Prod": "PRODUCT", "Sum": "SUM"}
_LOGICAL: Final = {"Max": "ANY", "Min": "ALL"}


@SELECT.add(*(f"Reduce{kind}" for kind in _NAMES))
def reduction(node: Node, x: Value, *_: Value, noop_with_empty_axes: int) -> Value:
    kind = node.ir.op_type.removeprefix("Reduce")
    axes = reduced_axes(x, node.input(1), noop_with_empty_axes)
    name = (_LOGICAL if x.dtype.kind == "b" else _NAMES)[kind]
    settings = {"nan_mode": nan_mode(node)} if name in ("MAX", "MIN") else {}
    for axis in [axis for axis in axes if x.shape[axis] != 1]:
        shape = [1 if index == axis else size for index, size in enumerate(x.static_shape)]
        x = tosa(f"REDUCE_{name}", x, shape=shape, axis=axis, **settings)
    return reshaped(x, node.output.static_shape)


@SELECT.add("ArgMax", "ArgMin")
def position_of_extreme(node: Node, x: Value, *, axis: int, select_last_index: int) -> Value:
    op, axis, shape = node.op, axis % x.ndim, x.static_shape
    if node.attributes.get("nan") == "first":  # A NaN in the first place wins.
        is_first = positions(x, axis) == 0
        x = op.Where(op.IsNaN(x) & is_first, np.inf if node.op_type == "ArgMax" else -np.inf, x)
    if x.dtype not in FLOATS and (x.dtype.itemsize > 2 or node.op_type == "ArgMin"):
        x = (x == op[node.ir.op_type.replace("Arg", "Reduce")](x, [axis])).astype(np.int8)
    elif node.op_type == "ArgMin":
        x = -x
    if select_last_index:
        x = tosa("REVERSE", x, axis=axis)
    rest = shape[:axis] + shape[axis + 1 :]
    y = tosa("ARGMAX", x, shape=rest, dtype=np.int64, axis=axis, nan_mode=nan_mode(node))
    assume(y, Range(0, shape[axis] - 1))
    return reshaped(shape[axis] - 1 - y if select_last_index else y, node.output.static_shape)
