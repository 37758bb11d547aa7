"""Unstack: one output for each slice along an axis."""

from collections.abc import Sequence
from typing import Any, ClassVar, overload

import numpy as np
import numpy.typing as npt

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.types.tensor_type import Array, TensorType, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import integer
from onnx_ferry.ops.base import ELEMENT_TYPES, FerryOperator, Port, as_int
from onnx_ferry.ops.kernels.abi import Launch, launch


class Unstack(FerryOperator):
    """Splits `x` into its slices along `axis`, which they lose. A vector gives scalars."""

    input_ports = (Port("x", "T", "A tensor of rank 1 or more."),)
    output_ports = (Port("slices", "T", "Exactly one output for each slice.", "Variadic"),)
    type_variables: ClassVar = {"T": ELEMENT_TYPES}

    axis: int = integer(0, "The axis to split.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        (x,) = inputs
        if x.shape is None:
            return [x] * self.output_count
        axis = normalize_axis(self.axis, len(x.shape))
        if isinstance(x.shape[axis], int) and x.shape[axis] != self.output_count:
            raise FerryError(
                f"needs one output a slice: axis {self.axis} of {x} has {x.shape[axis]} slices, "
                f"got {self.output_count} outputs"
            )
        return [TensorType(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])] * self.output_count

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return launch("unstack", (inputs[0].dtype.itemsize,), self.axis)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        op, count = x.builder.op, self.output_count
        # Explicit sizes make Split fail on any other number of slices.
        pieces = op.Split(x, [1] * count, axis=self.axis, outputs=count)
        axes = x.builder.vector(self.axis)
        return [op.Squeeze(piece, axes) for piece in pieces]

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> Value:
        op = inputs[0].builder.op
        unused = zeros(op.Shape(outputs[0]), outputs[0].dtype)
        slices = [op.Unsqueeze(unused if dy is None else dy, [self.axis]) for dy in upstream]
        return op.Concat(*slices, axis=self.axis)


@overload
def unstack(x: Value, axis: int = 0, *, count: int | None = None) -> tuple[Value, ...]: ...
@overload
def unstack(x: npt.ArrayLike, axis: int = 0, *, count: int | None = None) -> tuple[Array, ...]: ...
def unstack(x: Operand, axis: int = 0, *, count: int | None = None) -> tuple[Any, ...]:
    """The slices of `x` along `axis`. Give their `count` where that axis's size is symbolic."""
    axis = as_int("axis", axis)
    with located(Unstack.op_type):
        if count is None:
            shape = x.shape if isinstance(x, Value) else np.shape(x)
            size = shape[normalize_axis(axis, len(shape))]
            if not isinstance(size, int):
                raise FerryError(f"the size of axis {axis} of {x!r} is not fixed; pass count")
            count = size
        if as_int("count", count) < 0:
            raise FerryError(f"count must not be negative, got {count}")
        operator = Unstack(axis=axis, output_count=int(count))
        if count == 0 and isinstance(x, Value):  # ONNX has no node without outputs.
            operator.infer([x.type])
            return ()
    return operator(x)
