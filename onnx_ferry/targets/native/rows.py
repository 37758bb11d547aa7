"""Regions that reduce whole rows and go on with the results: normalizations, however spelled."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.tensor_type import Shape
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.compiler.types import f32
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.targets.native.elementwise import is_elementwise, is_readable, leaf, may_round
from onnx_ferry.targets.native.kernels import is_left
from onnx_ferry.targets.native.launches import add_region
from onnx_ferry.targets.native.pieces import REDUCTIONS, Piece, are_alike, piece_of
from onnx_ferry.targets.native.terms import Term

_SHORTEST_ROW: Final = 24
"""Shorter ones are better reduced by a region of their own, which then fills vectors with rows."""
_MOST_PIECES: Final = 20
_MOST_OPERANDS: Final = 3


def _softmax(node: Node, x: Term) -> Term:
    """The peak ignores a NaN, which spoils the sum anyway."""
    powers = (x - x.apply("row_peak")).apply("decay")
    return powers * (1.0 / powers.apply("row_add"))


def _log_softmax(node: Node, x: Term) -> Term:
    shifted = x - x.apply("row_peak")
    return shifted - shifted.apply("decay").apply("row_add").apply("log")


def _by_root(node: Node, x: Term, scale: Term) -> Term:
    mean = (x * x).apply("row_mean") + np.float32(node.attributes["epsilon"])
    return x * (1.0 / mean.apply("sqrt")) * scale


def _by_layer(node: Node, x: Term, scale: Term, bias: Term | None = None) -> Term:
    y = _by_root(node, x - x.apply("row_mean"), scale)
    return y + bias if bias else y


WHOLE: Final[dict[str | None, Callable[..., Term]]] = {
    "LayerNormalization": _by_layer,
    "LogSoftmax": _log_softmax,
    "RMSNormalization": _by_root,
    "Softmax": _softmax,
}


def row_piece(node: Node) -> Piece | None:
    """An element-wise node, or one that reduces or normalizes along the last axis."""
    if is_elementwise(node):
        return piece_of(node)
    if node.op_type in REDUCTIONS:
        piece = piece_of(node)
        if not piece or piece.term.type != f32 or piece.axes != {len(piece.shape) - 1}:
            return None
        if not piece.keeps_axes or piece.shape[-1] == 1:
            return None
        term = piece.term.apply(f"row_{piece.reduction}")
        return replace(piece, term=term, shape=node.output.shape, reduction=None, axes=frozenset())
    if node.op_type not in WHOLE or is_left(node) or len(node.ir.outputs) > 1:
        return None
    x, *vectors = node.operands
    if not all(is_readable(v) and v.dtype == np.float32 for v in (x, *vectors)):
        return None
    if not 0 < x.ndim < MAX_RANK or node.attributes["axis"] not in (-1, x.ndim - 1):
        return None
    if node.attributes.get("stash_type", 1) != 1 or any(v.shape != x.shape[-1:] for v in vectors):
        return None
    if 0 in x.shape or x.shape[-1] == 1 or not may_round(node):
        return None
    return Piece(node, node.output, WHOLE[node.op_type](node, *map(leaf, node.operands)), x.shape)


def fuse_rows(scope: Scope) -> bool:
    order = {node: index for index, node in enumerate(scope.nodes())}
    changed = False
    for node in [x for x in order if x.op_type in WHOLE or x.op_type in REDUCTIONS]:
        if node.ir.graph is not None and (pieces := _grow(scope, node, order)):
            with scope.before(node) as added:
                add_region(scope, pieces, pieces[-1].shape)
            order |= {scope.editor.node(x): order[node] for x in added}
            changed = True
    return changed


def _grow(scope: Scope, seed: Node, order: Mapping[Node, int]) -> list[Piece]:
    """All that it reads is made before the `seed`, and all that reads it comes after."""
    if not (first := row_piece(seed)):
        return []
    frame, start = seed.operands[0].shape, order[seed]
    if None in frame or (isinstance(frame[-1], int) and frame[-1] < _SHORTEST_ROW):
        return []
    pieces = {seed: first}

    def is_at_hand(x: Value) -> bool:
        producer = scope.producer(x)
        is_made = producer is None or producer in pieces or order[producer] < start
        return is_made and x.ndim > 0  # onnxruntime takes any array for a scalar.

    def take(node: Node, *shapes: Shape) -> bool:
        if len(pieces) == _MOST_PIECES or len(node.operands) > _MOST_OPERANDS:
            return False
        if not (piece := row_piece(node)) or piece.shape not in shapes:
            return False
        leaves = [x.leaf for x in piece.term.leaves() if x.op in ("constant", "tensor")]
        fits = all(is_at_hand(x) for x in leaves if isinstance(x, Value))
        if fits := fits and all(x.shape[-1:] in ((), (1,), frame[-1:]) for x in leaves):
            pieces[node] = piece
        return fits

    near = *scope.readers(seed.operands[0]), *scope.readers(seed.output)
    pending = {node for node in near if order[node] > start}
    while pending:
        pending.remove(node := min(pending, key=order.__getitem__))
        if take(node, frame, (*frame[:-1], 1)):
            pending.update(scope.readers(node.output))
    while pieces and (last := [*pieces.values()][-1]).shape != frame:
        del pieces[last.node]
    if any(x.shape != frame and scope.is_needed_beyond(x.output, pieces) for x in pieces.values()):
        return []
    inputs = [x for node in pieces for x in node.operands]
    for x in inputs:
        before = scope.producer(x)
        if before is None or before in pieces or not is_elementwise(before) or not is_readable(x):
            continue
        if x.shape == frame:
            is_free = all(y in pieces or order[y] > start for y in scope.readers(x))
            is_free &= all(y.graph is scope.graph for y in x.ir.consumers())
        else:
            is_free = are_alike(x.shape, frame) and not scope.is_needed_beyond(x, pieces)
        if is_free and take(before, x.shape):
            inputs += before.operands
    return sorted(pieces.values(), key=lambda piece: order[piece.node])
