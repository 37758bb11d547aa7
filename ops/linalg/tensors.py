"""The few steps around a factorisation that are spelt differently for arrays and graph values."""

from typing import Any, TypeAlias

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import cast
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.types.tensor_type import TensorType, as_array
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import WIDE_FLOATS
from onnx_ferry.ops.linalg.base import sides, square_side

Tensor: TypeAlias = Any
"""A graph value if any argument is one, or else an array."""


def floats(*operands: Operand) -> list[Tensor]:
    """Matrices, and any others, in one type: as in NumPy, float32 if all are, else float64."""
    builder = next((x.builder for x in operands if isinstance(x, Value)), None)
    tensors = [builder.value(x) if builder else as_array(np.asarray(x)) for x in operands]
    for x in tensors:
        if x.dtype.kind not in "biu" and x.dtype not in WIDE_FLOATS:
            raise FerryError(f"linear algebra takes float32, float64 or integers, got {x.dtype}")
    sides(_type(tensors[0]))
    is_narrow = all(x.dtype == np.float32 for x in tensors)
    return [cast(x, np.dtype(np.float32 if is_narrow else np.float64)) for x in tensors]


def widened(x: Tensor) -> Tensor:
    return cast(x, np.dtype(np.float64))


def size(x: Tensor, axis: int) -> Tensor:
    return axis_size(x, axis) if isinstance(x, Value) else np.int64(x.shape[axis])


def longer_side(a: Tensor) -> Tensor:
    return where(size(a, -2) > size(a, -1), size(a, -2), size(a, -1))


def transposed(a: Tensor) -> Tensor:
    if not isinstance(a, Value):
        return a.swapaxes(-1, -2)
    return a.builder.op.Transpose(a, perm=[*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])


def identity(a: Tensor) -> Tensor:
    """One matrix, with as many rows as those of `a`."""
    places = _places(a)
    return cast(places[:, None] == places, a.dtype)


def mirrored(a: Tensor) -> Tensor:
    """The symmetric matrices that have the lower triangles of `a`."""
    square_side(_type(a))
    places = _places(a)
    return where(places[:, None] >= places, a, transposed(a))


def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if isinstance(condition, Value):
        return condition.builder.op.Where(condition, x, y)
    return np.where(condition, x, y)


def exp(x: Tensor) -> Tensor:
    if isinstance(x, Value):
        return x.builder.op.Exp(x)
    with np.errstate(over="ignore"):
        return np.exp(x)


def total(x: Tensor, axis: int | None) -> Tensor:
    """The sum along an axis, or of all."""
    if not isinstance(x, Value):
        return x.sum(axis, x.dtype)
    return x.builder.op.ReduceSum(x, None if axis is None else [axis % x.ndim], keepdims=0)


def _type(x: Tensor) -> TensorType:
    return x.type if isinstance(x, Value) else TensorType(x.dtype, x.shape)


def _places(a: Tensor) -> Tensor:
    n = size(a, -2)
    return a.builder.op.Range(0, n, 1) if isinstance(a, Value) else np.arange(n)
