"""Fewer axes, for a target whose kernels take only so many."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.graphs.decompositions.steps import known, transposed
from onnx_ferry.graphs.rewriting.commuting import Commutation, commutation
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import permutation_of
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.types.families import ELEMENTWISE, REDUCTIONS, RESHAPES
from onnx_ferry.graphs.types.permutations import broadcast, permuted
from onnx_ferry.graphs.types.tensor_type import Shape, static
from onnx_ferry.graphs.value import Value

_Groups = Sequence[Sequence[int]]
_ALONG_AXES: Final = "ArgMax ArgMin Concat Expand MatMul Pad Slice Split Tile".split()


def literal_shape(shape: Shape) -> list[int] | None:
    """As the target of a reshape, in which one symbolic size can be -1."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    return sizes if sizes.count(-1) + (-1 in sizes and 0 in sizes) <= 1 else None


def with_at_most(axes: int) -> Lowerings:
    """Neighbouring axes that a node treats alike become one, between reshapes."""
    rules = Lowerings()

    def has_more(node: Node) -> bool:
        values = (*node.operands, *node.outputs)
        if not all(x.is_tensor and x.type.shape is not None for x in values):
            return False
        is_literal = all(literal_shape(y.shape) is not None for y in node.outputs)
        return is_literal and max(x.ndim for x in values) > axes

    rules.add(*ELEMENTWISE - RESHAPES, *REDUCTIONS, *_ALONG_AXES)(
        lambda node: _merged(node) if has_more(node) else None
    )
    rules.add("Transpose")(
        lambda node: (
            _transposed(node.operands[0], permutation_of(node.ir) or (), axes)
            if has_more(node)
            else None
        )
    )
    rules.add("Gather")(lambda node: _gathered(node) if has_more(node) else None)
    return rules


def _merged(node: Node) -> Sequence[Value] | None:
    name, inputs = node.op_type, node.inputs
    rank = max(x.ndim for x in (*node.operands, node.output))
    how = commutation(node.ir)
    if name in ("Expand", "MatMul", "Tile"):
        how = Commutation(rank, (0, 1) if name == "MatMul" else (0,))
    if how is None or (name == "Tile" and node.constant(1) is None):
        return None
    if how.pads is not None and node.constant(how.pads) is None:
        return None
    shapes = {index: broadcast(node.operands[index].shape, rank) for index in how.inputs}
    roles = _roles(node, how, [*shapes.values()])
    kept = [axis for axis in range(rank) if roles[axis] is not None] or [0]
    groups = [list(group) for _, group in itertools.groupby(kept, roles.__getitem__)]
    targets = {index: literal_shape(_grouped(shape, groups)) for index, shape in shapes.items()}
    if len(groups) == rank or None in targets.values():
        return None
    for index, x in enumerate(inputs):
        if x is not None and (index in targets or (name in ELEMENTWISE and x.ndim)):
            inputs[index] = x.reshape(targets.get(index) or [])
    places = {axis: place for place, group in enumerate(groups) for axis in group}
    for index, axes in how.axes.items():
        inputs += [None] * (index + 1 - len(inputs))
        named = dict.fromkeys(places[axis % rank] for axis in axes)
        inputs[index] = node.builder.vector(*named).astype(node.operands[1].dtype)
    firsts = [group[0] for group in groups]
    if name == "Pad":
        inputs[1] = node.builder.constant(
            known(inputs[1], "pads").reshape(2, -1)[:, firsts].ravel()
        )
    elif name == "Tile":
        inputs[1] = node.builder.constant(known(inputs[1], "repeats")[firsts])
    elif name == "Expand":
        target = node.op.Pad(node.operands[1], [rank - node.operands[1].static_shape[0], 0], 1)
        sizes = zip(_grouped(node.output.shape, groups), firsts, strict=True)
        parts = (n if isinstance(n, int) else target[axis : axis + 1] for n, axis in sizes)
        inputs[1] = node.builder.vector(*parts)
    changes = {} if how.axis is None else {"axis": places[how.axis % rank]}
    results = zip(node.again(*inputs, **changes), node.outputs, strict=True)
    return [new.reshape(literal_shape(old.shape) or []) for new, old in results]


def _roles(node: Node, how: Commutation, shapes: Sequence[Shape]) -> list[Hashable]:
    """For each axis, how the node treats it. None if it is 1 throughout."""
    rank = len(shapes[0]) if shapes else how.rank
    if node.op_type == "Expand":
        shapes = [*shapes, node.output.shape]
    # Sizes that aren't known may be 1 in one operand only.
    roles: list[Hashable] = [
        None
        if {*sizes} <= {1}
        else tuple(
            size == 1 if isinstance(size, int) or len(sizes) == 1 else axis + 2 for size in sizes
        )
        for axis, sizes in enumerate(zip(*shapes, strict=True) if shapes else [()] * rank)
    ]
    own = [axis for axes in how.axes.values() for axis in axes]
    own += [] if how.axis is None else [how.axis]
    if node.op_type == "MatMul":
        own = [-2, -1]
    elif node.op_type == "Pad":
        own = np.flatnonzero(known(node.input(1), "pads").reshape(2, -1).any(0)).tolist()
    elif node.op_type == "Tile":
        own = np.flatnonzero(known(node.input(1), "repeats") != 1).tolist()
    for axis in own:
        roles[axis] = "reduced" if node.op_type in REDUCTIONS else axis % rank
    return roles


def _grouped(shape: Shape, groups: _Groups) -> Shape:
    parts = (static([shape[axis] for axis in group]) for group in groups)
    return tuple(None if sizes is None else math.prod(sizes) for sizes in parts)


def _gathered(node: Node) -> Value | None:
    x, indices = node.operands
    axis = node.attributes["axis"] % x.ndim
    groups = [group for group in (range(axis), [axis], range(axis + 1, x.ndim)) if group]
    sizes = literal_shape(_grouped(x.shape, groups))
    if sizes is None or literal_shape(_grouped(indices.shape, [range(indices.ndim)])) is None:
        return None
    y = node.op.Gather(x.reshape(sizes), indices.reshape([-1]), axis=int(axis > 0))
    return y.reshape(literal_shape(node.output.shape) or [])


def _transposed(x: Value, perm: Sequence[int], most: int) -> Value | None:
    """Axes that stay neighbours move as one. Of too many, two blocks change places at a time."""
    long = [axis for axis in range(x.ndim) if x.shape[axis] != 1]
    runs = _runs([long.index(axis) for axis in perm if axis in long])
    stored, shape = sorted(runs), literal_shape(permuted(x.shape, tuple(perm)) or ())
    sizes = literal_shape(_grouped(tuple(x.shape[axis] for axis in long), stored))
    if sizes is None or shape is None:
        return None
    x, order = x.reshape(sizes), [*map(stored.index, runs)]
    if len(order) <= most:
        return transposed(x, order).reshape(shape)
    axes = list(range(len(order)))
    swaps = (
        axes[:a] + axes[b:c] + axes[a:b] + axes[c:]
        for a, b, c in itertools.combinations(range(len(order) + 1), 3)
    )
    swap = min(swaps, key=lambda swap: len(_runs([*map(swap.index, order)])))
    y = _transposed(x, swap, most)
    y = None if y is None else _transposed(y, [*map(swap.index, order)], most)
    return None if y is None else y.reshape(shape)


def _runs(perm: Sequence[int]) -> list[list[int]]:
    """`perm`, cut where it doesn't count up."""
    cuts = np.flatnonzero(np.diff(perm) != 1) + 1
    return [run.tolist() for run in np.split(np.array(perm, int), cuts) if run.size]
