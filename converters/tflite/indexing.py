"""Rules that pick or place elements by position."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from onnx_ferry.converters.common import scattering, shaping, slicing
from onnx_ferry.converters.common.operands import (
    Int,
    entries,
    integer,
    integers,
    is_number,
    known,
    required,
    size_of,
)
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tflite import hybrid
from onnx_ferry.converters.tflite.tensors import block_scales
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import along, padded, positions
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops import batch_gather, distinct, permute

_SEGMENT_REDUCTIONS = {"MAX": "max", "MIN": "min", "PROD": "mul", "SUM": "add"}

_SHORT_RULES: dict[str, Lowering] = {
    "HASHTABLE_FIND": scattering.look_up,
    "HASHTABLE_SIZE": lambda context, keys, values: context.op.Shape(keys),
    "SCATTER_ND": scattering.sum_at,
    "SPARSE_TO_DENSE": scattering.sparse_to_dense,
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("UNIQUE")
def unique(context: Context, x: Value) -> Sequence[Value]:
    if x.ndim != 1:
        raise FerryError(f"needs a vector, got {x.type}")
    return distinct.unique(x, index_type=context.output_dtype(1))


@RULES.add("GATHER")
def gather(x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    """A negative or too large index is an error."""
    return batch_gather.gather(x, indices, axis, batch_dims)


@RULES.add("EMBEDDING_LOOKUP")
def embedding_lookup(context: Context, indices: Value, table: Value) -> Value:
    """A quantized table may give floats, with one scale, or one for each row or block."""
    rows, dtype = batch_gather.gather(table, indices, 0, 0), context.output_dtype()
    if (blocks := block_scales(context.declared_input(1))) is not None:
        if dtype.kind != "f" or indices.ndim != 1:
            raise FerryError("a table in blocks takes a vector of indices, and gives floats")
        size = (table.type.size or 0) // blocks.size
        parts = rows.astype(np.float32).reshape([-1, blocks.shape[1], size])
        real = parts * context.op.Gather(blocks[..., None], indices)
        return real.reshape([-1, blocks.shape[1] * size]).astype(dtype)
    if table.dtype == dtype:
        return rows
    scales = context.builder.constant(context.input_quantization(1).spread(table.type)[0])
    if scales.ndim not in (0, table.ndim):
        raise FerryError("the table must have one scale, or one for each row")
    scales = context.op.Gather(scales, indices) if scales.ndim else scales
    return (hybrid.signed(rows).astype(np.float32) * scales).astype(dtype)


@RULES.add("TRANSPOSE")
def transpose(context: Context, x: Value, perm: Value) -> Value:
    if perm.constant is None:
        return shaping.transpose_at_run_time(x, context.op.Where(perm < 0, perm + x.ndim, perm))
    axes = [normalize_axis(axis, x.ndim) for axis in integers(perm, "perm")]
    return x if axes == [*range(x.ndim)] else permute.permute(x, axes)


@RULES.add("UNPACK")
def unpack(context: Context, x: Value, *, axis: int) -> Sequence[Value]:
    return slicing.unpack(x, axis, len(context.node.outputs))


@RULES.add("SPLIT")
def split(context: Context, axis: Value, x: Value) -> Sequence[Value]:
    return slicing.split(x, len(context.node.outputs), integer(axis, "axis"))


@RULES.add("STRIDED_SLICE")
def strided_slice(
    context: Context, x: Value, begin: Value, end: Value, strides: Value, *, offset: bool
) -> Value:
    """Unlike in TensorFlow, `begin_mask` also moves an axis that is dropped."""
    masks, steps = slicing.Masks.of(context.node), entries(strides, "strides")
    starts, stops = entries(begin, "begin", len(steps)), entries(end, "end", len(steps))
    for index, step in enumerate(steps):
        if masks.begin >> index & 1:
            starts[index] = known(-context.builder.value(step < 0).astype(np.int64))
    if offset:
        if masks.ellipsis or masks.new_axis or len(steps) != x.ndim:
            raise FerryError("with offset, LiteRT needs one plain index for each axis of the input")
        for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
            length = 0 if masks.shrink_axis >> axis & 1 else stop
            starts[axis], stops[axis] = _from_offset(context, size_of(x, axis), start, length, step)
        masks = masks._replace(end=0)
    return slicing.strided_slice(x, starts, stops, steps, masks)


def _from_offset(
    context: Context, size: Int, begin: Int, length: Int, step: Int
) -> tuple[Int, Int]:
    """The bounds of a slice whose end counts from its beginning, once that lies in the axis."""
    op, value = context.op, context.builder.value
    start, backwards = value(begin), value(step < 0).astype(np.int64)
    start = op.Min(op.Max(op.Where(start < 0, start + size, start), 0), size - backwards)
    last = start + (value(length) + 2 * backwards - 1) / step * step
    inside = (value(length * step) <= 0) | (last >= 0) & (last < size)
    stop = required(start + length, [inside], "with offset, the slice must lie inside the tensor")
    return known(start), known(op.Where(stop < 0, stop - size, stop))


@RULES.add("REVERSE_SEQUENCE")
def reverse_sequence(
    context: Context, x: Value, lengths: Value, *, axis: int, batch_axis: int
) -> Value:
    op = context.op
    axis, batch_axis = normalize_axis(axis, x.ndim), normalize_axis(batch_axis, x.ndim)
    places = positions(x, axis)
    lengths = along(shaping.as_vector(lengths).astype(np.int64), batch_axis, x.ndim)
    sources = op.Where(places < lengths, lengths - 1 - places, places)
    y = op.GatherElements(x, op.Expand(sources, op.Shape(x)), axis=axis)
    return context.builder.refine(y, x.shape)


@RULES.add("DYNAMIC_UPDATE_SLICE")
def update_slice(
    context: Context, x: Value, update: Value, starts: Value, *, is_item: bool = False
) -> Value:
    """The starts are clamped so that the update fits. An item of a list has only its index."""
    op, starts = context.op, starts.astype(np.int64)
    if is_item:  # Like a large one, a negative index is an error.
        row = op.Where(starts < 0, np.iinfo(np.int32).max, starts).reshape([1, 1])
        return op.ScatterND(x, row, update)
    if update.ndim != x.ndim:
        raise FerryError(f"{update.type} is no slice of {x.type}")
    if 0 in update.shape:
        return x
    inside = []
    for axis, start in enumerate(entries(starts, "the starts", x.ndim)):
        size, length = size_of(x, axis), size_of(update, axis)
        if isinstance(size, int) and is_number(length, size):
            continue
        room = required(
            context.builder.value(size - length), [size >= length], "the update must fit"
        )
        places = op.Range(0, size, 1) - op.Min(op.Max(context.builder.value(start), 0), room)
        inside.append(along((places >= 0) & (places < length), axis, x.ndim))
        if not is_number(length, 1):
            spare = int(isinstance(length, Value))  # It may turn out to be empty.
            places = op.Min(op.Max(places, 0), length + spare - 1)
            update = op.Gather(padded(update, axis, 0, spare), places, axis=axis)
    if not inside:
        return update
    return context.builder.refine(op.Where(reduce(op.And, inside), update, x), x.shape)


@RULES.add("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{kind}" for kind in _SEGMENT_REDUCTIONS))
def reduce_segments(context: Context, x: Value, ids: Value, count: Value | None = None) -> Value:
    reduction = _SEGMENT_REDUCTIONS[context.node.op.rpartition("_")[2]]
    return scattering.reduce_segments(reduction, x, ids, count)


@RULES.add("HASHTABLE_LOOKUP")
def lookup_rows(context: Context, wanted: Value, keys: Value, rows: Value) -> Sequence[Value]:
    """The rows, with zeros for a key that is missing, and whether each was found."""
    places, found = scattering.search(wanted, keys)
    y = batch_gather.gather(rows, context.op.Where(found, places, -1), 0, 0, out_of_range="zero")
    return y, found.astype(np.uint8)
