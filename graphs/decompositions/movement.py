"""Operators that move, choose or make elements."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.steps import (
    Entries,
    along,
    known,
    positions,
    sizes_of,
    sliced,
    transposed,
)
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value

_LONGEST_LISTED: Final = 2**12


def _split(
    op: StandardOps, x: Value, *_: Value, axis: int, results: Sequence[TensorType]
) -> Sequence[Value]:
    parts = (replace(y, shape=y.shape and (y.shape[axis],)) for y in results)
    ends = itertools.accumulate((sizes_of(y)[0] for y in parts), initial=0)
    return [sliced(x, axis % x.ndim, *span) for span in itertools.pairwise(ends)]


def _pad(
    op: StandardOps,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
) -> Value | None:
    """All but the plain form, which adds a constant and lists every axis."""
    amounts, named = np.zeros((2, x.ndim), np.int64), known(pads, "pads").reshape(2, -1)
    amounts[:, slice(None) if axes is None else known(axes, "axes")] = named
    if mode == "constant" and axes is None and (amounts >= 0).all():
        return None
    if mode == "constant":
        x = op.Pad(x, np.maximum(amounts, 0).ravel(), fill)
    for axis, (before, after) in enumerate(amounts.T.tolist()):
        x = sliced(x, axis, max(-before, 0), x.static_shape[axis] - max(-after, 0))
        if mode != "constant" and max(before, after) > 0:
            x = _continued(x, axis, max(before, 0), max(after, 0), mode)
    return x


def _continued(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """`x` between margins that are cut from one period of its own elements."""
    op, size = x.builder.op, x.static_shape[axis]

    def margin(start: int, count: int) -> Value:
        if mode == "edge" or size == 1:
            period = sliced(x, axis, 0, 1) if start < 0 else sliced(x, axis, size - 1, size)
        elif mode == "wrap":
            period = x
        elif count < size:
            return sliced(x, axis, *((count, 0) if start < 0 else (-2, -2 - count)), -1)
        else:
            period = op.Concat(sliced(x, axis, 0, size - 1), sliced(x, axis, -1, 0, -1), axis=axis)
        length = period.static_shape[axis]
        first, repeats = start % length, np.ones(x.ndim, np.int64)
        repeats[axis] = -(-(first + count) // length)
        return sliced(op.Tile(period, repeats), axis, first, first + count)

    left, right = (
        [margin(*span)] if span[1] else [] for span in ((-before, before), (size, after))
    )
    return op.Concat(*left, x, *right, axis=axis)


def _fill(op: StandardOps, shape: Value, *, value: Array | None = None) -> Value:
    return op.Expand(np.float32(0) if value is None else value.reshape(()), shape)


def _range(
    op: StandardOps, start: Value, limit: Value, step: Value, *, results: Sequence[TensorType]
) -> Value:
    """A long one is counted in rows and columns, so that the file needn't hold it."""
    (count,) = sizes_of(results[0])
    width = min(count, max(_LONGEST_LISTED, math.isqrt(count)))
    steps = start.builder.constant(np.arange(width))
    if width < count:
        steps = sliced((np.arange(0, count, width)[:, None] + steps).reshape([-1]), 0, 0, count)
    return start + steps.astype(start.dtype) * step


def _triangle(op: StandardOps, x: Value, *offsets: Value, upper: int) -> Value:
    diagonal, columns = sum(offsets, positions(x, -2)), positions(x, -1)
    dropped = columns < diagonal if upper else columns > diagonal
    return x & ~dropped if x.dtype == np.bool_ else op.Where(dropped, 0, x)


def _depth_to_space(op: StandardOps, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, _, rows, columns = x.static_shape
    cut, perm = [batch * rows, columns, blocksize, blocksize, -1], [0, 2, 1, 3, 4]
    if mode == "CRD":
        cut, perm = [batch * rows, columns, -1, blocksize, blocksize], [0, 3, 1, 4, 2]
    return _moved_blocks(x, cut, perm, [batch, rows * blocksize, columns * blocksize, -1])


def _space_to_depth(op: StandardOps, x: Value, *, blocksize: int) -> Value:
    batch, (rows, columns) = x.static_shape[0], (n // blocksize for n in x.static_shape[2:])
    cut = [batch * rows, blocksize, columns, blocksize, -1]
    return _moved_blocks(x, cut, [0, 2, 1, 3, 4], [batch, rows, columns, -1])


def _moved_blocks(x: Value, cut: list[int], perm: list[int], shape: list[int]) -> Value:
    """Channels last, like the layers around it."""
    y = transposed(transposed(x, [0, 2, 3, 1]).reshape(cut), perm)
    return transposed(y.reshape(shape), [0, 3, 1, 2])


def _one_hot(op: StandardOps, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    count = depth.astype(np.int64).reshape([])
    indices = op.Unsqueeze(indices.astype(np.int64), [axis])
    classes = along(op.Range(0, count, 1), axis, indices.ndim)
    is_hot = (indices == classes) | (indices == classes - count)
    return op.Where(is_hot, op.Gather(values, 1), op.Gather(values, 0))


def _reverse_sequence(op: StandardOps, x: Value, lengths: Value, *, time_axis: int) -> Value:
    times, lengths = positions(x, time_axis).reshape([-1]), lengths.reshape([-1, 1])
    sources = op.Unsqueeze(op.Where(lengths > times, lengths - (times + 1), times), [2])
    perm = [1 - time_axis, time_axis, *range(2, x.ndim)]
    return transposed(op.GatherND(transposed(x, perm), sources, batch_dims=1), perm)


def _dropout(
    op: StandardOps, x: Value, ratio: Value | None = None, training: Value | None = None
) -> Sequence[Value]:
    if training is not None and known(training, "training_mode"):
        raise FerryError("it is in training mode")
    return x, op.Expand(np.True_, op.Shape(x))


ENTRIES: Final[Entries] = {
    "CastLike": lambda op, x, target: x.astype(target.dtype),
    "ConstantOfShape": _fill,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Range": _range,
    "ReverseSequence": _reverse_sequence,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Trilu": _triangle,
}
