"""The arguments of dialect functions, whose tensors are arrays or graph values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import as_array
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import as_int


def as_tensor(x: Operand) -> Any:
    return x if isinstance(x, Value) else as_array(x)


def as_perm(perm: Sequence[int]) -> list[int]:
    """No dialect counts a perm's axes from the end."""
    if not np.iterable(perm):
        raise FerryError(f"perm must be a list of axes, got {perm!r}")
    axes = [as_int("each entry of perm", axis) for axis in perm]
    if min(axes, default=0) < 0:
        raise FerryError(f"perm must not have negative entries, got {axes}")
    return axes


def with_leading_ones(tensor: Any, count: int) -> Any:
    """`tensor` behind `count` new axes of size 1."""
    if count < 1:
        return tensor
    expand = tensor.builder.op.Unsqueeze if isinstance(tensor, Value) else np.expand_dims
    return expand(tensor, list(range(count)))
