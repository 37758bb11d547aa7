"""The quantizing and dequantizing at a model's float inputs and outputs.

A runtime that rounds in its own way has these spelled in element-wise nodes. Those are known by
what they compute, between the floats and integers that carry a `Quantization`.
"""

from typing import Final, NamedTuple

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.evaluator import evaluate
from onnx_ferry.graphs.rewriting.inspection import permutation_of, rank_of
from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES, SELECTIONS
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.columns import dequantize, uniform_grid

_MOST_STEPS: Final = 32
_MOVES: Final = RESHAPES | SELECTIONS


class Conversion(NamedTuple):
    reals: Value
    integers: Value
    grid: Quantization
    nodes: list[Node]


class Edge(NamedTuple):
    moves: list[Node]
    """Between the port and its conversions, in their order. They would work on integers too."""
    conversions: list[Conversion]
    others: list[Node]
    """What else takes or gives the port's floats."""


def input_edge(editor: Editor, port: Value) -> Edge:
    edge, pending = Edge([], [], []), [port]
    for x in pending:
        for node in map(editor.node, x.ir.consumers()):
            if _is_move(node):
                edge.moves.append(node)
                pending += node.outputs
            elif found := _quantizer(node, x):
                edge.conversions.append(found)
            elif node.op_type not in ("Shape", "Size"):
                edge.others.append(node)
    return edge


def output_edge(editor: Editor, y: Value) -> Edge:
    moves: list[Node] = []
    while (maker := y.ir.producer()) and _is_move(node := editor.node(maker)):
        moves, y = [node, *moves], node.operands[0]
    if maker is None:
        return Edge(moves, [], [])
    return Edge(moves, [found], []) if (found := _dequantizer(node)) else Edge(moves, [], [node])


def _is_move(node: Node) -> bool:
    is_move = node.op_type in _MOVES or permutation_of(node.ir) is not None
    return is_move and node.is_typed and node.ir.graph is node.builder.graph


def _quantizer(first: Node, x: Value) -> Conversion | None:
    if first.op_type == "QuantizeLinear":
        grid = uniform_grid(first)
        return Conversion(x, first.output, grid, [first]) if grid and _is_plain(grid) else None
    y, grid = _nearest_quantized(first, forwards=True)
    if grid is None:
        return None
    low, high = grid.limits  # On both sides of each tie, and beyond the ends.
    near = 0.5 - (high - low) * 2.0**-22
    steps = np.add.outer(np.r_[2 * low - high, low : high + 1, 2 * high - low], [-near, near])
    results, nodes = _computed(first, y, x, ((steps - grid.zero) * grid.step).astype(x.dtype))
    inner = (node.output.ir for node in nodes[:-1])
    is_private = all(
        not z.is_graph_output() and {*z.consumers()} <= {node.ir for node in nodes} for z in inner
    )
    is_right = results is not None and np.array_equal(results, np.rint(steps).clip(low, high))
    return Conversion(x, y, grid, nodes) if is_right and is_private else None


def _dequantizer(last: Node) -> Conversion | None:
    y = last.output
    if last.op_type == "DequantizeLinear":
        grid = uniform_grid(last)
        return Conversion(y, last.operands[0], grid, [last]) if grid and _is_plain(grid) else None
    x, grid = _nearest_quantized(last, forwards=False)
    if grid is None:
        return None
    steps = np.arange(grid.limits[0], grid.limits[1] + 1).astype(grid.dtype)
    results, nodes = _computed(last, y, x, steps)
    is_right = results is not None and np.allclose(results, dequantize(steps, grid), 1e-6, 0)
    return Conversion(y, x, grid, nodes) if is_right else None


def _is_plain(grid: Quantization) -> bool:
    is_whole = grid.dtype.kind in "iu" and grid.dtype.itemsize <= 2
    return is_whole and grid.channels == 1 and 0 < grid.scales[0] < np.inf


def _nearest_quantized(node: Node, forwards: bool) -> tuple[Value, Quantization | None]:
    """Along the first element-wise path from `node`."""
    for _ in range(_MOST_STEPS):
        varying = [x for x in node.operands if x.constant is None]
        if node.op_type not in ELEMENTWISE or not varying:
            break
        x = node.output if forwards else varying[0]
        if (grid := x.quantization) is not None:
            return x, grid if _is_plain(grid) else None
        following = next(iter(node.readers(x)), None) if forwards else node.producer(x)
        if following is None:
            break
        node = following
    return node.output, None


def _computed(start: Node, y: Value, x: Value, numbers: Array) -> tuple[Array | None, list[Node]]:
    """`y` where `x` holds `numbers`, if it is an element-wise function of that; and its steps."""
    known: dict[Value | None, Array | None] = {None: None, x: numbers}
    nodes: list[Node] = []

    def compute(z: Value, depth: int) -> bool:
        if z in known or (z.constant is not None and z.constant.size == 1):
            known.setdefault(z, None if z.constant is None else z.constant.reshape(()))
            return True
        node = start.producer(z)
        if node is None or node.op_type not in ELEMENTWISE or depth > _MOST_STEPS:
            return False
        is_alike = rank_of(z.ir) == rank_of(x.ir)
        if not is_alike or not all(compute(item, depth + 1) for item in node.operands):
            return False
        inputs, result = [known[item] for item in node.inputs], TensorType(z.dtype, numbers.shape)
        if results := evaluate(node.ir.op_type, inputs, node.attributes, [result]):
            known[z] = results[0]
            nodes.append(node)
        return z in known

    return known[y] if compute(y, 0) else None, nodes
