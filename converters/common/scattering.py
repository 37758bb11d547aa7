"""Placing slices by position, and finding positions by key."""

import numpy as np

from onnx_ferry.converters.common import creation, shaping, slicing
from onnx_ferry.converters.common.operands import Int, entries, required, size_of, sizes_of
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS, static
from onnx_ferry.graphs.value import Value


def not_negative(indices: Value) -> Value:
    """As int64. ONNX would count a negative index from the end."""
    indices = indices.astype(np.int64)
    return required(indices, [indices >= 0], "an index must not be negative")


def overwrite_rows(x: Value, positions: Value, rows: Value, size: Int | None = None) -> Value:
    """`x` with `rows` at their `positions`. Of two at one position, the later stays.

    With `size`, the last row of `x` is repeated until there are so many.
    """
    op, held = x.builder.op, size_of(x, 0)
    sources = op.Range(0, held, 1) if size is None else op.Min(op.Range(0, size, 1), held - 1)
    # Unlike ScatterND, this runs in one thread.
    new = op.Range(held, held + size_of(rows, 0), 1)
    sources = op.ScatterElements(sources, not_negative(positions), new)
    return op.Gather(shaping.concat([x, rows], 0), sources)


def overwrite(x: Value, indices: Value, updates: Value) -> Value:
    """`x` with `updates` at the coordinates that lie along the last axis of `indices`."""
    op, depth = x.builder.op, indices.shape[-1] if indices.ndim else None
    if not isinstance(depth, int) or not 0 < depth <= x.ndim:
        raise FerryError(f"indices {indices.type} do not hold coordinates in {x.type}")
    sizes = sizes_of(x)
    if indices.constant is not None and (fixed := static(x.shape[:depth])):
        points = indices.constant.reshape(-1, depth)
        if ((points < 0) | (points >= fixed)).any():
            raise FerryError(f"an index lies outside {x.type}")
        distinct, last = np.unique(points[::-1], return_index=True, axis=0)
        rows = op.Gather(updates.reshape([len(points), *sizes[depth:]]), len(points) - 1 - last)
        return op.ScatterND(x, distinct.astype(np.int64), rows) if len(points) else x
    count = op.ReduceProd(x.builder.vector(*sizes[:depth]), keepdims=0)
    places = op.Range(0, count, 1).reshape(sizes[:depth])
    positions = op.GatherND(places, not_negative(indices))
    updated = op.Size(positions)
    rows = updates.reshape([updated, *sizes[depth:]])
    y = overwrite_rows(x.reshape([count, *sizes[depth:]]), positions.reshape([updated]), rows)
    return y.reshape(sizes)


def sum_at(indices: Value, updates: Value, shape: Value) -> Value:
    """Zeros of this shape, with `updates` added at their coordinates."""
    numbers = updates.astype(np.int32) if updates.dtype == bool else updates
    blank = creation.fill(shape, shape.builder.constant(np.zeros((), numbers.dtype)))
    y = shape.builder.op.ScatterND(blank, not_negative(indices), numbers, reduction="add")
    return y.astype(updates.dtype)


def sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    op = indices.builder.op
    indices = indices if indices.ndim == 2 else indices.reshape([-1, 1])
    values = op.Expand(values, op.Shape(indices, end=1))
    return overwrite(creation.fill(shape, default), indices, values)


def reduce_segments(reduction: str, x: Value, ids: Value, count: Value | None = None) -> Value:
    """A negative id drops its slice. An empty segment holds what the reduction starts from."""
    builder, op, ids = x.builder, x.builder.op, ids.astype(np.int64)
    if count is None:
        count = op.ReduceMax(builder.vector(ids, -1)) + 1
    (segments,), rest = entries(count, "the number of segments", 1), sizes_of(x)[ids.ndim :]
    if x.dtype.kind not in "if":
        raise FerryError(f"needs floats or signed integers, got {x.type}")
    limits = np.finfo(x.dtype) if x.dtype in FLOATS else np.iinfo(x.dtype)
    neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    start = op.Expand(np.array(neutral, x.dtype), builder.vector(segments + 1, *rest))
    places = shaping.expand_dims(op.Max(ids, -1) + 1, -1)
    y = op.ScatterND(start, places, x, reduction=reduction)
    return slicing.slice_by_size(y, [1], [segments], [0])


def search(wanted: Value, keys: Value) -> tuple[Value, Value]:
    """The position of the first of `keys` that equals each of `wanted`, and whether one does."""
    op = wanted.builder.op
    hits = (shaping.expand_dims(wanted, -1) == keys).astype(np.uint8)
    return op.ArgMax(hits, axis=-1, keepdims=0), op.ReduceMax(hits, [-1], keepdims=0).astype(bool)


def look_up(keys: Value, values: Value, wanted: Value, default: Value) -> Value:
    places, found = search(wanted, keys)
    choices = shaping.concat([values, default.reshape([1])], 0)
    return keys.builder.op.Gather(choices, keys.builder.op.Where(found, places, -1))
