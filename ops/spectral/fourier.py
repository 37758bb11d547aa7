"""Fourier: the standard DFT, with all its digits on onnxruntime too."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.operator import DATA_DEPENDENT
from onnx_ferry.graphs.types.tensor_type import Array, Dim, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import flag, integer
from onnx_ferry.ops.base import WIDE_FLOATS, FerryOperator, Port
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.kernels.spectral import LONGEST


class Fourier(FerryOperator):
    """The discrete Fourier transform along one axis, as the standard DFT defines it.

    onnxruntime's DFT loses digits at lengths other than powers of two, and misreads a one-sided
    spectrum that must be cut or padded. The body makes up for both, and the kernel needn't.
    """

    input_ports = (
        Port("x", "T", "The last axis has a real part, and perhaps an imaginary one."),
        Port("length", "Count", "A scalar: the signal is cut or padded to this length.", rank=0),
    )
    output_ports = (Port("y", "T", "Pairs; or real parts alone, for a one-sided inverse."),)
    type_variables: ClassVar = {"T": WIDE_FLOATS, "Count": (np.dtype(np.int64),)}

    axis: int = integer(-2, "Any but the last.")
    inverse: int = flag("Whether to give the signal of a spectrum, divided by `length`.")
    onesided: int = flag("Whether the spectrum has only its first `length // 2 + 1` bins.")

    def count(self, length: int) -> int:
        """The result's size along the axis."""
        return length // 2 + 1 if self.onesided and not self.inverse else length

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        x, is_real = inputs[0], self.inverse and self.onesided
        if x.shape is None:
            return [x]
        shape: list[Dim] = [*x.shape]
        if self.axis == -1 or not -len(shape) <= self.axis < len(shape) - 1:
            raise FerryError(f"axis {self.axis} is no signal's axis of {x}")
        require_parts(x, (2,) if is_real else (1, 2))
        shape[self.axis], shape[-1] = DATA_DEPENDENT, 1 if is_real else 2
        return [TensorType(x.dtype, tuple(shape))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return spectral_launch("whole", inputs[0], self.axis, self.inverse, self.onesided)

    def data_dependent_bound(self, arrays: Sequence[Array]) -> int:
        return self.count(length) if 0 <= (length := int(arrays[1])) <= LONGEST else 0

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        x, length = inputs
        return [
            x.builder.op.DFT(x, length, self.axis, inverse=self.inverse, onesided=self.onesided)
        ]


def spectral_launch(kind: str, x: TensorType, *parameters: int) -> Launch:
    return launch("spectral.fourier", (Type.of(x.dtype), kind), *parameters)


def require_parts(x: TensorType, allowed: Sequence[int]) -> None:
    if x.shape and isinstance(x.shape[-1], int) and x.shape[-1] not in allowed:
        raise FerryError(f"the last axis must have {' or '.join(map(str, allowed))} parts, got {x}")


def with_fixed_size(y: Value, axis: int, size: int) -> Value:
    """States a size that follows from an input's contents, which no reader's shape rule sees."""
    shape = [size if index == axis % y.ndim else 0 for index in range(y.ndim)]
    return y.builder.op.Reshape(y, shape) if size else y
