"""CumulativeProduct: running products."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from onnx_ferry.graphs.building.eager import cast, tensors
from onnx_ferry.graphs.building.idioms import after, axes_size, axis_size, slices_as_rows
from onnx_ferry.graphs.types.tensor_type import TensorType, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import integer
from onnx_ferry.ops.base import FerryOperator, Port, as_int
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.ordering.numbers import NUMBERS, holder


class CumulativeProduct(FerryOperator):
    """Multiplies each element by all those before it along `axis`, one after another.

    Integers wrap around.
    """

    input_ports = (Port("x", "T", "A tensor of rank 1 or more."),)
    output_ports = (Port("y", "T", "In the shape of `x`."),)
    type_variables: ClassVar = {"T": NUMBERS}

    axis: int = integer(-1, "The axis to run along.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        if inputs[0].shape is not None:
            normalize_axis(self.axis, len(inputs[0].shape))
        return list(inputs)

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return launch("ordering.scanning", (Type.of(inputs[0].dtype), "prod"), self.axis)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        from onnx_ferry.graphs.building.control_flow import loop

        (x,) = inputs
        op, length = x.builder.op, axis_size(x, self.axis)
        outer, inner = axes_size(x, 0, self.axis), axes_size(x, after(self.axis), None)
        rows = slices_as_rows(x, x, self.axis)

        # Products of parts would take fewer turns, but can overflow where the result doesn't.
        def step(index: Value, product: Value) -> list[Value]:
            return [product * op.Gather(rows, index)] * 2

        ones = op.Expand(np.ones((), x.dtype), op.Shape(rows, start=1))
        _, products = loop(x.builder, step, [ones], length)
        y = op.Transpose(products.reshape([length, outer, inner]), perm=[1, 0, 2])
        return [self.shaped(y.reshape(op.Shape(x)), inputs)]


def cumprod(x: Operand, axis: int = -1) -> Any:
    """Running products along `axis`. As in NumPy, integers are multiplied in 64 bits."""
    (given,) = tensors(x)
    dtype = given.dtype
    if dtype.kind in "biu":
        dtype = np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    (y,) = CumulativeProduct(axis=as_int("axis", axis))(cast(given, holder(dtype)))
    return cast(y, dtype)
