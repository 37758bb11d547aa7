"""IntegerAveragePool: the rounded mean of each window of integers."""

import math
from collections.abc import Sequence
from typing import ClassVar, Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import flag
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.integer_sums import ACTIVATIONS
from onnx_ferry.ops.windows import PoolOperator

_POWERS: Final = 2 ** np.arange(62, dtype=np.int64)


class IntegerAveragePool(PoolOperator):
    """Averages each window of a channels-last image of integers. Padding is not counted.

    With `total` the sum of `x - x_zero_point` over a window's `count` pixels:

        y = saturate(round(total / count) + y_zero_point)

    Ties round away from zero. With `reciprocal`, the division is TOSA's, which gives the same
    while `abs(total) < 2**29`. For the least `k` with `count <= 2**k`, it is, in int64:

        (total * (((2**30 + 1) << k) // count) + (1 << (29 + k))) >> (30 + k)
    """

    input_ports = (
        Port("x", "T", "`[N, *image, C]`."),
        Port("x_zero_point", "T", "A scalar.", rank=0),
        Port("y_zero_point", "T", "A scalar.", rank=0),
    )
    output_ports = (Port("y", "T", "`[N, *windows, C]`."),)
    type_variables: ClassVar = {"T": ACTIVATIONS}

    reciprocal: int = flag("1: multiply by a 31-bit reciprocal of the count, rather than divide.")

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        x, x_zero, y_zero = inputs
        builder, op, kernel = x.builder, x.builder.op, self.kernel_shape
        short = kernel is not None and has_short_sums(kernel, x.dtype) and not self.reciprocal
        wide = np.int32 if short else np.int64
        image = op.Shape(x, start=1, end=-1)
        if kernel is None:
            count = op.ReduceProd(image)
        elif self.same_padding or any(self.pads or ()):
            ones = op.ConstantOfShape(builder.vector(1, image, 1), value=np.ones(1, wide))
            count = self._sums(ones)
        else:
            count = builder.constant(wide(math.prod(kernel)))
        total = self._sums(x.astype(wide)) - count * x_zero.astype(wide)
        if self.reciprocal:
            mean = _times_reciprocal(total, count)
        else:
            mean = (total + op.Sign(total) * (count / 2)) / count
        limits = np.iinfo(x.dtype)
        y = op.Clip(mean.astype(np.float32) + y_zero.astype(np.float32), limits.min, limits.max)
        return [self.shaped(y.astype(x.dtype), inputs)]

    def _sums(self, x: Value) -> Value:
        """onnxruntime pools no integers, but a window's sum is the difference of running sums."""
        op, rank = x.builder.op, x.ndim - 2
        if self.kernel_shape is None:
            return op.ReduceSum(x, range(1, rank + 1))
        x, place = self.placed(x, self.kernel_shape, None)
        pads = place["pads"]
        x = op.Pad(x, [0, *(pad + 1 for pad in pads[:rank]), 0, 0, *pads[rank:], 0])
        for axis, size in enumerate(self.kernel_shape, 1):
            step = place["strides"][axis - 1]
            running = op.CumSum(x, axis)
            ends = op.Slice(running, [size], [np.iinfo(np.int64).max], [axis], [step])
            x = ends - op.Slice(running, [0], [-size], [axis], [step])
        return x


def has_short_sums(kernel: Sequence[int], dtype: DType) -> bool:
    """Whether every total fits int32, and is so small that `reciprocal` makes no difference."""
    return math.prod(kernel) << 8 * dtype.itemsize <= 2**29


def _times_reciprocal(total: Value, count: Value) -> Value:
    op = total.builder.op
    exceeded = (op.Unsqueeze(count, [-1]) > _POWERS).astype(np.int64)
    power = op.Gather(_POWERS, op.ReduceSum(exceeded, [-1], keepdims=0))
    product = total * (power * (2**30 + 1) / count) + power * 2**29
    divisor = power * 2**30
    return (product - op.Mod(product, divisor)) / divisor  # Div alone would round toward zero.
