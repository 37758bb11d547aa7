"""tf.unique, tf.gather, tf.transpose and tf.unstack, with their defaults and checks."""

from collections.abc import Sequence
from typing import Any, overload

import numpy.typing as npt

from onnx_ferry.converters.common.arguments import as_perm
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.batch_gather import gather as batch_gather
from onnx_ferry.ops.distinct import unique as distinct
from onnx_ferry.ops.permute import permute
from onnx_ferry.ops.unstack import unstack

# Our own unstack has tf.unstack's defaults and meaning.
__all__ = ["gather", "transpose", "unique", "unstack"]


@overload
def unique(x: Value, axis: int = 0) -> tuple[Value, Value]: ...
@overload
def unique(x: npt.ArrayLike, axis: int = 0) -> tuple[Array, Array]: ...
def unique(x: Operand, axis: int = 0) -> tuple[Any, ...]:
    """The distinct slices along `axis` in order of first occurrence, and the int32 inverse.

    NaNs are equal. A scalar is refused.
    """
    return distinct(x, as_int("axis", axis), equal_nan=True)


@overload
def gather(x: Value, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Value: ...
@overload
def gather(x: npt.ArrayLike, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value: ...
@overload
def gather(
    x: npt.ArrayLike, indices: npt.ArrayLike, axis: int = 0, batch_dims: int = 0
) -> Array: ...
def gather(x: Operand, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Any:
    """The slices of `x` along `axis` at `indices`. A negative or too large index is an error."""
    return batch_gather(x, indices, axis, batch_dims, wrap_negative=False, out_of_range="error")


@overload
def transpose(x: Value, perm: Sequence[int] | None = None) -> Value: ...
@overload
def transpose(x: npt.ArrayLike, perm: Sequence[int] | None = None) -> Array: ...
def transpose(x: Operand, perm: Sequence[int] | None = None) -> Any:
    """`x` with its axes in the order `perm`, which has no negative entries, or reversed."""
    return permute(x, None if perm is None else as_perm(perm))
