"""Rules that scatter, count and search, and those for sparse tensors."""

import numpy as np

from onnx_ferry.converters.common import creation, scattering, shaping
from onnx_ferry.converters.common.elementwise import promote
from onnx_ferry.converters.common.operands import entries, required, sizes_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import INT32, INT64, as_declared, cast
from onnx_ferry.converters.tensorflow.indexing import gather
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import flatten
from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.segment_reduce import segment_reduce

RULES = RuleTable()


def _coordinates(indices: Value) -> Value:
    """TensorFlow.js takes a vector for as many indices into the first axis."""
    return indices if indices.ndim > 1 else shaping.expand_dims(indices, -1)


def _check_ranks(rank: int, *tensors: Value) -> None:
    if any(x.ndim != rank for x in tensors):
        raise FerryError(f"needs rank {rank}, got {', '.join(str(x.type) for x in tensors)}")


@RULES.add("ScatterNd")
def scatter(indices: Value, updates: Value, shape: Value) -> Value:
    return scattering.sum_at(_coordinates(indices), updates, shape)


@RULES.add("TensorScatterUpdate")
def update(x: Value, indices: Value, updates: Value) -> Value:
    return scattering.overwrite(x, _coordinates(indices), as_declared(updates, x.dtype))


@RULES.add("SparseToDense")
def to_dense(indices: Value, shape: Value, values: Value, fill: Value) -> Value:
    return scattering.sparse_to_dense(indices, shape, values, cast(fill, values.dtype))


@RULES.add("SegmentSum", "UnsortedSegmentSum")
def sum_segments(x: Value, ids: Value, count: Value | None = None) -> Value:
    return scattering.reduce_segments("add", x, ids, count)


@RULES.add("SparseSegmentMean", "SparseSegmentSum")
def reduce_picked_rows(context: Context, x: Value, indices: Value, ids: Value) -> Value:
    _check_ranks(1, indices, ids)
    count = context.op.ReduceMax(context.builder.vector(ids, -1), keepdims=0) + 1
    rows = gather(x, indices)
    return segment_reduce(rows, ids, count, "mean" if "Mean" in context.node.op else "sum")


@RULES.add("SparseReshape")
def reshape(context: Context, indices: Value, shape: Value, new_shape: Value) -> list[Value]:
    op = context.op
    _check_ranks(2, indices)
    old, new = (context.builder.vector(*entries(x, "a shape")) for x in (shape, new_shape))
    total = op.ReduceProd(old)
    new = op.Where(new == -1, total / op.Max(op.Abs(op.ReduceProd(new)), 1), new)
    new = required(new, [new >= 0, op.ReduceProd(new) == total], "the shapes must have one size")
    places = op.ReduceSum(indices.astype(INT64) * shaping.strides_of(old), [1])
    moved = op.Mod(places / op.Max(shaping.strides_of(new), 1), op.Max(new, 1))
    return [moved.astype(indices.dtype), new.astype(new_shape.dtype)]


@RULES.add("SparseFillEmptyRows")
def fill_rows(
    context: Context, indices: Value, values: Value, shape: Value, default: Value
) -> list[Value]:
    """The indices and values by row, which rows were empty, and where each old value went."""
    builder, op = context.builder, context.op
    _check_ranks(2, indices)
    _check_ranks(1, values, shape)
    rows, given = indices[:, 0].astype(INT64), op.Size(values)
    blank = creation.fill(shape[:1], builder.constant(True))
    empty = scattering.overwrite_rows(blank, rows, creation.full_like(rows, 0).astype(bool))
    missing = op.Squeeze(op.NonZero(empty), [0])
    first_column = (op.Range(0, sizes_of(indices)[1], 1) == 0).astype(INT64)
    added = (shaping.expand_dims(missing, 1) * first_column).astype(indices.dtype)
    defaults = creation.fill(op.Shape(missing), cast(default, values.dtype))
    rows = shaping.concat([rows, missing], 0)
    order = op.TopK(rows, op.Shape(rows), largest=0, outputs=2)[1]
    places = op.ScatterElements(order, order, op.Range(0, op.Size(order), 1))
    return [
        op.Gather(shaping.concat([indices, added], 0), order),
        op.Gather(shaping.concat([values, defaults], 0), order),
        empty,
        places[:given].astype(indices.dtype),
    ]


@RULES.add("Bincount", "DenseBincount")
def count_bins(
    context: Context,
    x: Value,
    size: Value,
    weights: Value,
    *,
    binary_output: bool = False,
    as_tensorflow: bool = False,
) -> Value:
    """A number from `size` up isn't counted."""
    builder, op, (bins,) = context.builder, context.op, entries(size, "size", 1)
    by_row = context.node.op == "DenseBincount" and x.ndim == 2
    if binary_output and not (by_row or as_tensorflow):
        raise FerryError("TensorFlow.js ignores binary_output for a vector, so it is refused")
    places = op.Min(scattering.not_negative(x if by_row else flatten(x).reshape([1, -1])), bins)
    ones = creation.full_like(places, 1).astype(weights.dtype)
    amounts = ones if binary_output or weights.type.size == 0 else weights.reshape(op.Shape(ones))
    blank = op.Expand(np.zeros((), weights.dtype), builder.vector(sizes_of(places)[0], bins + 1))
    sums = op.ScatterElements(blank, places, amounts, axis=1, reduction="add")[:, :-1]
    sums = op.Min(sums, 1) if binary_output else sums
    return sums if by_row else sums[0]


@RULES.add("LowerBound", "UpperBound")
def bound(context: Context, rows: Value, values: Value, *, result_type: DType = INT32) -> Value:
    """Where each value would go in its sorted row."""
    _check_ranks(2, rows, values)
    rows, values = promote(rows[:, None, :], values[:, :, None])
    before = rows < values if context.node.op == "LowerBound" else rows <= values
    return cast(context.op.ReduceSum(before.astype(INT32), [2], keepdims=0), result_type)


@RULES.add("ListDiff")
def difference(context: Context, x: Value, unwanted: Value) -> list[Value]:
    op = context.op
    _check_ranks(1, x, unwanted)
    hits = op.ReduceSum(op.Equal(*promote(x[:, None], unwanted)).astype(INT32), [1], keepdims=0)
    places = op.Squeeze(op.NonZero(hits == 0), [0])
    return [op.Gather(x, places), places.astype(INT32)]
