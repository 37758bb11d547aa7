"""NanMaxPool: the largest float of each window, where ONNX's MaxPool leaves it open."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import ClassVar

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import Sizes, integers
from onnx_ferry.ops.base import FerryOperator, Port, check_rank
from onnx_ferry.ops.integer_max_pool import IntegerMaxPool


class NanMaxPool(FerryOperator):
    """ONNX's MaxPool, in which a NaN beats every number and a window of -infinity gives that."""

    input_ports = (Port("x", "T", "`[N, C, *image]`."),)
    output_ports = (Port("y", "T", "`[N, C, *windows]`."),)
    type_variables: ClassVar = {"T": (np.dtype(np.float32),)}

    kernel_shape: Sizes | None = integers(
        "Required: the window, longer than the padding on either side."
    )
    strides: Sizes | None = integers("The window's step along each image axis. Absent: 1.")
    pads: Sizes | None = integers("The padding before each image axis, then after each. Absent: 0.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        if not self.kernel_shape:
            raise FerryError("needs a kernel_shape")
        (x,), rank = inputs, len(self.kernel_shape) + 2
        check_rank("x", x, rank)
        batch, channels, *image = x.shape or (None,) * rank
        alike = IntegerMaxPool(**asdict(self))  # Its windows are the same, with the channels last.
        (y,) = alike.shape_rule([TensorType(x.dtype, (batch, *image, channels))])
        return [TensorType(x.dtype, (batch, channels, *(y.shape or ())[1:-1]))]

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """With a known number of channels, a convolution finds the NaNs, which is fastest."""
        (y,) = self.shape_rule(inputs)
        _, channels, *image = y.shape or ()
        known = channels if isinstance(channels, int) else None
        return [TensorType(y.dtype, (None, known, *[None] * len(image)))]

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return ranges[0]

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        window = {"kernel_shape": self.kernel_shape, "strides": self.strides, "pads": self.pads}
        return inputs[0].builder.op.MaxPool(*inputs, nan="propagate", outputs=1, **window)
