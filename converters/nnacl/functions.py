"""Unique, Gather and Transpose with NNACL's checks and meaning."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from onnx_ferry.converters.common.arguments import as_perm, as_tensor, with_leading_ones
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, type_name
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops import batch_gather, distinct, permute
from onnx_ferry.ops.base import Tensor


def unique(x: Tensor) -> tuple[Tensor, Tensor]:
    """The k distinct elements by first occurrence, as [1, ..., 1, k], and an int32 inverse.

    The inverse has the shape of `x`, which is int32, float32 or float16. Every NaN is distinct.
    """
    source = as_tensor(x)
    if source.dtype not in (np.int32, np.float32, np.float16):
        raise FerryError(f"Unique takes int32, float32 or float16, got {type_name(source.dtype)}")
    values, inverse = distinct.unique(source, equal_nan=False)
    return with_leading_ones(values, source.ndim - 1), inverse


@overload
def gather(x: Value, indices: Operand, axis: int) -> Value: ...
@overload
def gather(x: Array, indices: Value, axis: int) -> Value: ...
@overload
def gather(x: Array, indices: Array, axis: int) -> Array: ...
def gather(x: Any, indices: Any, axis: int) -> Any:
    """The slices of `x` at `indices`. A negative index wraps; one out of range gives zeros."""
    return batch_gather.gather(x, indices, axis, 0, wrap_negative=True, out_of_range="zero")


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    """`x` with its axes in the order `perm`. An empty `perm` reverses them."""
    return permute.permute(x, as_perm(perm) or None)
