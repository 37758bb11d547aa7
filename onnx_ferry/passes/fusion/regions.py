"""Growing regions: sets of pieces of one size, which one pass over memory computes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final

from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import Dim, Shape, static
from onnx_ferry.ops.rescale import Rescale
from onnx_ferry.passes.fusion.launches import region_nodes
from onnx_ferry.passes.fusion.meanings import OLDEST_OPSET, is_elementwise
from onnx_ferry.passes.fusion.movement import movement
from onnx_ferry.passes.fusion.pieces import Piece, expansion_of, piece_of
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.rivals import left_to_onnxruntime
from onnx_ferry.passes.fusion.terms import Term

LEAST_WORK = 24
"""In the time of a node on a tiny tensor. Less than this in a graph is not worth a compilation."""
_ELEMENTS_A_NODE: Final = 1024
_SYMBOLIC_SIZE: Final = 1 << 14
_SHORT_RUN: Final = 8
_MOST_TENSORS: Final = 62
"""The kernel has a word of bits for them."""
_MOST_PIECES: Final = 128


@dataclass(eq=False)
class _Region:
    level: int
    """Edges between regions all go to a lower level, so none depends on itself."""
    pieces: list[Piece] = field(default_factory=list)
    frames: set[Shape] = field(default_factory=set)
    """The shapes of the pieces that broadcast or reduce. The others only need the same size."""
    axes: set[frozenset[int]] = field(default_factory=set)
    operands: set[str | Term] = field(default_factory=set)
    """The tensors and arrays that its pieces read."""

    def joined(self, plan: Plan, others: Iterable["_Region"]) -> "_Region | None":
        union = _Region(self.level)
        for region in (self, *others):
            union.pieces += region.pieces
            union.frames |= region.frames
            union.axes |= region.axes
            union.operands |= region.operands
        agrees = len(union.frames) <= 1 and len(union.axes) <= 1
        return union if agrees and union.is_small(plan) else None

    def is_small(self, plan: Plan) -> bool:
        if len(self.operands) + len(self.pieces) <= _MOST_TENSORS:
            return True
        nodes = {piece.node for piece in self.pieces}
        inputs = self.operands - {piece.output for piece in self.pieces}
        outputs = sum(plan.is_needed_beyond(piece.output, nodes) for piece in self.pieces)
        return len(inputs) + outputs <= _MOST_TENSORS and len(nodes) <= _MOST_PIECES


def fuse_regions(plan: Plan) -> None:
    nodes = plan.nodes()
    if plan.opset < OLDEST_OPSET or not _is_worth_compiling(plan, nodes):
        return
    pieces = _pieces(plan, nodes)
    order = {node: index for index, node in enumerate(plan.nodes())}
    regions = _grow(plan, list(order), pieces)
    for region in regions:
        region.pieces.sort(key=lambda piece: order[piece.node])
        region.pieces = _without_outer_reshapes(plan, region.pieces)
    taken = {x.node for region in regions if len(region.pieces) > 1 for x in region.pieces}
    for region in regions:
        members = [piece.node for piece in region.pieces]
        if len(members) > 1 or (members and _gains_alone(plan, members[0], taken)):
            frame = next(iter(region.frames), region.pieces[0].shape)
            plan.replace(members, region_nodes(plan, region.pieces, frame))


def _is_worth_compiling(plan: Plan, nodes: list[Node]) -> bool:
    work = 0.0
    for node in nodes:
        if node.launch:
            return True
        if is_elementwise(node) and node.outputs and not plan.is_folded(node.outputs[0]):
            size = plan.types[node.outputs[0]].size if node.outputs[0] in plan.types else 0
            work += 1 + (_SYMBOLIC_SIZE if size is None else size) / _ELEMENTS_A_NODE
    return work * plan.repeats >= LEAST_WORK


def _gains_alone(plan: Plan, node: Node, taken: set[Node]) -> bool:
    """One standard node is no faster as a kernel, unless it then joins a sequence."""
    if isinstance(node.operator, Rescale):
        return not _has_short_runs(plan, node, node.operator.axis)
    if node.operator or node.proto is None:
        return True
    before = [plan.producer(name) for name in node.inputs]
    before += [plan.producer(x.inputs[0]) for x in before if x and x.op_type in RESHAPES]
    near = [*filter(None, before), *plan.readers(node.outputs[0])]
    if any(x.launch or x.operator or x in taken for x in near):
        return True
    return bool(taken) and any(movement(plan, x) for x in near)


def _has_short_runs(plan: Plan, rescale: Node, axis: int) -> bool:
    """Rescale's own kernel fills its vectors even where channels change every few elements."""
    x, *vectors = (plan.types[name] for name in rescale.inputs)
    if vectors[0].dtype.kind == "f" or all(vector.size == 1 for vector in vectors):
        return False
    sizes = static((x.shape or ())[axis:]) or (_SHORT_RUN,)
    run = math.prod(sizes[1:]) if math.prod(sizes[1:]) > 1 else sizes[0]
    return run < _SHORT_RUN and (x.size or _SYMBOLIC_SIZE) > _ELEMENTS_A_NODE


def _pieces(plan: Plan, nodes: list[Node]) -> dict[Node, Piece]:
    pieces: dict[Node, Piece] = {}
    left = left_to_onnxruntime(plan, nodes)
    for node in nodes:
        if node in left or not node.outputs or not plan.is_needed_beyond(node.outputs[0], ()):
            continue
        if expansion := expansion_of(plan, node):
            old, new = expansion
            plan.replace(old, [piece.node for piece in new])
            new[-1].node.parts = old
            pieces.update((piece.node, piece) for piece in new)
        elif (piece := piece_of(plan, node)) and 0 not in piece.shape:
            pieces[node] = piece
    return pieces


def _grow(plan: Plan, nodes: list[Node], pieces: dict[Node, Piece]) -> list[_Region]:
    """From the end, so that a piece joins its earliest readers, and narrow tensors are stored."""
    shapes = _named_shapes(plan, [pieces[node] for node in nodes if node in pieces])
    regions: dict[Node, _Region] = {}
    levels: dict[Node, int] = {}
    after_captors: dict[str, int] = {}
    for node in reversed(nodes):
        piece, level, joinable = pieces.get(node), 0, []
        readers = [x for name in filter(None, node.outputs) for x in plan.readers(name)]
        for reader in readers:
            fuses = piece and not piece.reduction and reader in regions
            if fuses and (pieces[reader].is_reshape or shapes[reader] == shapes[node]):
                joinable.append(regions[reader])
                level = max(level, levels[reader])
            else:
                level = max(level, levels.get(reader, 0) + 1)
        level = max([level, *(after_captors.get(name, 0) for name in node.outputs)])
        if piece:
            own = _alone(plan, piece, level)
            region = own.joined(plan, dict.fromkeys(x for x in joinable if x.level == level))
            if region is None:
                region, own.level = own, level + 1
            regions.update((x.node, region) for x in region.pieces)
            level = region.level
        levels[node] = level
        after_captors.update((x, max(after_captors.get(x, 0), level + 1)) for x in node.captured)
    return list(dict.fromkeys(reversed(regions.values())))


def _alone(plan: Plan, piece: Piece, level: int) -> _Region:
    leaves = [x for x in piece.term.leaves() if x.op != "literal"]
    shapes = [plan.shape(x.leaf) for x in leaves if x.op == "tensor" and not piece.is_reshape]
    shapes += [x.leaf.shape for x in leaves if x.op == "constant" and x.leaf.size > 1]
    framed = piece.reduction or any(shape != piece.shape for shape in shapes)
    return _Region(
        level,
        [piece],
        {piece.shape} if framed and static(piece.shape) is not None else set(),
        {piece.axes} if piece.reduction else set(),
        {x.leaf if x.op == "tensor" else x for x in leaves if x.op == "tensor" or x.leaf.size > 1},
    )


def _named_shapes(plan: Plan, pieces: list[Piece]) -> dict[Node, Shape]:
    """Each piece's shape, in which two unknown sizes are equal only if broadcasting makes them."""
    shapes: dict[Node, Shape] = {}
    computed: dict[str, Shape] = {}

    def shape_of(name: str) -> Shape:
        sizes = enumerate(plan.shape(name) or ())
        return computed.get(name) or tuple(f"{name}/{i}" if x is None else x for i, x in sizes)

    for piece in pieces:
        shape: list[Dim] = list(piece.shape)
        for axis in range(-len(shape), 0):
            if not isinstance(shape[axis], int):
                operands = map(shape_of, piece.node.inputs[: 1 if piece.reduction else None])
                met = {x[axis] for x in operands if len(x) >= -axis} - {1}
                shape[axis] = met.pop() if len(met) == 1 else f"{piece.output}/{axis}"
        shapes[piece.node] = tuple(shape)
        if not piece.reduction:
            computed[piece.output] = tuple(shape)
    return shapes


def _without_outer_reshapes(plan: Plan, pieces: list[Piece]) -> list[Piece]:
    """Those cost onnxruntime no copy."""
    inner: dict[Node, Piece] = {}
    for piece in pieces:
        if not piece.is_reshape or plan.producer(piece.node.inputs[0]) in inner:
            inner[piece.node] = piece
    for node, piece in reversed([*inner.items()]):
        if piece.is_reshape and inner.keys().isdisjoint(plan.readers(piece.output)):
            del inner[node]
    return list(inner.values())
