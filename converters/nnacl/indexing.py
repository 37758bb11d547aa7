"""Rules that pick elements."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import creation, elementwise, slicing
from onnx_ferry.converters.common.operands import (
    Int,
    entries,
    integer,
    integers,
    quotient,
    size_of,
    sizes_of,
)
from onnx_ferry.converters.nnacl import functions
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.unstack import unstack

_SHORT_RULES: dict[str, Lowering] = {
    "Gather": lambda x, indices, axis: functions.gather(x, indices, integer(axis, "axis")),
    "GatherNd": slicing.gather_nd,
    "Unique": functions.unique,
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("Transpose")
def transpose(x: Value, perm: Value) -> Value:
    axes = integers(perm, "perm")
    if len(axes) == 4 and x.ndim < 4:  # A change of layout, placed before the rank was known.
        return functions.transpose(x, [0, 2, 1]) if x.ndim == 3 else x
    return functions.transpose(x, axes)


@RULES.add("Unstack")
def slices(context: Context, x: Value, *, axis: int) -> Sequence[Value]:
    return unstack(x, axis, count=len(context.node.outputs))


@RULES.add("Split")
def split(
    context: Context, x: Value, sizes: Value | None = None, *, size_splits: list[int], axis: int
) -> Sequence[Value]:
    if sizes is not None or size_splits:
        return slicing.split(x, size_splits if sizes is None else sizes, axis)
    count, whole = max(len(context.node.outputs), 1), size_of(x, normalize_axis(axis, x.ndim))
    part = quotient(whole + (count - 1), count)
    return slicing.split(x, [*[part] * (count - 1), -1], axis)


@RULES.add("SliceFusion")
def slice_fusion(x: Value, begin: Value, size: Value, *, axes: list[int]) -> Value:
    return slicing.slice_by_size(x, begin, size, axes or None)


@RULES.add("Crop")
def crop(x: Value, like: Value, *, axis: int, offsets: list[int]) -> Value:
    """Unlike in Caffe, a single offset moves only `axis`."""
    if axis < 0 and any(offsets):
        raise FerryError("the runtime misplaces the offsets of an axis counted from the end")
    begin = [0] * normalize_axis(axis, x.ndim) + offsets
    return slicing.slice_by_size(x, begin + [0] * (x.ndim - len(begin)), sizes_of(like))


@RULES.add("StridedSlice")
def strided_slice(
    context: Context,
    x: Value,
    begin: Value,
    end: Value,
    axes_or_strides: Value,
    strides: Value | None = None,
) -> Value:
    steps = integers(axes_or_strides if strides is None else strides, "strides")
    starts, stops = entries(begin, "begin", len(steps)), entries(end, "end", len(steps))
    if strides is not None:  # As in ONNX's Slice.
        axes = integers(axes_or_strides, "axes") or range(len(steps))
        starts, stops, steps = _for_every_axis(x, axes, starts, stops, steps)
    masks = slicing.Masks.of(context.node)
    # To this runtime an ellipsis is exactly one axis.
    whole = masks.ellipsis
    masks = masks._replace(begin=masks.begin | whole, end=masks.end | whole, ellipsis=0)
    return slicing.strided_slice(x, starts, stops, steps, masks)


@RULES.add("Select")
def select(condition: Value, *choices: Value) -> Sequence[Value]:
    count = len(choices) // 2
    if not count or len(choices) % 2:
        raise FerryError(f"needs two inputs for each output, got {len(choices)}")
    if condition.type.size == 1:
        condition = creation.scalar(condition)
    pairs = zip(choices[:count], choices[count:], strict=True)
    return [elementwise.select(condition, a, b) for a, b in pairs]


@RULES.add("Where")
def where(condition: Value, a: Value | None = None, b: Value | None = None) -> Value:
    if a is None:
        return elementwise.true_coordinates(condition).astype(np.int32)
    if b is None:
        raise FerryError("takes one input or three, got 2")
    return elementwise.select(condition, a, b)


@RULES.add("OneHot")
def one_hot(
    context: Context,
    indices: Value,
    depth: Value,
    on: Value,
    off: Value | None = None,
    *,
    axis: int,
) -> Value:
    if off is None:  # As in ONNX's OneHot: both values in one tensor, and negative indices wrap.
        off, on = (context.op.Gather(on.reshape([2]), index) for index in (0, 1))
        wrapped = indices + creation.scalar(depth).astype(indices.dtype)
        indices = context.op.Where(indices < 0, wrapped, indices)
    return creation.one_hot(indices, depth, on, off, axis)


def _for_every_axis(
    x: Value, axes: Sequence[int], starts: list[Int], stops: list[Int], steps: list[int]
) -> tuple[list[Int], list[Int], list[int]]:
    if len(axes) != len(steps):
        raise FerryError(f"has {len(axes)} axes for {len(steps)} strides")
    rows: list[tuple[Int, Int, int]] = [(0, np.iinfo(np.int64).max, 1)] * x.ndim
    for axis, row in zip(axes, zip(starts, stops, steps, strict=True), strict=True):
        rows[normalize_axis(axis, x.ndim)] = row
    return [row[0] for row in rows], [row[1] for row in rows], [row[2] for row in rows]
