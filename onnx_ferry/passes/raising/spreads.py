"""The indices of a GatherElements or ScatterElements, where they are copies of a smaller tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx_ferry.graphs.building.control_flow import cond
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import integers, rank_of, shape_of
from onnx_ferry.graphs.types.tensor_type import Shape
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.raising.origins import origin, same_sizes


@dataclass(frozen=True)
class Spread:
    """`compact`, broadcast to `sizes`. Both are new nodes, which go again if nothing reads them."""

    compact: Value
    sizes: Value
    shape: Shape
    """What is known of `sizes` now."""

    def along(self, axes: Sequence[int]) -> Value:
        """The indices with only these axes, which are all that they vary on."""
        op, compact = self.compact.builder.op, self.compact
        dropped = [axis for axis in range(compact.ndim) if axis not in axes]
        indices = op.Squeeze(compact, dropped) if dropped else compact
        if same_sizes(indices.shape, tuple(self.shape[axis] for axis in axes)):
            return indices
        expanded = op.Expand(indices, op.Gather(self.sizes, list(axes)))
        return compact.builder.refine(expanded, (None,) * len(axes))

    def whole(self) -> Value:
        """Without an Expand, which optimizing again would take for the pattern."""
        zero = np.zeros(1, self.compact.dtype)
        return self.compact + self.compact.builder.op.ConstantOfShape(self.sizes, value=zero)

    def takes_slices(self, data: Value, axis: int) -> bool:
        """Whether each index may stand for a whole slice of `data`, behind `axis`."""
        pairs = [
            pair for i, pair in enumerate(zip(self.shape, data.shape, strict=True)) if i != axis
        ]
        differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        return not differs and all(size == 1 for size in self.compact.shape[axis + 1 :])

    def shortfall(self, data: Value, axis: int) -> Value | None:
        """By how much `data` is larger on each other axis, unless it is known not to be."""
        others = [i for i in range(data.ndim) if i != axis]
        if same_sizes(*(tuple(shape[i] for i in others) for shape in (self.shape, data.shape))):
            return None
        op = data.builder.op
        return op.Gather(op.Shape(data) - self.sizes, others)


def spread_of(node: Node, indices: Value, rank: int) -> Spread | None:
    """If `indices` come from an Expand or Tile, perhaps through a Mod or Cast."""
    op, indices = node.op, origin(node, indices)
    producer = node.producer(indices)
    if producer is None or producer.op_type not in ("Cast", "Expand", "Mod", "Tile"):
        return None
    x, *others = producer.operands
    if producer.op_type in ("Cast", "Mod"):
        if any(shape_of(other.ir) not in ((), (1,)) for other in others):
            return None
        inner = spread_of(node, x, rank)
        if inner is None or not indices.is_tensor:
            return None
        compact = producer.again(inner.compact, *others)[0] if others else inner.compact
        return replace(inner, compact=compact.astype(indices.dtype))

    if not x.is_tensor or rank_of(x.ir) is None or x.ndim > rank or not others[0].is_tensor:
        return None
    x = x[(None,) * (rank - x.ndim)]
    own, target = op.Shape(x), others[0]
    if producer.op_type == "Tile":
        repeats = integers(target.ir)
        if repeats is None or len(repeats) != rank:
            return None
        if any(count != 1 and size != 1 for count, size in zip(repeats, x.shape, strict=True)):
            return None
    elif target.type.shape != (rank,):
        target = op.Slice(op.Concat([1] * rank, target, axis=0), [-rank], [2**62])
    sizes = node.builder.refine(op.Where(own == 1, target, own), (rank,))
    known = shape_of(indices.ir) if rank_of(indices.ir) == rank else None
    return Spread(x, sizes, known or (None,) * rank)


def unless_short(
    shortfalls: Sequence[Value | None], ours: Callable[[], Value], otherwise: Callable[[], Value]
) -> Value:
    """`ours` unless the indices cover only a part of the data. An If asks, if need be."""
    unknown = [x for x in shortfalls if x is not None]
    if not unknown:
        return ours()
    builder = unknown[0].builder
    fits = builder.op.ReduceSum(builder.op.Abs(builder.vector(*unknown)), keepdims=0) == 0
    if fits.constant is not None:
        return ours() if fits.constant else otherwise()
    return cond(builder, fits, ours, otherwise)[0]
