"""For functions that are written once, in NumPy, and take arrays or graph values."""

from typing import Any, TypeAlias

import numpy as np

from onnx_ferry.graphs.types.tensor_type import DType, Shape, as_array
from onnx_ferry.graphs.value import Operand, Value

Tensor: TypeAlias = Any
"""A graph value if any argument is one, or else an array."""

xp: Any = np
"""NumPy, whose stubs know nothing of its dispatch."""


def tensors(*operands: Operand) -> list[Tensor]:
    """Values of the graph that any of them belongs to, or else arrays."""
    builder = next((x.builder for x in operands if isinstance(x, Value)), None)
    return [builder.value(x) if builder else as_array(x) for x in operands]  # type: ignore[arg-type]


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Like a node, it warns of no overflow."""
    with np.errstate(all="ignore"):
        return x.astype(dtype, copy=False)


def refined(x: Tensor, shape: Shape) -> Tensor:
    """A graph value learns what inference can't see of its shape."""
    return x.builder.refine(x, shape) if isinstance(x, Value) else x
