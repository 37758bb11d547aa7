"""Where one of our nodes is better than the standard ones that mean the same."""

import math
from collections import Counter, defaultdict
from typing import Final

import onnx_ir as ir

from onnx_ferry.converters.onnx.patterns import Match
from onnx_ferry.graphs.commuting import ELEMENTWISE, REDUCTIONS
from onnx_ferry.graphs.inspection import rank_of, shape_of, standard_type
from onnx_ferry.graphs.operator import DOMAIN
from onnx_ferry.graphs.permutations import moves_data
from onnx_ferry.graphs.tensor_type import static
from onnx_ferry.ops.distinct import Distinct
from onnx_ferry.ops.permute import Permute

MIN_ELEMENTS: Final = 2**14

# What onnxruntime's transpose optimizer moves a Transpose through.
_TRANSPARENT: Final = (
    ELEMENTWISE
    | REDUCTIONS
    | {"ArgMax", "ArgMin", "CastLike", "Concat", "Dropout", "Gather", "Hardmax", "LogSoftmax"}
    | {"Pad", "Resize", "Slice", "Softmax", "Split", "Squeeze", "Tile", "Unsqueeze"}
)
# What it is known to do nothing with beside a Transpose. It fuses one with MatMul, Gemm,
# convolutions, pools and attention, and an operator that isn't listed may be next.
_INERT: Final = frozenset(
    {DOMAIN, "CumSum", "Expand", "Flatten", "GatherElements", "GatherND", "If", "Loop", "NonZero"}
    | {"LayerNormalization", "Reshape", "Scan", "ScatterElements", "ScatterND", "TopK", "Unique"}
)
# What it moves through a Split, a Squeeze or a GatherND.
_MOBILE: Final = frozenset({"DequantizeLinear", "QuantizeLinear", "Transpose"})


class Policy:
    """Judges matches in one graph and its subgraphs, whose types are inferred."""

    def __init__(self, graph: ir.Graph) -> None:
        nodes = list(graph.all_nodes())
        self._folded: set[ir.Value] = set()
        # The nearest operators on each side of a value, past the transparent ones.
        self._before: defaultdict[ir.Value, set[str]] = defaultdict(set)
        self._after: defaultdict[ir.Value, set[str]] = defaultdict(set)
        for node in nodes:
            self._look_back(node)
        for node in reversed(nodes):
            self._look_ahead(node)

    def accepts(self, match: Match) -> bool:
        if isinstance(match.operator, Distinct):
            return True  # Standard Unique is slower, lacks types and mishandles NaN.
        node = match.nodes[0]
        if not self._variables(node):
            return False
        neighbors = set[str]().union(
            *(self._before[x] for x in self._variables(node)),
            *(self._after[x] for x in match.results if x is not None),
        )
        if neighbors - _INERT if isinstance(match.operator, Permute) else neighbors & _MOBILE:
            return False
        return _is_faster(match)

    def _variables(self, node: ir.Node) -> list[ir.Value]:
        """The inputs that constant folding doesn't reach."""
        return [
            x
            for x in node.inputs
            if x is not None and x not in self._folded
            if x.is_graph_input() or not x.is_initializer()
        ]

    def _look_back(self, node: ir.Node) -> None:
        variables = self._variables(node)
        if standard_type(node) == "Shape" and static(shape_of(node.inputs[0])) is not None:
            variables = []
        if not variables and standard_type(node) not in (None, "DequantizeLinear", "If", "Loop"):
            self._folded.update(node.outputs)
        kinds = set[str]().union(*(self._before[x] for x in variables))
        for value in node.outputs:
            self._before[value] = kinds if _is_transparent(node) else {_kind(node)}

    def _look_ahead(self, node: ir.Node) -> None:
        variables = set(self._variables(node))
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


def _is_faster(match: Match) -> bool:
    data = match.nodes[0].inputs[0]
    shape = shape_of(data)
    if data is None or shape is None or data.dtype == ir.DataType.STRING:
        return False
    if isinstance(match.operator, Permute) and not moves_data(
        shape, match.operator.permutation(len(shape))
    ):
        return False
    return math.prod(dim for dim in shape if isinstance(dim, int)) >= MIN_ELEMENTS
