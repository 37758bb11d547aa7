"""The median, the k-th value and the mode: a little NumPy around SortedSlice."""

from typing import Any

import numpy as np

from onnx_ferry.graphs.building.eager import Tensor, cast, refined, tensors, xp
from onnx_ferry.graphs.numpy.operands import required
from onnx_ferry.graphs.symbolic import SymbolicSize
from onnx_ferry.graphs.types.tensor_type import FLOATS, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.ordering.cumulative_extreme import along, cummax
from onnx_ferry.ops.ordering.numbers import holder
from onnx_ferry.ops.ordering.sorted_slice import sorted_slice


@np.errstate(all="ignore")
def median(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """As `numpy.median`: the mean of the middle two of an even count, and NaN if any is NaN."""
    (whole,) = tensors(x)
    rows, axis_ = (whole.ravel(), 0) if axis is None else (whole, _axis(whole, axis))
    length = filled_length(rows, axis_)
    dtype = rows.dtype if rows.dtype in FLOATS else np.dtype(np.float64)
    middle, _ = sorted_slice(rows, axis_, (length - 1) // 2, 2 - length % 2)
    low, high = (middle.astype(holder(dtype)).take([place], axis_) for place in (0, -1))
    y = xp.where(length % 2 == 0, (low + high) / 2, low)
    if rows.dtype in FLOATS:  # Bytes are reduced faster than truths.
        y = xp.where(xp.isnan(rows).astype(np.uint8).max(axis_, keepdims=True), np.nan, y)
    if axis is None and keepdims:
        return y.astype(dtype).reshape([1] * whole.ndim)
    return y.astype(dtype) if keepdims else y.astype(dtype).squeeze(axis_)


def kthvalue(x: Operand, k: int | Value, axis: int = -1, *, keepdims: bool = False) -> Any:
    """The `k`-th smallest along `axis`, counted from 1, and its index.

    NaN is the largest, and of equal elements the earlier is the smaller.
    """
    rows, rank = tensors(x, k if isinstance(k, (Value, SymbolicSize)) else as_int("k", k))
    axis, start = _axis(rows, axis), cast(rank, np.dtype(np.int64)).reshape([]) - 1
    return tuple(y if keepdims else y.squeeze(axis) for y in sorted_slice(rows, axis, start, 1))


def mode(x: Operand, axis: int = -1, *, keepdims: bool = False) -> Any:
    """The most frequent value along `axis`, and the index of its last occurrence.

    Of values that are as frequent, the smallest wins. A NaN equals nothing.
    """
    (rows,) = tensors(x)
    axis = _axis(rows, axis)
    values, indices = sorted_slice(rows, axis)
    places = along(xp.arange(filled_length(rows, axis), dtype=np.int32, like=rows), rows, axis)
    run_starts, _ = cummax(places * differs_from_previous(values, axis).astype(np.int32), axis)
    best = (places - run_starts).argmax(axis, keepdims=True)
    shape = tuple(1 if index == axis else size for index, size in enumerate(rows.shape))
    chosen = (refined(xp.take_along_axis(y, best, axis), shape) for y in (values, indices))
    return tuple(y if keepdims else y.squeeze(axis) for y in chosen)


def differs_from_previous(x: Tensor, axis: int) -> Tensor:
    """Whether each element differs from the one before. The first is compared with itself."""
    first, others = (x[(*[slice(None)] * axis, slice(end))] for end in (1, -1))
    return xp.not_equal(x, xp.concatenate([first, others], axis))


def filled_length(x: Tensor, axis: int) -> Tensor:
    """The size of an axis, or an error if it is 0."""
    length = xp.asarray(xp.size(x, axis), np.int64, like=x)
    is_filled = xp.size(x, axis) > 0
    return required(length, is_filled, "an empty axis has no such element")


def _axis(x: Tensor, axis: int) -> int:
    return normalize_axis(as_int("axis", axis), x.ndim)
