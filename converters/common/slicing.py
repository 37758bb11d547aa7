"""Taking parts of a tensor, as TensorFlow defines it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from onnx_ferry.converters.common.operands import (
    Int,
    Ints,
    dim_of,
    distinct_axes,
    entries,
    is_number,
    quotient,
    required,
    size_of,
)
from onnx_ferry.converters.limits import MAX_OUTPUTS, check_output_count
from onnx_ferry.converters.source import SourceNode
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Index, Value
from onnx_ferry.ops.unstack import unstack


def reverse(x: Value, axes: Sequence[int]) -> Value:
    axes = distinct_axes(axes, x.ndim)
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


class Masks(NamedTuple):
    """Of a strided slice. Bit `i` of each speaks of the `i`th index."""

    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int

    @classmethod
    def of(cls, node: SourceNode) -> Self:
        return cls(*(node.attributes.get(f"{name}_mask", 0) for name in cls._fields))


def strided_slice(x: Value, begin: Ints, end: Ints, strides: Ints, masks: Masks) -> Value:
    """NumPy's basic indexing."""
    strides = entries(strides, "strides")
    begin, end = entries(begin, "begin", len(strides)), entries(end, "end", len(strides))
    indices: list[Index] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if masks.ellipsis >> i & 1:
            indices.append(...)
        elif masks.new_axis >> i & 1:
            indices.append(None)
        elif masks.shrink_axis >> i & 1 and not is_number(step, 0):
            indices.append(start)
        else:
            bounds = None if masks.begin >> i & 1 else start, None if masks.end >> i & 1 else stop
            indices.append(slice(*bounds, step))
    return x[tuple(indices)]


def slice_by_size(x: Value, begin: Ints, size: Ints, axes: Sequence[int] | None = None) -> Value:
    """`size` elements from `begin` along `axes` (or all). A size of -1 takes the rest."""
    builder = x.builder
    axes = range(x.ndim) if axes is None else [normalize_axis(axis, x.ndim) for axis in axes]
    begin, size = entries(begin, "begin", len(axes)), entries(size, "size", len(axes))
    shape, ranges = list(x.shape), {}
    inside: list[bool | Value] = []
    for axis, start, length in zip(axes, begin, size, strict=True):
        if is_number(start, 0) and is_number(length, -1):
            continue
        whole = size_of(x, axis)
        length = _or_rest(length, whole - start)
        shape[axis], ranges[axis] = dim_of(length), (start, start + length)
        inside += [start >= 0, length >= 0, start + length <= whole]
    if not ranges:
        return x
    starts, stops = (builder.vector(*column) for column in zip(*ranges.values(), strict=True))
    stops = required(stops, inside, "the slice must lie inside the tensor")
    return builder.refine(builder.op.Slice(x, starts, stops, list(ranges)), tuple(shape))


def split(x: Value, parts: int | Ints, axis: int) -> tuple[Value, ...]:
    """So many equal parts, or parts of these sizes, of which one may be -1 for the rest."""
    builder = x.builder
    axis = normalize_axis(axis, x.ndim)
    whole = size_of(x, axis)
    if isinstance(parts, int):
        if parts < 1:
            raise FerryError(f"needs at least one part, got {parts}")
        check_output_count(parts)
        sizes = [quotient(whole, parts)] * parts
    else:
        sizes = entries(parts, "the sizes of the parts", most=MAX_OUTPUTS)
        rest = whole - (sum(sizes) + 1)
        sizes = [_or_rest(size, rest) for size in sizes]
    numbers = [size for size in sizes if isinstance(size, int)]
    if not sizes or min(numbers, default=0) < 0:
        raise FerryError(f"can't split {x.type} into parts of the sizes {numbers}")
    pieces = builder.op.Split(x, builder.vector(*sizes), axis=axis, outputs=len(sizes))
    return tuple(
        builder.refine(piece, (*x.shape[:axis], dim_of(size), *x.shape[axis + 1 :]))
        for piece, size in zip(pieces, sizes, strict=True)
    )


def unpack(x: Value, axis: int, count: int) -> tuple[Value, ...]:
    check_output_count(count)
    if x.dims is not None and x.shape[normalize_axis(axis, x.ndim)] == count:
        # A shape's entries stay known through Gather.
        return tuple(x.builder.op.Gather(x, index, axis=axis) for index in range(count))
    return unstack(x, axis, count=count)


def gather_nd(x: Value, indices: Value) -> Value:
    """The slices whose coordinates lie along the last axis of `indices`. Negative ones wrap."""
    if indices.dtype.kind not in "iu" or not indices.ndim or not isinstance(indices.shape[-1], int):
        raise FerryError(f"indices must be integers with a fixed last axis, got {indices.type}")
    return x.builder.op.GatherND(x, indices.astype(np.int64))


def _or_rest(size: Int, rest: Int) -> Int:
    """`rest` where `size` is -1."""
    if isinstance(size, int):
        return rest if size == -1 else size
    if dim_of(size) is not None:
        return size
    op = size.builder.op
    return op.Where(op.Equal(size, -1), rest, size)
