"""The median, the k-th value and the mode: a few standard nodes around SortedSlice."""

from typing import Any

import numpy as np

from onnx_ferry.graphs.building.eager import as_values, result
from onnx_ferry.graphs.building.idioms import axis_size, checked, flatten
from onnx_ferry.graphs.types.tensor_type import FLOATS, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.ordering.cumulative_extreme import along, cummax
from onnx_ferry.ops.ordering.numbers import holder, widened
from onnx_ferry.ops.ordering.sorted_slice import sorted_slice


def median(x: Operand, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """As `numpy.median`: the mean of the middle two of an even count, and NaN if any is NaN."""
    (whole,) = as_values(x)
    rows, axis_ = (flatten(whole), 0) if axis is None else (whole, _axis(whole, axis))
    op, length = rows.builder.op, filled_length(rows, axis_)
    dtype = rows.dtype if rows.dtype in FLOATS else np.dtype(np.float64)
    middle, _ = sorted_slice(rows, axis_, (length - 1) / 2, 2 - op.Mod(length, 2))
    middle = middle.astype(holder(dtype))
    low, high = (op.Gather(middle, [place], axis=axis_) for place in (0, -1))
    y = op.Where(op.Mod(length, 2) == 0, (low + high) / 2, low)
    if rows.dtype in FLOATS:
        y = op.Where(has_nan(rows, axis_), np.nan, y)
    if axis is None and keepdims:
        return result(y.astype(dtype).reshape([1] * whole.ndim))
    return _reduced(y.astype(dtype), axis_, keepdims)


def kthvalue(x: Operand, k: int | Value, axis: int = -1, *, keepdims: bool = False) -> Any:
    """The `k`-th smallest along `axis`, counted from 1, and its index.

    NaN is the largest, and of equal elements the earlier is the smaller.
    """
    rows, rank = as_values(x, k if isinstance(k, Value) else as_int("k", k))
    axis, start = _axis(rows, axis), rank.astype(np.int64).reshape([]) - 1
    return tuple(_reduced(y, axis, keepdims) for y in sorted_slice(rows, axis, start, 1))


def mode(x: Operand, axis: int = -1, *, keepdims: bool = False) -> Any:
    """The most frequent value along `axis`, and the index of its last occurrence.

    Of values that are as frequent, the smallest wins. A NaN equals nothing.
    """
    (rows,) = as_values(x)
    op, axis = rows.builder.op, _axis(rows, axis)
    values, indices = sorted_slice(rows, axis)
    places = along(op.Range(0, filled_length(rows, axis), 1).astype(np.int32), rows, axis)
    run_starts, _ = cummax(places * differs_from_previous(values, axis).astype(np.int32), axis)
    best = op.ArgMax(places - run_starts, axis=axis)
    chosen = (op.GatherElements(y, best, axis=axis) for y in (values, indices))
    shape = tuple(1 if index == axis else size for index, size in enumerate(rows.shape))
    return tuple(_reduced(y.builder.refine(y, shape), axis, keepdims) for y in chosen)


def differs_from_previous(x: Value, axis: int) -> Value:
    """Whether each element differs from the one before. The first is compared with itself."""
    x = x.astype(np.int64) if x.dtype.kind in "iu" else widened(x) if x.dtype in FLOATS else x
    first, others = (x[(*[slice(None)] * axis, slice(end))] for end in (1, -1))
    return x != x.builder.op.Concat(first, others, axis=axis)


def has_nan(x: Value, axis: int) -> Value:
    """It keeps the axis."""
    wide = widened(x)
    return x.builder.op.ReduceMin((wide == wide).astype(np.uint8), [axis]).astype(np.int32) == 0


def filled_length(x: Value, axis: int) -> Value:
    """The size of an axis, or an error if it is 0."""
    if isinstance(size := x.shape[axis], int) and size > 0:
        return x.builder.constant(np.int64(size))
    length = axis_size(x, axis)
    return checked(length, length > 0, "an empty axis has no such element")


def _axis(x: Value, axis: int) -> int:
    return normalize_axis(as_int("axis", axis), x.ndim)


def _reduced(y: Value, axis: int, keepdims: bool) -> Any:
    return result(y if keepdims else y.builder.op.Squeeze(y, [axis]))
