"""What the rows share: their table, NumPy's promotion of types, and sizes."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.idioms import axis_size, checked, flatten
from onnx_ferry.graphs.types import shape_arithmetic
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, DType, as_dtype, normalize_axis
from onnx_ferry.graphs.value import Number, Truth, Value

Scalar: TypeAlias = Value | float
"""A value, or one of Python's numbers, which takes the type of the values beside it."""
Size: TypeAlias = int | Value
Axes: TypeAlias = int | Sequence[int] | None
_T = TypeVar("_T")
_Row = TypeVar("_Row", bound=Callable[..., Any])


class Table(dict[Any, Callable[..., Any]]):
    """For NumPy's functions, the rows that build them. A row has NumPy's names for its parameters.

    An argument becomes a value if its parameter is a `Value`, is in a `Sequence[Value]`, or has
    neither a type nor a default. One of type `None` is refused. `builder` may come first.
    """

    def add(self, *functions: Any) -> Callable[[_Row], _Row]:
        def register(row: _Row) -> _Row:
            self.update(dict.fromkeys(functions, row))
            return row

        return register


def leaves(x: Any) -> Iterator[Any]:
    if isinstance(x, (list, tuple)):
        for item in x:
            yield from leaves(item)
    else:
        yield x


def tensor(builder: Builder, x: Any) -> Value:
    """As `numpy.asarray`."""
    value = builder.value(x)
    if value.dtype.kind == "c":
        raise FerryError("onnxruntime has no complex numbers")
    return value.astype(value.dtype)


def is_weak(x: object) -> bool:
    return type(x) in (int, float, Number)


def as_number(x: Value) -> Value:
    if x.constant is not None:
        return x
    number = (Truth if x.dtype == bool else Number)(x.builder, x.ir, x.value_type)
    number.dims = x.dims
    return number


def kind_of(x: Scalar) -> Any:
    """Its dtype, or else `int` or `float`."""
    if isinstance(x, Number):
        return int if x.dtype.kind == "i" else float
    return x.dtype if isinstance(x, Value) else type(x)


def result_type(*operands: Scalar) -> DType:
    kinds = (kind_of(x)() if is_weak(x) else kind_of(x) for x in operands)
    if len({x.dtype == STRING for x in operands if isinstance(x, Value)}) > 1:
        raise FerryError("strings and numbers have no common type")
    return as_dtype(np.result_type(*kinds))


def cast(builder: Builder, x: Scalar, dtype: DType) -> Value:
    """One of Python's integers must fit, and so must a size."""
    if not isinstance(x, Value) or x.constant is not None:
        with np.errstate(all="ignore"):
            array = np.asarray(x.constant if isinstance(x, Value) else x, dtype)
        return x if isinstance(x, Value) and x.dtype == dtype else builder.value(array)
    if kind_of(x) is int and dtype.kind in "iu" and dtype != np.int64:
        fits = x >= 0 if dtype == np.uint64 else x.astype(dtype).astype(np.int64) == x
        x = checked(x, fits, f"a size is out of bounds for {dtype}")
    return x.astype(dtype)


def promoted(*operands: Scalar, dtype: Any = None) -> list[Value]:
    """In `dtype`, or else in their common type. At least one is a value."""
    builder = next(x.builder for x in operands if isinstance(x, Value))
    dtype = result_type(*operands) if dtype is None else as_dtype(dtype)
    return [cast(builder, x, dtype) for x in operands]


def at_least_float32(x: Value) -> Value:
    """NumPy computes 16-bit floats in 32 bits."""
    return x.astype(np.float32) if x.dtype in FLOATS[:2] else x


def inexact(x: Value) -> Value:
    return x if x.dtype in FLOATS else x.astype(np.float64)


def axes_of(x: Value, axis: Axes) -> list[int]:
    if any(isinstance(item, Value) for item in leaves(axis)):
        raise FerryError("an axis must be known while building")
    return list(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim))


def along_axis(x: Value, axis: int | None) -> tuple[Value, int]:
    """Without an axis, NumPy works on the flattened array. It takes a scalar for a vector."""
    x = ravel(x) if axis is None or not x.ndim else x
    return x, normalize_axis(operator.index(axis or 0), x.ndim)


def ravel(x: Value) -> Value:
    return x if x.ndim == 1 else flatten(x) if x.type.size is None else reshaped(x, [x.type.size])


def size_of(x: Value, axis: int) -> Size:
    """A number if it is fixed. A value remembers the size's name."""
    if isinstance(size := x.shape[axis], int):
        return size
    value = axis_size(x, axis)
    value.dims = np.array(size, object)
    return value


def sizes_of(x: Value) -> list[Size]:
    return [size_of(x, axis) for axis in range(x.ndim)]


def count_of(x: Value, axes: Sequence[int]) -> Size:
    """The product of these axes' sizes."""
    first, *others = [size_of(x, axis) for axis in axes] or [1]
    return math.prod(others, start=first)


def as_sizes(shape: Any) -> list[Size]:
    """A caller's shape: a size, or any number of them, in lists or vectors."""
    vectors = (x if np.ndim(x) else [x] for x in leaves(shape))
    sizes = [x if isinstance(x, Value) else operator.index(x) for row in vectors for x in row]
    if any(isinstance(x, Value) and (x.dtype.kind not in "iu" or x.ndim) for x in sizes):
        raise FerryError(f"sizes are integers, got {shape!r}")
    return [x.astype(np.int64) if isinstance(x, Value) else x for x in sizes]


def shaped(op_type: str, x: Value, sizes: Sequence[Size], **attributes: int) -> Value:
    """A Reshape or an Expand, whose result has what is known of `sizes`."""
    target = x.builder.vector(*sizes)
    if target.constant is None:
        known = (x if not isinstance(x, Value) else x.dims for x in sizes)
        target.dims = np.array([np.asarray(x).item() for x in known], object)
    y = x.builder.op[op_type](x, target, outputs=1, **attributes)[0]
    return x.builder.refine(y, shape_arithmetic.shape(op_type, [x, target], attributes))


def reshaped(x: Value, sizes: Sequence[Size]) -> Value:
    return shaped("Reshape", x, sizes, allowzero=1)


def stretched(x: Value, other: Value, axes: Iterable[int]) -> Value:
    """`x`, broadcast against `other` along these axes alone, which count from the end."""
    sizes: list[Size] = [1] * x.ndim
    for axis in axes:
        if other.shape[axis] is None or other.shape[axis] not in (1, x.shape[axis]):
            sizes[axis] = size_of(other, axis)
    return x if all(isinstance(n, int) and n == 1 for n in sizes) else shaped("Expand", x, sizes)


def required(x: _T, condition: Any, message: str) -> _T:
    """`x`, or an error unless all of `condition` holds: now if that is known, or in the run."""
    known = condition.constant if isinstance(condition, Value) else condition
    if known is not None:
        if not np.all(known):
            raise FerryError(message)
        return x
    op, value = condition.builder.op, condition.builder.value(x)
    if not value.ndim:  # Its shape has no element to carry the check.
        return required(value[None], condition, message)[0]  # type: ignore[no-any-return]
    zero = checked(condition.builder.constant(np.int64(0)), condition, message)
    sizes = op.Shape(value) + zero  # Unlike a sum, a Reshape takes any type, and is free.
    y: _T = condition.builder.refine(op.Reshape(value, sizes, allowzero=1), value.type.shape)
    return y
