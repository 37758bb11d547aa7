"""IntegerConv: the sums of a quantized convolution."""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import ClassVar, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import TensorType, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import Sizes, integer, integers
from onnx_ferry.ops.base import FerryOperator, Port
from onnx_ferry.ops.integer_sums import (
    ACTIVATIONS,
    BYTES,
    SUMS,
    TERMS_IN_FLOAT32,
    TERMS_IN_INT32,
    as_uint8,
    byte_by_byte,
    centred,
    sum_range,
    sum_type,
)
from onnx_ferry.ops.windows import SlidingWindow, channels_first, channels_last, per_axis

_MOST_INT16_TERMS: Final = 2**20
_CHANNELS_WORTH_GATHERING: Final = 64
"""From here on, copying each window's pixels into a matrix beats ConvInteger."""


class Convolving(FerryOperator):
    """A layer of an image, weights and their zero points, which gives raw sums."""

    type_variables: ClassVar = {"T": ACTIVATIONS, "W": BYTES, "Sum": SUMS}

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """The weights' shape bounds each sum."""
        x, w, *zeros = inputs
        image = TensorType(x.dtype, (None,) * len(w.shape or ()))
        return [image, w, *(TensorType(zero.dtype, ()) for zero in zeros)]

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return sum_range(inputs, ranges, range(1, inputs[1].ndim))


class IntegerConv(Convolving, SlidingWindow):
    """Convolves a channels-last image of integers, of any rank, and gives the raw sums.

    With `p` a pixel of `y`, `k` one of the kernel and `g` the group of the output channel `o`:

        y[n, p, o] = sum over k and c of (w[o, k, c] - w_zero_point) *
            (x[n, p * strides + k * dilations - pads_before, g * C / groups + c] - x_zero_point)

    Padding adds nothing. Sums of 8-bit `x` wrap around in int32; those of int16 are int64.
    A depthwise convolution has a group for each channel of `x`. The bias is left to `Rescale`.
    """

    input_ports = (
        Port("x", "T", "`[N, *image, C]`."),
        Port("w", "W", "`[O, *kernel, C / groups]`, a fixed shape."),
        Port("x_zero_point", "T", "A scalar.", rank=0),
        Port("w_zero_point", "W", "A scalar.", rank=0),
    )
    output_ports = (Port("y", "Sum", "`[N, *windows, O]`."),)

    dilations: Sizes | None = integers(
        "The step between the kernel's pixels along each axis. Absent: 1."
    )
    groups: int = integer(
        1, "Both `C` and `O` are cut into this many runs, which pair up in order."
    )

    def spans(self, kernel: Sequence[int]) -> Sizes:
        """How many pixels a window reaches over."""
        dilations = per_axis("dilations", self.dilations, len(kernel), least=1)
        return tuple((size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True))

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        x, w, *_ = inputs
        outputs, *kernel, _ = weight_shape(x, w, self.groups)
        image = self.window_counts(x, self.spans(kernel))
        return [TensorType(sum_type(x), (x.shape[0] if x.shape else None, *image, outputs))]

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        x, w, x_zero, w_zero = inputs
        parts = [w] if x.dtype in BYTES else _short_sums(w, w_zero)
        sums = (byte_by_byte(partial(self._sums, part, w_zero), x, x_zero) for part in parts)
        return [self.shaped(reduce(operator.add, sums), inputs)]

    def _sums(self, w: Value, w_zero: Value, x: Value, x_zero: Value) -> Value:
        op, (outputs, *kernel, inputs) = x.builder.op, w.static_shape
        rank, spans = len(kernel), self.spans(kernel)
        settings = {"kernel_shape": kernel, "dilations": self.dilations, "group": self.groups}
        # ConvInteger is slow with many groups.
        if self.groups > 1 and math.prod(kernel) * inputs <= TERMS_IN_FLOAT32:
            x, place = self.placed(centred(x, x_zero, np.float32), spans, None)
            w = centred(w, w_zero, np.float32)
            y = op.Conv(channels_first(x), channels_first(w), **settings, **place)
            return channels_last(y).astype(np.int32)
        x, w, x_zero, w_zero = map(as_uint8, (x, w, x_zero, w_zero))
        pointwise = {*kernel, *self.steps(rank)} == {1} and not any(self.margins(rank))
        if self.groups == 1 and (pointwise or inputs >= _CHANNELS_WORTH_GATHERING):
            rows = x if pointwise else self._windows_as_rows(x, x_zero, kernel, inputs)
            matrix = op.Transpose(w.reshape([outputs, -1]), perm=[1, 0])
            return op.MatMulInteger(rows, matrix, x_zero, w_zero)
        x, place = self.placed(x, spans, x_zero)
        y = op.ConvInteger(
            channels_first(x), channels_first(w), x_zero, w_zero, **settings, **place
        )
        return channels_last(y)

    def _windows_as_rows(
        self, x: Value, fill: Value, kernel: Sequence[int], channels: int
    ) -> Value:
        """[N, *windows, the elements of a window in the weights' order]."""
        op, rank, spans = x.builder.op, len(kernel), self.spans(kernel)
        x, place = self.placed(x, spans, fill)
        if any(pads := place["pads"]):
            x = op.Pad(x, [0, *pads[:rank], 0, 0, *pads[rank:], 0], fill)
        batch, image = op.Shape(x, end=1), op.Shape(x, start=1, end=-1)
        area, origin, axes = op.ReduceProd(image, keepdims=0), [0] * rank, range(rank)
        pixels = op.Range(0, area, 1).reshape(image)
        corners = op.Slice(pixels, origin, image - spans + 1, axes, place["strides"])
        offsets = op.Slice(pixels, origin, spans, axes, self.dilations).reshape([-1])
        indices = op.Unsqueeze(corners, [-1]) + offsets
        windows = op.Gather(x.reshape([batch, area, channels]), indices, axis=1)
        return windows.reshape([batch, op.Shape(corners), math.prod(kernel) * channels])


def weight_shape(x: TensorType, w: TensorType, groups: int) -> Sizes:
    """The shape of a convolution's weights, checked."""
    shape = static(w.shape)
    if shape is None or len(shape) < 3 or 0 in shape:
        raise FerryError(f"w must be [outputs, *kernel, inputs], fixed and not empty; got {w}")
    channels = static(x.shape and x.shape[-1:])
    if groups < 1 or shape[0] % groups or channels not in (None, (groups * shape[-1],)):
        raise FerryError(f"the weights {w} in {groups} groups do not fit the input {x}")
    if x.dtype not in BYTES and math.prod(shape[1:]) > _MOST_INT16_TERMS:
        raise FerryError(f"a sum of int16 has at most {_MOST_INT16_TERMS} terms, got weights {w}")
    return shape


def _short_sums(w: Value, zero: Value) -> list[Value]:
    """Weights that add up to `w`, each with too few terms for a sum of bytes to wrap around."""
    op, shape = w.builder.op, w.static_shape[1:]
    terms = math.prod(shape)
    if terms <= TERMS_IN_INT32:
        return [w]
    part = op.Range(0, terms, 1).reshape(shape) / TERMS_IN_INT32
    return [
        op.Where(op.Equal(part, index), w.astype(np.int32), zero.astype(np.int32)).astype(w.dtype)
        for index in range(math.ceil(terms / TERMS_IN_INT32))
    ]
