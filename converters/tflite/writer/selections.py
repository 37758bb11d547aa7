"""Operators whose results have sizes that depend on the data."""

import functools
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import INT32, builtin, builtins, int32s
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.building.idioms import axis_size, slices_as_rows
from onnx_ferry.graphs.decompositions.allowance import unrolled
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()

_INDEX: Final = np.dtype(np.int64)
_PLACES: Final = Range(0, 2**31 - 1)
_MOST_UNROLLED: Final = 8
_HALF_AN_ULP: Final = 2**-24 + 2**-47
"""Times a float32, a little more than half the way to the next one."""


def _places(flags: Value) -> Value:
    """[count, axes]."""
    return assume(builtin("WHERE", flags, result=TensorType(_INDEX, (None, flags.ndim))), _PLACES)


@ARRANGE.add("NonZero")
def nonzero(node: Node, x: Value) -> Value:
    flags = x if x.dtype == np.bool_ else x != 0
    return node.op.Transpose(_places(flags if x.ndim else flags[None]), perm=[1, 0])


@ARRANGE.add("Compress")
def compress(node: Node, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = _places(condition).reshape([-1])
    return node.op.Gather(x.reshape([-1]) if axis is None else x, places, axis=axis or 0)


@ARRANGE.add("Unique")
def unique(node: Node, x: Value, *, sorted: int, axis: int | None = None) -> Sequence[Value]:
    op = node.op
    if axis is None:
        keys = x = x.reshape([-1])
    else:  # Column by column, a key tells the rows apart and orders them.
        rows = slices_as_rows(x.reshape([-1]), x, axis)
        keys = op.Expand(np.int64(0), op.Shape(rows, end=1))
        if not isinstance(width := rows.shape[1], int):
            raise FerryError(f"needs a fixed shape for its slices, got {x.type}")
        for column in unrolled(x, width, "columns", nodes=20):
            ranks = _distinct(rows[:, column], is_sorted=True)[1].astype(_INDEX)
            keys = _distinct(keys * axis_size(rows, 0) + ranks, is_sorted=True)[1].astype(_INDEX)
    values, inverse = _distinct(keys, bool(sorted))
    count, each = op.Size(values).astype(INT32), TensorType(INT32, values.shape)
    positions = op.Range(0, op.Size(keys), 1).astype(INT32)
    first = assume(builtin("UNSORTED_SEGMENT_MIN", positions, inverse, count, result=each), _PLACES)
    counts = builtin("UNSORTED_SEGMENT_SUM", positions * 0 + 1, inverse, count, result=each)
    values = values if axis is None else op.Gather(x, first, axis=axis)
    return [values, *(y.astype(_INDEX) for y in (first, inverse, counts))][: len(node.outputs)]


def _distinct(keys: Value, is_sorted: bool) -> tuple[Value, Value]:
    """The distinct elements of a vector, and the int32 place of each element among them."""
    builder, op = keys.builder, keys.builder.op
    types = [TensorType(keys.dtype, (None,)), TensorType(INT32, keys.shape)]
    values, inverse = builtins(builder, "UNIQUE", [keys], types, {"index_type": "int32"})
    if not is_sorted:
        return values, assume(inverse, _PLACES)
    values, order = op.TopK(values, op.Shape(values), largest=0, outputs=2)
    ranks = op.TopK(order.astype(INT32), op.Shape(order), largest=0, outputs=2)[1]
    return values, op.Gather(ranks.astype(INT32), assume(inverse, _PLACES))


@ARRANGE.add("NonMaxSuppression")
def suppress(
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    most_overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    """One turn for each class of each image."""
    builder, op = node.builder, node.op
    if center_point_box:
        centres, half = boxes[..., :2], boxes[..., 2:] * 0.5
        boxes = op.Concat(centres - half, centres + half, axis=2)
    limit = builder.constant(np.int64(0)) if limit is None else limit.reshape([])
    limit = op.Max(op.Min(limit, axis_size(scores, 2)), 0).astype(INT32)
    overlap = builder.constant(np.float32(0)) if most_overlap is None else most_overlap.reshape([])
    # The kernel drops a box at the threshold too, where ONNX keeps it. It flushes tinier numbers.
    overlap = op.Max(overlap + overlap * _HALF_AN_ULP, np.finfo(np.float32).tiny)
    classes = axis_size(scores, 1)
    pairs = op.Range(0, axis_size(scores, 0) * classes, 1)
    pairs = assume(
        op.Concat(pairs[:, None] / classes, op.Mod(pairs, classes)[:, None], axis=1), _PLACES
    )

    all_rows = op.Flatten(scores, axis=2)

    def add_survivors(found: Value, turn: Value) -> Value:
        pair = op.Gather(pairs, assume(turn, _PLACES))
        row, corners = op.Gather(all_rows, assume(turn, _PLACES)), op.Gather(boxes, pair[0])
        flags = row == row if least_score is None else row > least_score.reshape([])
        candidates = _places(flags).reshape([-1])
        # The kernel's order of equal scores is arbitrary, so it gets ranks in their place.
        count = op.Shape(candidates)
        ranked = op.Gather(candidates, op.TopK(op.Gather(row, candidates), count, outputs=2)[1])
        ranks = -op.Range(0, count.reshape([]), 1).astype(np.float32)
        inputs = op.Gather(corners, ranked), ranks, limit, overlap, np.float32(-np.inf)
        types = [
            TensorType(INT32, (None if limit.constant is None else int(limit.constant),)),
            TensorType(INT32, ()),
        ]
        chosen, total = builtins(builder, "NON_MAX_SUPPRESSION_V4", inputs, types)
        chosen = op.Gather(ranked, assume(op.Slice(chosen, int32s(0), total[None]), _PLACES))
        rows = chosen[:, None] * [0, 0, 1] + op.Pad(pair, [0, 1])
        return op.Concat(found, rows, axis=0)

    # It starts with a row that is dropped at the end, since no constant is empty.
    found, turns = builder.constant(np.zeros((1, 3), _INDEX)), pairs.shape[0]
    if isinstance(turns, int) and turns <= _MOST_UNROLLED:
        found = functools.reduce(add_survivors, map(builder.constant, np.arange(turns)), found)
    else:
        (found,) = loop(
            builder, lambda turn, rows: add_survivors(rows, turn), [found], axis_size(pairs, 0)
        )
    return assume(found[1:], _PLACES)
