"""IntegerMaxPool: the largest integer of each window."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.integer_sums import ACTIVATIONS
from onnx_ferry.ops.windows import PoolOperator, channels_first, channels_last


class IntegerMaxPool(PoolOperator):
    """Takes the largest element of each window of a channels-last image. Padding never wins."""

    input_ports = (Port("x", "T", "`[N, *image, C]`."),)
    output_ports = (Port("y", "T", "`[N, *windows, C]`."),)
    type_variables: ClassVar = {"T": ACTIVATIONS}

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        op, kernel = x.builder.op, self.kernel_shape
        wide = x.astype(np.float32)  # Exact, and onnxruntime's only vectorized pooling.
        if kernel is None:
            return [op.ReduceMax(wide, range(1, x.ndim - 1)).astype(x.dtype)]
        wide, place = self.placed(wide, kernel, -np.inf)
        y = op.MaxPool(channels_first(wide), kernel_shape=kernel, **place)
        return [channels_last(y).astype(x.dtype)]
