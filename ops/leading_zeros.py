"""LeadingZeros: how far an integer is from filling its word."""

from collections.abc import Sequence
from typing import ClassVar, Final

import numpy as np

from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator, Port

_POWERS: Final = 2 ** np.arange(31, dtype=np.int32)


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
        low, high = ranges[0].low, ranges[0].high
        return Range(0, 32) if low < 0 else Range(32 - high.bit_length(), 32 - low.bit_length())

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,), op = inputs, inputs[0].builder.op
        reached = (op.Unsqueeze(x, [-1]) >= _POWERS).astype(np.int32)
        return [op.Where(x < 0, 0, 32 - op.ReduceSum(reached, [-1], keepdims=0))]
