"""TOSA's indexing operators, on arrays or graph values."""

from collections.abc import Sequence
from typing import Any, overload

import numpy.typing as npt

from onnx_ferry.converters.common.arguments import as_perm, as_tensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops import batch_gather
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.permute import permute


@overload
def gather(values: Value, indices: Operand) -> Value: ...
@overload
def gather(values: npt.ArrayLike, indices: Value) -> Value: ...
@overload
def gather(values: npt.ArrayLike, indices: npt.ArrayLike) -> Array: ...
def gather(values: Operand, indices: Operand) -> Any:
    """GATHER: [N, K, C] `values` at [N, W] `indices` give [N, W, C].

    An index outside 0..K-1 is an error.
    """
    _check("values", values, [3])
    _check("indices", indices, [2], ["int32", "int64"])
    return batch_gather.gather(values, indices)


@overload
def gather_axis(indices: Value, values: Operand, axis: int) -> Value: ...
@overload
def gather_axis(indices: npt.ArrayLike, values: Value, axis: int) -> Value: ...
@overload
def gather_axis(indices: npt.ArrayLike, values: npt.ArrayLike, axis: int) -> Array: ...
def gather_axis(indices: Operand, values: Operand, axis: int) -> Any:
    """GATHER as it was before October 2020. It had no shape rule, and gets `numpy.take`'s."""
    _check("indices", indices, [1, 2, 3, 4], ["int8", "int16"])
    _check("values", values, [1, 2, 3, 4], ["int8", "int16", "int32"])
    if as_int("axis", axis) < 0:
        raise FerryError(f"axis must not be negative, got {axis}")
    return batch_gather.gather(values, indices, axis, batch_dims=0)


@overload
def transpose(x: Value, perms: Sequence[int]) -> Value: ...
@overload
def transpose(x: npt.ArrayLike, perms: Sequence[int]) -> Array: ...
def transpose(x: Operand, perms: Sequence[int]) -> Any:
    """TRANSPOSE: axis `i` of the result is axis `perms[i]` of `x`, which is no scalar."""
    if not (axes := as_perm(perms)):
        raise FerryError("perms must name one axis or more")
    return permute(x, axes)


def _check(role: str, x: Operand, ranks: Sequence[int], dtypes: Sequence[str] = ()) -> None:
    x = as_tensor(x)
    given = TensorType(x.dtype, x.shape)
    if x.ndim not in ranks:
        raise FerryError(f"{role} must have rank {' or '.join(map(str, ranks))}, got {given}")
    if dtypes and x.dtype.name not in dtypes:
        raise FerryError(f"{role} must be {' or '.join(dtypes)}, got {given}")
