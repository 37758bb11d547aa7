"""Growing regions: sets of pieces of one size, which one pass over memory computes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import dependencies
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import Shape, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.targets.native import costs
from onnx_ferry.targets.native.elementwise import is_elementwise
from onnx_ferry.targets.native.kernels import is_left, is_stand_in, kernel_of, leave
from onnx_ferry.targets.native.launches import add_region
from onnx_ferry.targets.native.movement import movement
from onnx_ferry.targets.native.pieces import (
    Piece,
    are_alike,
    can_decompose,
    decompose_in_place,
    piece_of,
)
from onnx_ferry.targets.native.rows import fuse_rows
from onnx_ferry.targets.native.terms import Term

_MOST_TENSORS: Final = 62
"""The kernel has a word of bits for them."""
_MOST_PIECES: Final = 128


@dataclass(eq=False)
class _Region:
    level: int
    """Edges between regions all go to a lower level, so none depends on itself."""
    pieces: list[Piece] = field(default_factory=list)
    frames: set[Shape] = field(default_factory=set)
    """The fixed shapes of the pieces that broadcast or reduce, and the symbolic ones of results.
    Any other piece only needs the same size, or broadcasts to a result."""
    axes: set[frozenset[int]] = field(default_factory=set)
    inputs: set[Value | Term] = field(default_factory=set)
    """The tensors and arrays that it reads from outside."""
    results: int = 0

    def absorb(self, others: Sequence["_Region"]) -> bool:
        """Unless the union would be no region."""
        frames, axes, inputs = set(self.frames), set(self.axes), set(self.inputs)
        for other in others:
            frames, axes = frames | other.frames, axes | other.axes
            inputs |= other.inputs
        inputs.discard(self.pieces[0].output)
        results = self.results + sum(other.results for other in others)
        count = len(self.pieces) + sum(len(other.pieces) for other in others)
        if len(frames) > 1 or len(axes) > 1:
            return False
        if len(inputs) + results > _MOST_TENSORS or count > _MOST_PIECES:
            return False
        self.frames, self.axes, self.inputs, self.results = frames, axes, inputs, results
        self.pieces += (piece for other in others for piece in other.pieces)
        return True


def fuse_regions(scope: Scope) -> bool:
    costs.leave_to_convolutions(scope)
    nodes = scope.nodes()
    elementwise = [node for node in nodes if is_elementwise(node) and not is_left(node)]
    if not any(map(kernel_of, nodes)) and not costs.regions_pay(scope, elementwise):
        leave(elementwise, costs.TOO_SMALL)
        return False
    has_rows = fuse_rows(scope)
    for node in scope.nodes():
        if can_decompose(node) and costs.normalization_pays(node):
            decompose_in_place(scope, node)
    nodes = scope.nodes()
    pieces = {node: piece for node in nodes if (piece := piece_of(node))}
    order = {node: index for index, node in enumerate(nodes)}
    regions = _grow(scope, nodes, pieces)
    for region in regions:
        region.pieces.sort(key=lambda piece: order[piece.node])
        region.pieces = _without_outer_reshapes(scope, region.pieces)
    has_kernels = any(map(kernel_of, nodes))
    taken = {x.node for region in regions if len(region.pieces) > 1 for x in region.pieces}
    for region in sorted((x for x in regions if x.pieces), key=lambda x: order[x.pieces[0].node]):
        if _gains(scope, region.pieces, taken, has_kernels):
            taken.add(region.pieces[0].node)
    regions = [x for x in regions if x.pieces and x.pieces[0].node in taken]
    for region in sorted(regions, key=lambda region: region.level):  # Terms name the old values.
        with scope.before(region.pieces[-1].node):
            add_region(scope, region.pieces, next(iter(region.frames), region.pieces[0].shape))
    return has_rows or bool(regions)


def _gains(scope: Scope, pieces: Sequence[Piece], taken: set[Node], has_kernels: bool) -> bool:
    """One standard node is no faster as a kernel, unless it then joins a sequence."""
    node = pieces[0].node
    if len(pieces) > 1 or is_stand_in(node) or node.operator:
        return True
    if node.op_type == "QuantizeLinear" and (taken or has_kernels):
        return True  # onnxruntime would move it up to a kernel's output, and lose that one's type.
    before = [scope.producer(x) for x in node.operands]
    before += [scope.producer(x.operands[0]) for x in before if x and x.op_type in RESHAPES]
    near = [*filter(None, before), *scope.readers(node.output)]
    gains = any(kernel_of(x) or x.operator or is_stand_in(x) or x in taken for x in near)
    if not (gains := gains or (bool(taken) and any(map(movement, near)))):
        leave([node], costs.ALONE)
    return gains


def _grow(scope: Scope, nodes: Sequence[Node], pieces: dict[Node, Piece]) -> list[_Region]:
    """From the end, so that a piece joins its earliest readers, and narrow tensors are stored."""
    regions: dict[Node, _Region] = {}
    after: dict[object, int] = {}  # The least level of a value's producer, outside regions.
    for node in reversed(nodes):
        piece, joinable = pieces.get(node), dict[_Region, bool]()
        level = max((after.get(value, 0) for value in node.ir.outputs), default=0)
        for reader in (x for y in node.outputs for x in scope.readers(y) if x in regions):
            fuses = piece is not None and _can_feed(piece, pieces[reader])
            level = max(level, regions[reader].level + (not fuses))
            joinable[regions[reader]] = fuses and joinable.get(regions[reader], True)
        if piece is None:
            after.update((x, max(after.get(x, 0), level + 1)) for x in dependencies(node.ir))
            continue
        others = [region for region, fuses in joinable.items() if fuses and region.level == level]
        inner = {x for x in scope.readers(piece.output) if regions.get(x) in others}
        region = _alone(piece, level, scope.is_needed_beyond(piece.output, inner))
        if not region.absorb(others):
            region = _alone(piece, level + 1, is_result=True)
        regions.update((x.node, region) for x in region.pieces)
    return list(dict.fromkeys(regions.values()))


def _can_feed(piece: Piece, reader: Piece) -> bool:
    if piece.reduction or reader.is_reshape:
        return not piece.reduction
    return are_alike(piece.shape, reader.shape)


def _alone(piece: Piece, level: int, is_result: bool) -> _Region:
    leaves = [x for x in piece.term.leaves() if x.op != "literal"]
    leaves = [x for x in leaves if x.op == "tensor" or x.leaf.size > 1]
    broadcasts = any(x.leaf.shape != piece.shape for x in leaves if x.op != "table")
    is_fixed = static(piece.shape) is not None
    is_framed = piece.reduction or (broadcasts and not piece.is_reshape if is_fixed else is_result)
    return _Region(
        level,
        [piece],
        {piece.shape} if is_framed else set(),
        {piece.axes} if piece.reduction else set(),
        {x.leaf if x.op == "tensor" else x for x in leaves},
        is_result,
    )


def _without_outer_reshapes(scope: Scope, pieces: Iterable[Piece]) -> list[Piece]:
    """Those cost onnxruntime no copy."""
    inner: dict[Node, Piece] = {}
    for piece in pieces:
        if not piece.is_reshape or scope.producer(piece.node.operands[0]) in inner:
            inner[piece.node] = piece
    for node, piece in reversed([*inner.items()]):
        if piece.is_reshape and inner.keys().isdisjoint(scope.readers(piece.output)):
            del inner[node]
    return list(inner.values())
