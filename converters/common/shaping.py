"""Rearranging, repeating and padding tensors, as TensorFlow defines it."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from onnx_ferry.converters.common.operands import (
    Int,
    Ints,
    dim_of,
    distinct_axes,
    entries,
    integers,
    is_number,
    quotient,
    required,
    size_of,
    sizes_of,
)
from onnx_ferry.converters.common.slicing import slice_by_size
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import flatten
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

PadMode = Literal["constant", "reflect", "symmetric"]


def expand_dims(x: Value, axis: int) -> Value:
    return x.builder.op.Unsqueeze(x, [normalize_axis(axis, x.ndim + 1)])


def squeeze(x: Value, axes: Sequence[int] = ()) -> Value:
    """`x` without these axes of size 1, or without all such."""
    if not axes:
        if not all(isinstance(size, int) for size in x.shape):
            raise FerryError(f"without axes, the rank would depend on the sizes of {x.type}")
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return x.builder.op.Squeeze(x, distinct_axes(axes, x.ndim)) if axes else x


def concat(parts: Sequence[Value], axis: int) -> Value:
    if not parts:
        raise FerryError("needs at least one tensor")
    return parts[0].builder.op.Concat(*parts, axis=normalize_axis(axis, parts[0].ndim))


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([expand_dims(part, axis) for part in parts], axis)


def tile(x: Value, multiples: Ints) -> Value:
    counts = entries(multiples, "multiples", x.ndim)
    if all(is_number(count, 1) for count in counts):
        return x
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise FerryError("multiples must not be negative")
    y = x.builder.op.Tile(x, x.builder.vector(*counts))
    kept = (
        size if is_number(count, 1) else None for size, count in zip(x.shape, counts, strict=True)
    )
    return x.builder.refine(y, tuple(kept))


def pad(
    x: Value, paddings: Ints, mode: PadMode = "constant", value: Value | float | None = None
) -> Value:
    """`paddings` holds each axis's amounts before and after. "symmetric" repeats the edge."""
    builder = x.builder
    amounts = entries(paddings, "paddings", 2 * x.ndim)
    if any(isinstance(amount, int) and amount < 0 for amount in amounts):
        raise FerryError("paddings must not be negative")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    padded = {
        axis: pair for axis, pair in enumerate(pairs) if not all(is_number(n, 0) for n in pair)
    }
    if mode != "constant":
        for axis, (before, after) in padded.items():
            positions = _mirrored_positions(x, axis, before, after, mode == "symmetric")
            x = builder.op.Gather(x, positions, axis=axis)
    elif padded:
        filler = None if value is None else builder.value(value).astype(x.dtype).reshape([])
        y = builder.op.Pad(x, builder.vector(*amounts[::2], *amounts[1::2]), filler)
        x = builder.refine(y, tuple(None if i in padded else n for i, n in enumerate(x.shape)))
    return x


def with_size(x: Value, axis: int, size: Int, value: float | None = None) -> Value:
    """`x` with the end of one axis padded, or cut off, so that it has this size."""
    if isinstance(size, int) and x.shape[axis] == size:
        return x
    after = [size - size_of(x, axis) if index == axis else 0 for index in range(x.ndim)]
    y = x.builder.op.Pad(x, x.builder.vector(*[0] * x.ndim, *after), value)
    return x.builder.refine(y, (*x.shape[:axis], dim_of(size), *x.shape[axis + 1 :]))


def depth_to_space(x: Value, block: int) -> Value:
    """Spread NHWC channels over blocks of pixels."""
    batch, height, width, channels = _image_sizes(x, block)
    depth = divide(channels, block * block, "the channels")
    blocks = x.reshape([batch, height, width, block, block * depth])
    rows = x.builder.op.Transpose(blocks, perm=[0, 1, 3, 2, 4])
    return rows.reshape([batch, height * block, width * block, depth])


def space_to_depth(x: Value, block: int) -> Value:
    """Collect blocks of NHWC pixels into channels."""
    batch, height, width, channels = _image_sizes(x, block)
    height, width = divide(height, block, "the height"), divide(width, block, "the width")
    rows = x.reshape([batch, height, block, width, block * channels])
    blocks = x.builder.op.Transpose(rows, perm=[0, 1, 3, 2, 4])
    return blocks.reshape([batch, height, width, block * block * channels])


def divide(size: Int, divisor: int, role: str) -> Int:
    """A size for a reshape, which fails at run time if there was a remainder."""
    if isinstance(size, int) and size % divisor:
        raise FerryError(f"{role} must be a multiple of {divisor}, got {size}")
    return quotient(size, divisor)


def _image_sizes(x: Value, block: int) -> list[Int]:
    if x.ndim != 4 or block < 1:
        raise FerryError(f"needs rank 4 and a positive block size, got {x.type} and {block}")
    return sizes_of(x)


def _mirrored_positions(x: Value, axis: int, before: Int, after: Int, with_edge: bool) -> Value:
    op, size, edge = x.builder.op, size_of(x, axis), int(with_edge)
    positions = op.Range(-before, size + after, 1)
    positions = op.Where(positions < 0, -edge - positions, positions)
    positions = op.Where(positions < size, positions, 2 * size - 2 + edge - positions)
    fits = [before < size + edge, after < size + edge]
    return required(positions, fits, "a mirrored padding must be shorter than its axis")


def space_to_batch(x: Value, block_shape: Value, paddings: Value, value: int = 0) -> Value:
    """Pad with `value`, and move each position in a block to a batch of its own."""
    block = _block(x, block_shape)
    rank = len(block)
    amounts = [0, 0, *entries(paddings, "paddings", 2 * rank), *[0, 0] * (x.ndim - rank - 1)]
    x = pad(x, amounts, value=value)
    batch, *sizes = sizes_of(x)
    image = [divide(n, b, "a padded size") for n, b in zip(sizes, block, strict=False)]
    split = [size for pair in zip(image, block, strict=True) for size in pair]
    blocks = x.reshape([batch, *split, *sizes[rank:]])
    perm = [
        *range(2, 2 * rank + 1, 2),
        0,
        *range(1, 2 * rank, 2),
        *range(2 * rank + 1, blocks.ndim),
    ]
    moved = x.builder.op.Transpose(blocks, perm=perm)
    return moved.reshape([batch * math.prod(block), *image, *sizes[rank:]])


def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    block = _block(x, block_shape)
    rank = len(block)
    batch, *sizes = sizes_of(x)
    batch = divide(batch, math.prod(block), "the batch size")
    blocks = x.reshape([*block, batch, *sizes])
    pairs = [axis for i in range(rank) for axis in (rank + 1 + i, i)]
    moved = x.builder.op.Transpose(blocks, perm=[rank, *pairs, *range(2 * rank + 1, blocks.ndim)])
    image = [n * b for n, b in zip(sizes, block, strict=False)]
    amounts = entries(crops, "crops", 2 * rank)
    kept = [n - amounts[2 * i] - amounts[2 * i + 1] for i, n in enumerate(image)]
    whole = moved.reshape([batch, *image, *sizes[rank:]])
    return slice_by_size(whole, amounts[::2], kept, range(1, rank + 1))


def _block(x: Value, block_shape: Value) -> list[int]:
    block = integers(block_shape, "block_shape")
    if not 0 < len(block) < x.ndim or min(block) < 1:
        raise FerryError(f"block_shape {block} does not fit {x.type}")
    return block


def transpose_at_run_time(x: Value, perm: Value) -> Value:
    """With a `perm` that isn't known yet, each element is looked up in the flat input."""
    if x.ndim == 0:
        return x
    op, axes = x.builder.op, np.arange(x.ndim)
    perm = perm.astype(np.int64).reshape([x.ndim])
    ascending = op.TopK(perm, [x.ndim], largest=0, outputs=2)[0]
    perm = required(perm, [op.Equal(ascending, axes)], "perm must name each axis once")
    sizes = entries(op.Gather(op.Shape(x), perm), "sizes")
    strides = entries(op.Gather(strides_of(op.Shape(x)), perm), "strides")
    places = x.builder.constant(np.int64(0))
    for size, stride in zip(sizes, strides, strict=True):
        places = op.Unsqueeze(places, [-1]) + op.Range(0, size, 1) * stride
    return op.Gather(flatten(x), places)


def strides_of(sizes: Value) -> Value:
    """How many elements one step along each axis skips, in a tensor of these sizes."""
    op, axes = sizes.builder.op, np.arange(sizes.static_shape[0])
    return op.ReduceProd(op.Where(axes[:, None] < axes, sizes, 1), [1], keepdims=0)


def as_vector(x: Value) -> Value:
    """One number a channel, which a file may hold in any shape."""
    return x if x.ndim == 1 else x.reshape([-1])


def as_rows(x: Value) -> Value:
    if not x.ndim:
        raise FerryError("needs at least one axis, got a scalar")
    return x if x.ndim == 2 else x.reshape([-1, size_of(x, -1)])


def shaped_like(x: Value, rows: Value) -> Value:
    builder = x.builder
    return rows if x.ndim == 2 else builder.refine(rows.reshape(builder.op.Shape(x)), x.shape)
