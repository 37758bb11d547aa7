"""The spellings of BatchGather."""

import numpy as np
from onnx import TensorProto

from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import integers, rank_of, shape_of
from onnx_ferry.graphs.rewriting.patterns import captures, constant, like
from onnx_ferry.graphs.types.tensor_type import Dim
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.passes.raising.judge import Judge, add_ours
from onnx_ferry.passes.raising.origins import numbers, origin, same_sizes
from onnx_ferry.passes.raising.spreads import spread_of, unless_short

_FIRST_SIZE = like.Squeeze(like.Shape("x", start=0, end=1), ...) | like.Gather(
    like.Shape("x", start=0), numbers(0)
)
_COUNT_UP = like.Range(numbers(0), "limit", numbers(1))
_BROADCAST = like.Expand(
    "indices", like.Shape(like.Max("a", "b") | like.Add("a", "b"), start=0, end=None)
)


def gather_elements(node: Node, judge: Judge) -> Replacement:
    """With an index that is the same along the last axes, or along those just before `axis`."""
    data, axis = origin(node, node.operands[0]), node.attributes["axis"]
    shape = shape_of(data.ir)
    if not shape or not -len(shape) <= axis < len(shape):
        return None
    axis, spread = axis % len(shape), spread_of(node, node.operands[1], len(shape))
    if spread is None or not spread.takes_slices(data, axis):
        return None
    batch_dims = max((i + 1 for i in range(axis) if spread.compact.shape[i] != 1), default=0)
    if batch_dims + 1 == len(shape):
        return None
    operator = BatchGather(axis=axis, batch_dims=batch_dims, wrap_negative=1)
    inputs = [data, spread.along([*range(batch_dims), axis])]
    if not judge.accepts(node, operator, inputs):
        return None
    return unless_short(
        [spread.shortfall(data, axis)],
        lambda: add_ours(node, operator, inputs)[0],
        lambda: node.again(data, spread.whole())[0],
    )


def gather_nd(node: Node, judge: Judge) -> Replacement:
    """With one coordinate an index, or with two of which the first only counts the batches."""
    batch_dims, (data, coordinates) = node.attributes["batch_dims"], node.operands
    shape, given = shape_of(data.ir), shape_of(coordinates.ir)
    if not shape:
        return None
    if given and given[-1] == 1:
        if not 0 <= batch_dims < min(len(shape), len(given)):
            return None
        if not same_sizes(shape[:batch_dims], given[:batch_dims]):  # onnxruntime takes others too.
            return None
        indices: Value | None = node.op.Squeeze(coordinates, [-1])
    elif batch_dims == 0 and len(shape) > 1:
        batch_dims, indices = 1, _beside_batch_numbers(node, data, coordinates)
    else:
        return None
    operator = BatchGather(axis=batch_dims, batch_dims=batch_dims, wrap_negative=1)
    if indices is None or not judge.accepts(node, operator, [data, indices]):
        return None
    shortfall = None
    if not same_sizes(shape[:batch_dims], indices.shape[:batch_dims]):
        shortfall = axis_size(data, 0) - axis_size(indices, 0)
    return unless_short(
        [shortfall],
        lambda: add_ours(node, operator, [data, indices])[0],
        lambda: add_ours(node, operator, [data[: axis_size(indices, 0)], indices])[0],
    )


def _beside_batch_numbers(node: Node, data: Value, coordinates: Value) -> Value | None:
    """The `i` of `data[arange(len(i))[:, None], i]`."""
    rank = rank_of(coordinates.ir) or 0
    second = like.Unsqueeze("i", numbers(-1) | numbers(rank - 1))
    joined = like.Concat("first", second, axis=-1) | like.Concat("first", second, axis=rank - 1)
    found = captures(joined, node, coordinates) if rank > 1 else None
    if found is None or (shape_of(found["first"].ir) or ())[-1:] != (1,):
        return None
    indices, count = found["i"], _batches_counted(node, found["first"], rank)
    if broadcast := captures(_BROADCAST, node, indices):
        indices = _without_idle_broadcast(indices, **broadcast)
    if isinstance(count, int) and isinstance(data.shape[0], int) and count != data.shape[0]:
        return None
    return indices if same_sizes((shape_of(indices.ir) or ())[:1], (count,)) else None


def _without_idle_broadcast(expanded: Value, indices: Value, a: Value, b: Value) -> Value:
    own, other = shape_of(indices.ir), shape_of(b.ir if a is indices else a.ir)
    if not (a is indices or b is indices) or own is None or other is None or len(own) != len(other):
        return expanded
    is_idle = all(
        size == 1 or same_sizes((size,), (kept,)) for size, kept in zip(other, own, strict=True)
    )
    return indices if is_idle else expanded


def _batches_counted(node: Node, value: Value, rank: int) -> Dim:
    """The `n`, if `value` has this rank and is `arange(n)` along its first axis."""
    if (known := value.constant) is not None:
        counts = known.ndim == rank and (np.arange(len(known)) == known.T).all()
        return len(known) if counts else None
    if rank == 1 and (found := captures(_COUNT_UP, node, value)):
        limit = origin(node, found["limit"])
        sized = captures(_FIRST_SIZE | like.Cast(_FIRST_SIZE, to=TensorProto.INT64), node, limit)
        return (shape_of(sized["x"].ir if sized else value.ir) or [None])[0]
    if found := captures(like.Expand("x", ...), node, value):
        return _batches_counted(node, found["x"], rank)
    if found := captures(like.Unsqueeze("x", constant("axes")), node, value):
        axes = integers(found["axes"].ir) or [0]
        if all(axis % rank for axis in axes) and len(axes) < rank:
            return _batches_counted(node, found["x"], rank - len(axes))
    return None
