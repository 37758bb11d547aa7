"""Attention: two matrix products, with nodes between them that work on each row of the first.

No spelling is listed. Scales, masks, Softmax and its guards are whatever program those nodes make.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.kernels.abi import MAX_RANK, launch
from onnx_ferry.ops.kernels.programs import Kind
from onnx_ferry.ops.kernels.transformers.layouts import ATTENTION
from onnx_ferry.targets.native import costs
from onnx_ferry.targets.native.elementwise import is_elementwise, is_readable
from onnx_ferry.targets.native.kernels import add_kernel, is_left, replace
from onnx_ferry.targets.native.pieces import Piece
from onnx_ferry.targets.native.rows import row_piece
from onnx_ferry.targets.native.terms import Assembly, Term, bits_of
from onnx_ferry.targets.native.views import View, converted, is_conversion, scaling_of, view_of

_MOST_PIECES: Final = 24


@dataclass(frozen=True)
class _Attention:
    first: Node
    pieces: Sequence[Piece]
    last: Node


def fuse_attention(scope: Scope) -> bool:
    order = {node: index for index, node in enumerate(scope.nodes())}
    found = [x for node in order if _is_product(node) and (x := _follow(scope, node, order))]
    if not costs.regions_pay(scope, [y for x in found for y in (x.first, x.last)]):
        return False
    for attention in found:
        # Two may share a product. Pieces name values, which an earlier kernel may have replaced.
        if attention.first.ir.graph and (fresh := _follow(scope, attention.first, order)):
            _add_kernel(scope, fresh)
    return bool(found)


def _is_product(node: Node) -> bool:
    if node.op_type != "MatMul" or is_left(node) or not all(map(is_readable, node.operands)):
        return False
    are_matrices = all(1 < x.ndim < MAX_RANK and x.dtype == np.float32 for x in node.operands)
    return are_matrices and node.operands[1].constant is None


def _follow(scope: Scope, first: Node, order: Mapping[Node, int]) -> _Attention | None:
    """From a product, through all that reads its result, to one that alone reads any of theirs."""
    pieces: dict[Node, Piece] = {}
    pending = set(scope.readers(first.output))
    while pending <= order.keys() and pending and len(pieces) < _MOST_PIECES:
        pending.remove(node := min(pending, key=order.__getitem__))
        if not (piece := row_piece(node)):
            break
        pieces[node] = piece
        pending.update(scope.readers(node.output))
    else:
        return None
    if not pieces or not _is_product(node):
        return None
    inner, (weights, values) = [first.output, *(x.output for x in pieces.values())], node.operands
    if weights is not inner[-1] or values in set(inner):
        return None
    if any(scope.is_needed_beyond(x, {*pieces, node}) for x in inner):
        return None
    # A row must not be reduced before a mask has widened it.
    lengths = {x.operands[0].shape[-1] for x in pieces if not is_elementwise(x)}
    leaves = (leaf for x in pieces.values() for leaf in x.term.leaves())
    if lengths != {weights.shape[-1]} or None in lengths or not all(map(_is_mask, leaves)):
        return None
    return _Attention(first, [*pieces.values()], node)


def _is_mask(leaf: Term) -> bool:
    """onnxruntime takes any array for an input that is stated to be a scalar."""
    return leaf.op != "tensor" or leaf.leaf.ndim > 0


def _add_kernel(scope: Scope, attention: _Attention) -> None:
    first, pieces, last = attention.first, attention.pieces, attention.last
    views = [
        view_of(scope, first.operands[0], _has_contiguous_rows),
        view_of(scope, first.operands[1], _can_be_packed),
        view_of(scope, last.operands[1], lambda x: _can_be_packed(x) and x.factor == 1),
    ]
    parts = [first, *(x.node for x in pieces), last]
    scores, factor = first.output, views[0].factor * views[1].factor
    if scope.sole_reader(scores) and (scaling := scaling_of(pieces[0].node)):
        scores, factor, pieces = pieces[0].output, factor * scaling[1], pieces[1:]

    def kind_of(leaf: Term) -> Kind:
        return "tensor" if leaf.leaf is scores or leaf.leaf.shape[-1:] not in ((), (1,)) else "row"

    assembly = Assembly(kind_of)
    program = assembly.program({x.output: x.term for x in pieces}, [pieces[-1].output])
    tensors = [x for x in assembly.sources if not isinstance(x, int)]
    place = next(index for index, x in enumerate(tensors) if x is scores)
    result, rank = last.output, last.output.ndim
    order: Sequence[int] = range(rank)
    after, rounding = scope.sole_reader(result), None
    if after and is_conversion(after) and not is_left(after):
        after, rounding = scope.sole_reader(after.output), after
    if after and not is_left(after) and (perm := permutation_of(after.ir)) and perm[-1] == rank - 1:
        result, order, parts = after.output, perm, [*parts, after]
    else:
        rounding = None
    with scope.before(parts[-1]):
        views = [view.converted() for view in views]
        for operand, x in zip(program.operands, assembly.sources, strict=True):
            if not isinstance(x, int) and x is not scores:
                whole = View.table if operand.kind == "table" else View.whole
                views.append(whole(scope.editor.value(x)))
        words = [*order, *(word for view in views for word in view.parameters(rank))]
        header = rank, bits_of(np.array(factor, np.float32)), place
        scalars = (x for x in assembly.sources if isinstance(x, int))
        start = ATTENTION.itemsize // 8 + len(words)
        kernel = launch("transformers.attention", (), *header, start, *words, *scalars)
        kernel = dataclasses.replace(kernel, callees=(launch("sweeps", (program,)).kernel,))
        inputs = [scope.editor.lookup(scope.editor.use(view.source)) for view in views]
        parts += (node for view in views for node in view.nodes)
        types = [TensorType(last.output.dtype, result.shape)]
        (y,) = add_kernel("Layer", kernel, inputs, types, parts, _products(attention))
        replace(scope.editor, [result], [converted(y, rounding) if rounding else y])


def _has_contiguous_rows(view: View) -> bool:
    return view.is_contiguous(-1) and view.axes[-2].repeats == 1


def _can_be_packed(view: View) -> bool:
    return _has_contiguous_rows(view) or (view.is_contiguous(-2) and view.axes[-1].repeats == 1)


def _products(attention: _Attention) -> int:
    """Of fixed sizes. Any other makes a kernel's work infinite anyway."""
    pairs = ((x.output, x.operands[0].shape[-1]) for x in (attention.first, attention.last))
    return sum((y.type.size or 0) * terms for y, terms in pairs if isinstance(terms, int))
