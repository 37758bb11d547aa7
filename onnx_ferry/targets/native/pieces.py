"""The nodes that a region can take: element-wise ones, reshapes, and reductions."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import captures, constant, like
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.rewriting.targets import decompose
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import Shape, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.compiler.types import f32, f64
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.programs import Combination
from onnx_ferry.targets.native.elementwise import is_readable, leaf, may_round, term_of
from onnx_ferry.targets.native.kernels import is_left, set_covers, title
from onnx_ferry.targets.native.terms import Term

REDUCTIONS: Final[dict[str | None, Combination]] = {
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceSum": "add",
}
NORMALIZATIONS: Final = ("LayerNormalization", "Softmax")
"""These become pieces by the table of decompositions."""
_CENTRED: Final = like.LayerNormalization(
    like.Sub("x", like.ReduceMean("x", constant("axes"), keepdims=1)), ...
)
"""Some of onnxruntime's kernels need that. The decomposition centres by itself."""


@dataclass(eq=False)
class Piece:
    node: Node
    output: Value
    term: Term
    shape: Shape
    """Of the elements that `term` gives."""
    reduction: Combination | None = None
    axes: frozenset[int] = frozenset()
    keeps_axes: bool = True

    @property
    def is_reshape(self) -> bool:
        return self.node.op_type in RESHAPES


def piece_of(node: Node) -> Piece | None:
    if node.op_type in REDUCTIONS:
        piece = _reduction(node) if is_readable(node.operands[0]) and not is_left(node) else None
    else:
        term = reshaped(node) if node.op_type in RESHAPES else term_of(node)
        piece = Piece(node, node.output, term, node.output.shape) if term else None
    return piece if piece and 0 not in piece.shape and len(piece.shape) < MAX_RANK else None


def are_alike(first: Shape, second: Shape) -> bool:
    """Two symbols are likely to be one size. If they aren't, the kernel broadcasts."""
    pairs = zip(first, second, strict=False)
    alike = (a == b or not (isinstance(a, int) or isinstance(b, int)) for a, b in pairs)
    return len(first) == len(second) and all(alike)


def reshaped(node: Node) -> Term | None:
    """A reshape between fixed shapes changes no element's place."""
    x, y = node.operands[0], node.output
    if is_left(node) or not is_readable(x) or not x.type.size or x.type.size != y.type.size:
        return None
    return leaf(x)


def _reduction(node: Node) -> Piece | None:
    x, op, shape = leaf(node.operands[0]), REDUCTIONS[node.op_type], node.operands[0].shape
    if not (axes := frozenset(node.reduced_axes() or ())):
        return None
    sizes = static([shape[axis] for axis in axes])
    count = None if sizes is None else math.prod(sizes)
    if x.type in (f32, f64):
        if op in ("add", "mean") and not may_round(node):
            return None
    elif op == "mean" or x.type.kind not in "iu":
        return None
    elif op == "add" and not (count and (x.range * count).fits(node.output.dtype)):
        return None  # onnxruntime saturates a sum.
    return Piece(node, node.output, x, shape, op, axes, bool(node.attributes["keepdims"]))


def can_decompose(node: Node) -> bool:
    """Whether it is a normalization of which every step will be a piece."""
    if node.op_type not in NORMALIZATIONS or is_left(node) or len(node.ir.outputs) > 1:
        return False
    x, *vectors = node.operands
    if not all(is_readable(v) and v.dtype == np.float32 for v in (x, *vectors)):
        return False
    is_single = node.attributes.get("stash_type", 1) == 1
    fits = all(x.shape[x.ndim - v.ndim :] == v.shape for v in vectors)
    return is_single and fits and 0 < x.ndim < MAX_RANK and may_round(node)


def decompose_in_place(scope: Scope, node: Node) -> None:
    editor = scope.editor
    if found := captures(_CENTRED, node, node.output):
        x, centring = found["x"], node.ir.predecessors()
        normalized = range(node.attributes["axis"] % x.ndim, x.ndim)
        if sorted(known(found["axes"], "axes") % x.ndim) == [*normalized]:
            node.ir.replace_input_with(0, x.ir)
            editor.remove_unread(centring)
    with scope.before(node) as added, editor.named(title(node)):
        results = decompose(node) or ()
        for old, new in zip(node.outputs, results, strict=True):
            editor.replace(old, new)
    for step in added:
        set_covers(step, [node.ir.op_type] if step is results[0].ir.producer() else [])
    editor.remove_unread(added)
