"""What the few nodes before an integer prove of it. Most repairs are needless for small ones."""

import operator
from typing import Final

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.value import Value

MOST_ELEMENTS: Final = 2**37
"""Of a tensor in memory: as int64, they fill a terabyte."""

_SELECTIONS: Final = RESHAPES | {"Cast", "Expand", "Gather", "Slice", "Tile", "Transpose"}
_ARITHMETIC: Final = {
    "Add": operator.add,
    "Max": Range.maximum,
    "Mul": operator.mul,
    "Sub": operator.sub,
}


def bounds(reader: Node, x: Value, depth: int = 6) -> Range:
    if not x.is_tensor or x.dtype.kind not in "biu":
        return Range()
    if x.constant is not None:
        return Range.of_array(x.constant)
    found = Range()
    if depth and (node := reader.producer(x)):
        operands = (bounds(node, operand, depth - 1) for operand in node.operands)
        if node.op_type in ("Shape", "Size"):
            found = Range(0, MOST_ELEMENTS)
        elif node.op_type in _SELECTIONS:
            found = next(operands)
        elif node.op_type == "Concat":
            found = Range.hull(operands)
        elif node.op_type in _ARITHMETIC and len(node.operands) == 2:
            found = _ARITHMETIC[node.op_type](*operands)
    return found.wrapped(x.dtype)


def lists_sizes(reader: Node, x: Value) -> bool:
    """Whether `x` holds only ones and sizes of one tensor's axes, each at most once."""
    while (node := reader.producer(x)) and node.op_type != "Shape":
        x, *others = node.operands
        if node.op_type == "Concat":
            is_selection = all(bounds(node, other) == Range(1, 1) for other in others)
        elif node.op_type == "Gather" and (axes := others[0].constant) is not None:
            is_selection = len({*axes.flat}) == axes.size and len({*(axes < 0).flat}) < 2
        elif node.op_type == "Cast":
            is_selection = node.output.is_tensor and node.output.dtype.name in ("int32", "int64")
        else:
            is_selection = node.op_type in ("Slice", *RESHAPES)
        if not is_selection:
            return False
    return node is not None
