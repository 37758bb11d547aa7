"""IntegerConvTranspose: the sums of a quantized transposed convolution."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import Sizes, integers
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.integer_conv import Convolving, IntegerConv, weight_shape
from onnx_ferry.ops.integer_sums import sum_type
from onnx_ferry.ops.windows import image_of, per_axis

_END: Final = np.iinfo(np.int64).max


class IntegerConvTranspose(Convolving):
    """Spreads each pixel of a channels-last image of integers over a kernel, and gives the sums.

    `y` starts as zeros. For each pixel `p` of `x` and `k` of the kernel that land inside it:

        y[n, p * strides + k - pads_before, o] +=
            sum over c of (x[n, p, c] - x_zero_point) * (w[o, k, c] - w_zero_point)

    An image axis of `y` has `(size - 1) * stride + kernel - pad_before - pad_after` pixels.
    Sums of 8-bit `x` wrap around in int32; those of int16 are int64.
    """

    input_ports = (
        Port("x", "T", "`[N, *image, C]`."),
        Port("w", "W", "`[O, *kernel, C]`, a fixed shape."),
        *IntegerConv.input_ports[2:],
    )
    output_ports = (Port("y", "Sum", "`[N, *larger image, O]`."),)

    strides: Sizes | None = integers(
        "How far apart neighbours in `x` land, along each axis. Absent: 1."
    )
    pads: Sizes | None = integers(
        "What is cut off before each image axis, then after each. Negative: added. Absent: 0."
    )

    def geometry(self, rank: int) -> tuple[Sizes, Sizes, Sizes]:
        """The strides, the pads before and the pads after."""
        pads = per_axis("pads", self.pads, 2 * rank, least=-(2**31))
        return per_axis("strides", self.strides, rank, least=1), pads[:rank], pads[rank:]

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        x, w, *_ = inputs
        outputs, *kernel, _ = weight_shape(x, w, groups=1)
        axes = zip(image_of(x, len(kernel)), kernel, *self.geometry(len(kernel)), strict=True)
        image = [
            (size - 1) * step + span - before - after if isinstance(size, int) else None
            for size, span, step, before, after in axes
        ]
        if any(size is not None and size < 1 for size in image):
            raise FerryError(f"pads {list(self.pads or ())} leave nothing of the result for {x}")
        return [TensorType(sum_type(x), (x.shape[0] if x.shape else None, *image, outputs))]

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """The pixels of `y` that lie alike between strides are a plain convolution of `x`.

        One convolution gives all those phases as channels, which then move into the image.
        """
        x, w, x_zero, w_zero = inputs
        builder, op, (outputs, *kernel, channels) = x.builder, x.builder.op, w.static_shape
        rank = len(kernel)
        steps, before, after = (np.array(sizes, np.int64) for sizes in self.geometry(rank))
        taps, phases = -(-np.array(kernel) // steps), np.minimum(kernel, steps)
        axes = range(1, rank + 1)

        w = op.Pad(w, builder.vector(*[0] * (rank + 3), *(taps * phases - kernel), 0), w_zero)
        w = w.reshape([outputs, *_interleaved(taps.tolist(), phases.tolist()), channels])
        w = op.Transpose(w, perm=[*range(2, w.ndim, 2), 0, *range(1, w.ndim, 2)])
        w = w.reshape([-1, *taps, channels])
        w = op.Slice(w, [-1] * rank, [-_END] * rank, axes, [-1] * rank)
        (y,) = IntegerConv(pads=2 * tuple((taps - 1).tolist())).body([x, w, x_zero, w_zero])

        batch, image = op.Shape(y, end=1), op.Shape(y, start=1, end=-1)
        y = y.reshape([batch, image, *phases, outputs])
        if any(gaps := steps - phases):  # No weight lands between a kernel's end and the next.
            y = op.Pad(y, builder.vector(*[0] * (y.ndim + rank + 1), *gaps, 0))
        order = _interleaved(axes, [axis + rank for axis in axes])
        y = op.Transpose(y, perm=[0, *order, y.ndim - 1]).reshape([batch, image * steps, outputs])
        spare = taps * steps - kernel
        cuts = np.concatenate([[0], before, [0, 0], after + spare, [0]])
        for amounts in (np.maximum(-cuts, 0), np.minimum(-cuts, 0)):  # A cut may reach the zeros.
            y = op.Pad(y, amounts) if amounts.any() else y
        return [self.shaped(y, inputs)]


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [number for pair in zip(first, second, strict=True) for number in pair]
