"""LeadingZeros: how far an integer is from filling its word."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator, Port


class LeadingZeros(FerryOperator):
    """Counts the zero bits above each element's highest one: 32 for 0, and 0 if it is negative."""

    input_ports = (Port("x", "T", "A tensor of any rank."),)
    output_ports = (Port("y", "T", "In the shape of `x`."),)
    type_variables: ClassVar = {"T": (np.dtype(np.int32),)}

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return list(inputs)

    def pointwise_input(self, inputs: Sequence[TensorType]) -> int:
        return 0

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return Range(0, 32)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        op, number = inputs[0].builder.op, inputs[0].astype(np.uint32).astype(np.float64)
        # The 0.75 keeps each logarithm 2**-34 or more from a whole number, and that of 0 finite.
        return [31 - op.Floor(op.Log(number + 0.75) / math.log(2)).astype(np.int32)]
