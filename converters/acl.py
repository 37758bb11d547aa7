"""Arm Compute Library's Unstack, Permute and Gather, on arrays or graph values.

Tensors are laid out as NumPy holds them. Axes and perms are ACL's, which lists dimensions
innermost first, and by default doesn't count the outermost ones of size 1.
"""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import numpy.typing as npt

from onnx_ferry.converters.common.arguments import as_perm, as_tensor, with_leading_ones
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, Shape, show_shape
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.batch_gather import gather as batch_gather
from onnx_ferry.ops.permute import permute as permute_axes
from onnx_ferry.ops.unstack import unstack as unstack_axis

__all__ = ["gather", "permute", "unstack"]


@overload
def unstack(
    x: Value, axis: int, count: int | None = None, dim_correction: bool = True
) -> tuple[Value, ...]: ...
@overload
def unstack(
    x: npt.ArrayLike, axis: int, count: int | None = None, dim_correction: bool = True
) -> tuple[Array, ...]: ...
def unstack(
    x: Operand, axis: int, count: int | None = None, dim_correction: bool = True
) -> tuple[Any, ...]:
    """The first `count` slices along `axis`, or all of them.

    With `dim_correction`, neither `x` nor the slices have leading axes of size 1.
    """
    tensor = as_tensor(x)
    if dim_correction:
        tensor = _corrected(tensor)
    position = _position(axis, tensor.ndim)
    size = tensor.shape[position]
    if count is not None:
        count = as_int("count", count)
        if count < 1 or (isinstance(size, int) and count > size):
            raise FerryError(
                f"count must be from 1 to the number of slices, got {count} "
                f"for axis {axis} of {show_shape(tensor.shape)}"
            )
        if count != size:
            tensor = tensor[*[slice(None)] * position, :count]
    slices = unstack_axis(tensor, position, count=count)
    return tuple(map(_corrected, slices)) if dim_correction else slices


@overload
def permute(x: Value, perm: Sequence[int]) -> Value: ...
@overload
def permute(x: npt.ArrayLike, perm: Sequence[int]) -> Array: ...
def permute(x: Operand, perm: Sequence[int]) -> Any:
    """Dimension `i` of the result is dimension `perm[i]` of `x`, both counted from the innermost.

    A short `perm` leaves the outer axes alone. A long one finds axes of size 1 there.
    """
    tensor = as_tensor(x)
    order = as_perm(perm)
    if sorted(order) != list(range(len(order))):
        raise FerryError(f"perm must name each of 0..{len(order) - 1} once, got {order}")
    tensor = with_leading_ones(tensor, len(order) - tensor.ndim)
    order += range(len(order), tensor.ndim)
    return permute_axes(tensor, [tensor.ndim - 1 - entry for entry in reversed(order)])


@overload
def gather(x: Value, indices: Operand, axis: int) -> Value: ...
@overload
def gather(x: npt.ArrayLike, indices: Value, axis: int) -> Value: ...
@overload
def gather(x: npt.ArrayLike, indices: npt.ArrayLike, axis: int) -> Array: ...
def gather(x: Operand, indices: Operand, axis: int) -> Any:
    """The slices of `x` along `axis` at `indices`. A negative or too large index gives zeros."""
    tensor = as_tensor(x)
    # An axis that wraps does so around ACL's rank.
    uncounted = 0 if 0 <= as_int("axis", axis) < tensor.ndim else _leading_ones(tensor.shape)
    position = uncounted + _position(axis, tensor.ndim - uncounted)
    if isinstance(indices, (Value, np.ndarray)) and indices.dtype == np.uint32:
        indices = indices.astype(np.int64)
    return batch_gather(tensor, indices, position, 0, wrap_negative=False, out_of_range="zero")


def _position(axis: int, rank: int) -> int:
    """NumPy's number for an ACL axis."""
    if not rank:
        raise FerryError(f"axis {axis} is out of range: a scalar has no axes")
    return rank - 1 - as_int("axis", axis) % rank


def _leading_ones(shape: Shape) -> int:
    """How many axes ACL's dimension correction drops. It always leaves one."""
    return next((i for i, dim in enumerate(shape) if dim != 1), max(len(shape) - 1, 0))


def _corrected(tensor: Any) -> Any:
    if not (axes := tuple(range(_leading_ones(tensor.shape)))):
        return tensor
    return (tensor.builder.op.Squeeze if isinstance(tensor, Value) else np.squeeze)(tensor, axes)
