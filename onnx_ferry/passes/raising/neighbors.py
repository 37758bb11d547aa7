"""What onnxruntime's graph optimizer sees around a node, and would lose if the node were ours."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Final

import onnx_ir as ir

from onnx_ferry.graphs.rewriting.inspection import rank_of, shape_of, standard_type
from onnx_ferry.graphs.types.families import ELEMENTWISE, REDUCTIONS
from onnx_ferry.graphs.types.tensor_type import static

# What it moves a Transpose through.
_TRANSPARENT: Final = (
    ELEMENTWISE
    | REDUCTIONS
    | {"ArgMax", "ArgMin", "CastLike", "Concat", "Dropout", "Gather", "Hardmax", "LogSoftmax"}
    | {"Pad", "Resize", "Slice", "Softmax", "Split", "Squeeze", "Tile", "Unsqueeze"}
)


class Neighbors:
    """Of one graph and its subgraphs, whose types are inferred.

    `has_defaults` tells whether a caller may override an initializer that is listed as an input.
    """

    def __init__(self, graph: ir.Graph, has_defaults: bool) -> None:
        self._has_defaults = has_defaults
        nodes = list(graph.all_nodes())
        self._folded: set[ir.Value] = set()
        self._before: defaultdict[ir.Value, set[str]] = defaultdict(set)
        self._after: defaultdict[ir.Value, set[str]] = defaultdict(set)
        for node in nodes:
            self._look_back(node)
        for node in reversed(nodes):
            self._look_ahead(node)

    def variables(self, node: ir.Node) -> set[ir.Value]:
        """The inputs that constant folding doesn't reach."""
        inputs = {x for x in node.inputs if x is not None and x not in self._folded}
        return {
            x
            for x in inputs
            if not x.is_initializer() or (self._has_defaults and x.is_graph_input())
        }

    def around(self, node: ir.Node, results: Iterable[ir.Value]) -> set[str]:
        """The nearest operators that a Transpose can't pass; for other domains, the domain."""
        return set[str]().union(
            *(self._before[x] for x in self.variables(node)),
            *(self._after[x] for x in results),
        )

    def _look_back(self, node: ir.Node) -> None:
        variables, op_type = self.variables(node), standard_type(node)
        if op_type == "Shape" and static(shape_of(node.inputs[0])) is not None:
            variables.clear()
        if not variables and op_type not in (None, "DequantizeLinear", "If", "Loop"):
            self._folded.update(node.outputs)
        kinds = set[str]().union(*(self._before[x] for x in variables))
        for value in node.outputs:
            self._before[value] = kinds if _is_transparent(node) else {_kind(node)}

    def _look_ahead(self, node: ir.Node) -> None:
        variables = self.variables(node)
        if not _is_transparent(node):
            for value in variables:
                self._after[value].add(_kind(node))
            return
        kinds = set[str]().union(*(self._after[value] for value in node.outputs))
        incoming = Counter(kind for value in variables for kind in self._before[value])
        for value in variables:  # It also meets what reaches the node's other inputs.
            self._after[value] |= kinds | set(incoming - Counter(self._before[value]))


def _kind(node: ir.Node) -> str:
    return node.domain or node.op_type


def _is_transparent(node: ir.Node) -> bool:
    if standard_type(node) == "Reshape":  # One that keeps the rank may be a transposition.
        return rank_of(node.outputs[0]) in (None, rank_of(node.inputs[0]))
    return standard_type(node) in _TRANSPARENT
