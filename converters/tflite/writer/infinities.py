"""LiteRT's reference kernels clamp a float sum, product or extreme to the finite numbers.

That matters where a model means an infinity, such as a mask's or the log of zero, and later looks
for it: with a comparison, as the NaN of a softmax, or in an output. The nodes between keep it.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.inspection import all_nodes
from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES, SELECTIONS
from onnx_ferry.graphs.value import Value

_CLAMPING: Final = ("Add", "Div", "Mul", "ReduceMax", "ReduceMin", "Sub")
_BOUNDED: Final = {"Cos", "Erf", "Sigmoid", "Sin", "Tanh"}
_PASSING: Final = ELEMENTWISE - _BOUNDED | RESHAPES | SELECTIONS | {"Concat", "Pad", "Transpose"}
_COMPARISONS: Final = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LARGEST: Final = float(np.finfo(np.float32).max)


def keep_infinities(model: ir.Model) -> None:
    editor = Editor(model)
    nodes = [*map(editor.node, all_nodes(model.graph))]
    stated = {x for node in nodes for x in node.operands if _holds_infinity(x)}
    stated |= {node.output for node in nodes if node.op_type == "Log"}
    inputs, outputs = ({*map(editor.lookup, x)} for x in (model.graph.inputs, model.graph.outputs))
    sought = {x for node in nodes if _looks_for_one(node) for x in node.operands}
    chosen = _between(nodes, stated, outputs) | _between(nodes, stated | inputs, sought)
    masks = stated | {y for node in _between(nodes, stated, outputs | sought) for y in node.outputs}
    plans = {node.ir: [x in masks for x in node.operands] for node in chosen}
    rules = Rewrites()
    rules.add(*_CLAMPING)(
        lambda node: _unclamped(node, plans[node.ir]) if node.ir in plans else None
    )
    rules(model)


def _holds_infinity(x: Value) -> bool:
    return x.constant is not None and x.dtype.kind == "f" and bool(np.isinf(x.constant).any())


def _looks_for_one(node: Node) -> bool:
    if node.op_type not in _COMPARISONS:
        return False
    return node.operands[0] is node.operands[1] or any(map(_holds_infinity, node.operands))


def _between(nodes: Sequence[Node], starts: set[Value], ends: set[Value]) -> set[Node]:
    steps = [x for x in nodes if x.op_type in _PASSING or x.ir.op_type == "SOFTMAX"]
    steps = [x for x in steps if x.output.is_tensor and x.output.dtype.kind == "f"]
    after = _reached(((x, x.operands, x.outputs) for x in steps), {*starts})
    return after & _reached(((x, x.outputs, x.operands) for x in steps[::-1]), {*ends})


def _reached(
    steps: Iterable[tuple[Node, Sequence[Value], Sequence[Value]]], values: set[Value]
) -> set[Node]:
    found = set()
    for node, sources, results in steps:
        if not values.isdisjoint(sources):
            found.add(node)
            values.update(results)
    return found


def _unclamped(node: Node, is_mask: Sequence[bool]) -> Value | None:
    op, (a, *others) = node.op, node.operands
    if node.output.dtype != np.float32:
        return None
    (y,) = node.again(*node.inputs)
    if node.op_type == "Add" and sum(is_mask) == 1:  # It is often far smaller than the sum.
        mask = node.operands[is_mask.index(True)]
        return op.Where(abs(mask) == math.inf, mask, y)
    if "Reduce" not in node.ir.op_type:
        cause = 0 if node.op_type == "Div" else math.inf
        is_meant = (abs(a) == math.inf) | (abs(others[0]) == cause)
        infinity = op.Where(y > 0, np.float32(math.inf), -math.inf)
        return op.Where(is_meant & (abs(y) == _LARGEST), infinity, y)
    end = -math.inf if node.op_type == "ReduceMax" else math.inf
    settings = {name: node.attributes[name] for name in ("keepdims", "noop_with_empty_axes")}
    return op.Where(op.ReduceMin(a == end, *others, **settings), end, y)
