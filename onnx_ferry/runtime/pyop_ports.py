"""Declaring a PyOp, and what may pass through its ports."""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import onnx_ir as ir
from onnxruntime_extensions import PyCustomOpDef, onnx_op

from onnx_ferry.graphs.types.tensor_type import (
    BFLOAT16,
    STRING,
    Array,
    DType,
    TensorType,
    element_code,
)
from onnx_ferry.graphs.value import Value

DOMAIN: Final = "onnx_ferry.pyop"
UNSAFE_TYPES: Final = (np.dtype(np.float16), BFLOAT16, STRING)
"""The library aborts on 16-bit floats and on invalid UTF-8, and cuts strings at a NUL."""
SIZES: Final = np.dtype(np.int64)
IMPOSSIBLE_SHAPE: Final = np.array([-1, -1], SIZES)


class _Result:
    """The library calls `flatten().tolist()` on a result; this makes that one exact memcpy."""

    def __init__(self, array: Array) -> None:
        self.shape = array.shape
        self._array = array

    def flatten(self) -> "_Result":
        return self

    def tolist(self) -> Array | list[str]:
        flat = self._array.reshape(-1)
        return list(flat) if flat.dtype == STRING else flat


def add_pyop(
    op_type: str, inputs: Sequence[Value], outputs: Sequence[DType], **attributes: str
) -> tuple[Value, ...]:
    builder = inputs[0].builder
    values = [*map(builder.use, inputs)]
    node = ir.node(op_type, values, attributes, domain=DOMAIN, num_outputs=len(outputs))
    return builder.append(node, [TensorType(dtype, None) for dtype in outputs])


def declare(
    op_type: str,
    inputs: Sequence[DType],
    outputs: Sequence[DType],
    attribute: str | None,
    function: Callable[..., Sequence[Array]],
) -> None:
    """`function` gets the inputs, and by name any `attribute`, a string. It must not raise."""

    def invoke(*arrays: Array, **attributes: str) -> tuple[_Result, ...]:
        return tuple(map(_Result, function(*arrays, **attributes)))

    onnx_op(
        op_type=f"{DOMAIN}::{op_type}",
        inputs=[element_code(dtype) for dtype in inputs],
        outputs=[element_code(dtype) for dtype in outputs],
        attrs={attribute: PyCustomOpDef.dt_string} if attribute else {},
    )(invoke)
