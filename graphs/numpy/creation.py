"""New arrays. NumPy hands most of these over only when it is given `like=value`."""

from typing import Any

import numpy as np

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.numpy.operands import (
    Axes,
    Scalar,
    Size,
    Table,
    as_number,
    as_sizes,
    axes_of,
    cast,
    count_of,
    promoted,
    required,
    result_type,
    shaped,
    sizes_of,
)
from onnx_ferry.graphs.types.tensor_type import as_dtype
from onnx_ferry.graphs.value import Value

TABLE = Table()


@TABLE.add(np.size)
def _size(a: Value, axis: Axes = None) -> Size:
    count = count_of(a, axes_of(a, axis))
    return as_number(count) if isinstance(count, Value) else count


@TABLE.add(np.array, np.asarray, np.astype, np.asanyarray, np.ascontiguousarray)
def _asarray(a: Value, dtype: Any = None) -> Value:
    return a if dtype is None else a.astype(dtype)


@TABLE.add(np.full)
def full(builder: Builder, shape: Any, fill_value: Scalar, dtype: Any = None) -> Any:
    dtype = result_type(fill_value) if dtype is None else as_dtype(dtype)
    return xp.broadcast_to(cast(builder, fill_value, dtype), shape)


@TABLE.add(np.full_like)
def full_like(a: Value, fill_value: Scalar, dtype: Any = None, *, shape: Any = None) -> Any:
    dtype = a.dtype if dtype is None else dtype
    return full(a.builder, sizes_of(a) if shape is None else shape, fill_value, dtype)


def _add_filled(number: int, new: Any, like: Any) -> None:
    @TABLE.add(new)
    def filled(builder: Builder, shape: Any, dtype: Any = None) -> Any:
        return full(builder, shape, number, np.dtype(dtype))

    @TABLE.add(like)
    def filled_like(a: Value, dtype: Any = None, *, shape: Any = None) -> Any:
        return full_like(a, number, dtype, shape=shape)


_add_filled(0, np.empty, np.empty_like)
_add_filled(0, np.zeros, np.zeros_like)
_add_filled(1, np.ones, np.ones_like)


def places(builder: Builder, count: Size) -> Value:
    """0, 1, 2 and so on."""
    y = builder.op.Range(0, count, 1)
    is_named = isinstance(count, Value) and count.dims is not None
    return builder.refine(y, (count.dims.item(),)) if is_named else y  # type: ignore[union-attr]


@TABLE.add(np.arange)
def _arange(
    builder: Builder,
    start: Scalar = 0,
    stop: Scalar | None = None,
    step: Scalar = 1,
    dtype: Any = None,
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    is_whole = result_type(start, stop, step).kind in "iu"
    wide = np.dtype(np.int64 if is_whole else np.float64)
    first, last, stride = (cast(builder, x, wide) for x in (start, stop, step))
    dtype = as_dtype(wide if dtype is None else dtype)
    if is_whole:
        is_count = first.constant == 0 and stride.constant == 1
        y = places(builder, last) if is_count else builder.op.Range(first, last, stride)
        return y.astype(dtype)
    # Range would add up the steps, and their errors.
    count = required(xp.ceil((last - first) / stride), stride != 0, "the step is zero")
    first, second = first.astype(dtype), (first + stride).astype(dtype)
    return first + places(builder, count.astype(np.int64)).astype(dtype) * (second - first)


@TABLE.add(np.linspace)
def _linspace(
    start: Scalar, stop: Scalar, num: Size = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    first, last = xp.broadcast_arrays(*promoted(start, stop, dtype=result_type(start, stop, 0.0)))
    (num,) = as_sizes(num)
    steps = places(first.builder, num)[(..., *[None] * first.ndim)]
    gaps = cast(
        first.builder, xp.maximum(num - bool(endpoint), 1) + first.builder.value(0), first.dtype
    )
    y = steps.astype(first.dtype) * ((last - first) / gaps) + first
    y = xp.where((steps == num - 1) & (steps > 0), last, y) if endpoint else y
    return (
        y if dtype is None else (np.floor(y) if np.dtype(dtype).kind in "iu" else y).astype(dtype)
    )


def _add_triangle(function: Any, compare: Any) -> None:
    @TABLE.add(function)
    def matrix(
        builder: Builder,
        N: Size,  # noqa: N803
        M: Size | None = None,  # noqa: N803
        k: Size = 0,
        dtype: Any = None,
    ) -> Any:
        rows, columns = (places(builder, n) for n in as_sizes([N, N if M is None else M]))
        return compare(columns, rows[:, None] + k).astype(np.dtype(dtype))


_add_triangle(np.eye, np.equal)
_add_triangle(np.tri, np.less_equal)


@TABLE.add(np.identity)
def _identity(builder: Builder, n: Size, dtype: Any = None) -> Any:
    return TABLE[np.eye](builder, n, dtype=dtype)


@TABLE.add(np.broadcast_to)
def _broadcast_to(array: Value, shape: Any) -> Value:
    sizes = as_sizes(shape)
    array = required(array, array.ndim <= len(sizes), f"{array.type} has too many axes")
    for old, new in zip(sizes_of(array)[::-1], sizes[::-1], strict=False):
        if not isinstance(old, int) or old != 1:  # Expand would broadcast the shape too.
            array = required(array, (old == new) | (old == 1), "the shapes don't broadcast")
    y = shaped("Expand", array, sizes)
    return y.builder.refine(y, tuple(x if isinstance(x, int) else None for x in sizes))


@TABLE.add(np.broadcast_arrays)
def broadcast_arrays(*args: Value) -> tuple[Value, ...]:
    if all(x.shape == args[0].shape and None not in x.shape for x in args):
        return args
    common = args[0]
    for x in args[1:]:
        common = shaped("Expand", common, sizes_of(x))
    return common, *(shaped("Expand", x, sizes_of(common)) for x in args[1:])


@TABLE.add(np.meshgrid)
def _meshgrid(*xi: Value, sparse: bool = False, indexing: str = "xy") -> tuple[Value, ...]:
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][:: (1, -1)[("ij", "xy").index(indexing)]]
    grids = (
        x.ravel()[tuple(slice(None) if i == axis else None for i in range(len(xi)))]
        for x, axis in zip(xi, axes, strict=True)
    )
    return tuple(grids) if sparse else broadcast_arrays(*grids)


TABLE |= {
    np.ndim: lambda a: a.ndim,
    np.shape: lambda a: tuple(_size(a, axis) for axis in range(a.ndim)),
}
