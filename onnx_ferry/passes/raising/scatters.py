"""The spellings of BatchScatter."""

from dataclasses import replace

import numpy as np

from onnx_ferry.graphs.legal.movement import scattered_rows
from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import rank_of, shape_of
from onnx_ferry.graphs.rewriting.patterns import captures, constant, like
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_scatter import REDUCTIONS, BatchScatter
from onnx_ferry.passes.raising.judge import Judge, add_ours, with_hidden_shape
from onnx_ferry.passes.raising.origins import filling, origin
from onnx_ferry.passes.raising.spreads import Spread, spread_of, unless_short

_TYPES = BatchScatter.type_variables["T"]
_CROPPED = like.Slice("updates", constant("starts"), like.Shape("indices", start=0, end=None))


def scatter_elements(node: Node, judge: Judge) -> Replacement:
    """Of a vector, or with an index that is the same along the axes behind `axis`."""
    data, indices, updates = (origin(node, x) for x in node.operands)
    shape, axis, op = shape_of(data.ir), node.attributes["axis"], node.op
    if not shape or not -len(shape) <= axis < len(shape):
        return None
    if data.dtype not in _TYPES or not (indices.is_tensor and updates.is_tensor):
        return None
    if node.attributes["reduction"] not in REDUCTIONS:
        return None
    axis, rank = axis % len(shape), len(shape)
    if rank == 1 == rank_of(indices.ir):
        spread: Spread | None = Spread(indices, op.Shape(indices), indices.shape)
    else:
        spread = spread_of(node, indices, rank) if axis + 1 < rank else None
    if spread is not None and rank_of(updates.ir) == rank:  # The two must have one shape.
        pairs = zip(spread.shape, updates.shape, data.shape, strict=True)
        spread = replace(spread, shape=tuple(b if b == c else a for a, b, c in pairs))
    if spread is None or not spread.takes_slices(data, axis):
        return None

    shortfalls = [spread.shortfall(data, axis)]
    crop = captures(_CROPPED, node, updates, indices=indices) if rank > 1 else None
    if crop and rank_of(crop["updates"].ir) == rank and not np.any(crop["starts"].constant):
        updates = crop["updates"]
        shortfalls.append(op.Shape(updates) - spread.sizes)
    number = filling(node, updates)
    operator = BatchScatter(axis=axis, reduction=node.attributes["reduction"])
    inputs = [
        data,
        spread.along(range(axis + 1)),
        node.builder.value(updates if number is None else number),
    ]
    if not judge.accepts(node, operator, inputs):
        return None

    def standard() -> Value:
        cropped = op.Slice(updates, [0] * rank, spread.sizes) if len(shortfalls) > 1 else updates
        return node.again(data, spread.whole(), cropped)[0]

    y = unless_short(shortfalls, lambda: add_ours(node, operator, inputs)[0], standard)
    # Behind its test for scalars, the older exporter declares shapes that the true one contradicts.
    return y if rank_of(node.ir.inputs[0]) is not None else with_hidden_shape(y)


def scatter_nd(node: Node, judge: Judge) -> Replacement:
    """With any reduction, since onnxruntime's threads race where an index recurs."""
    if node.attributes["reduction"] == "none":
        return None
    operator = BatchScatter(reduction=node.attributes["reduction"])
    data, indices, updates = node.operands
    is_simple = indices.shape[1:] == (1,)
    if is_simple:
        inputs = [data, node.op.Squeeze(indices, [1]), updates]
    else:
        inputs = list(scattered_rows(data, indices, updates))
    if data.dtype not in _TYPES:  # onnxruntime computes with no 16-bit floats here.
        inputs[0], inputs[2] = inputs[0].astype(np.float32), inputs[2].astype(np.float32)
    if not judge.accepts(node, operator, inputs):
        return None
    y = add_ours(node, operator, inputs)[0].astype(data.dtype)
    return y if is_simple else y.reshape(node.op.Shape(data))


def scatter_nd_obstacle(node: Node) -> str | None:
    """Why the race of this node can't be repaired."""
    data, indices, _ = node.operands
    if (reduction := node.attributes["reduction"]) not in REDUCTIONS:
        return f"we have no reduction {reduction!r}"
    if not node.is_typed:
        return "the types of its inputs can't be inferred; give them a value_info"
    if not isinstance((shape_of(indices.ir) or [None])[-1], int):
        return "the last size of its indices is not fixed"
    return None if data.dtype in (*_TYPES, *FLOATS) else f"it takes {data.type}"
