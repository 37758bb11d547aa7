"""What the layers that slide a window over a channels-last image, [N, *image, C], share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Dim, Shape, TensorType
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import Sizes, flag, integers
from onnx_ferry.ops.base import FerryOperator


class SlidingWindow(FerryOperator):
    """Windows start at the padded image's first pixel, and those that fit whole count."""

    strides: Sizes | None = integers("The window's step along each image axis. Absent: 1.")
    pads: Sizes | None = integers("The padding before each image axis, then after each. Absent: 0.")
    same_padding: int = flag(
        "1, in place of `pads`: the least padding that gives `ceil(size / stride)` windows, "
        "half before and half after. An odd pixel goes after.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.same_padding and self.pads is not None:
            raise FerryError(f"takes pads or same_padding, got both: {list(self.pads)}")

    def steps(self, rank: int) -> Sizes:
        return per_axis("strides", self.strides, rank, least=1)

    def margins(self, rank: int) -> Sizes:
        return per_axis("pads", self.pads, 2 * rank, least=0)

    def window_counts(self, x: TensorType, spans: Sizes) -> Shape:
        """The result's image, for windows that reach over `spans` pixels."""
        rank = len(spans)
        image, pads = image_of(x, rank), self.margins(rank)
        counts: list[Dim] = []
        for axis, (size, span, step) in enumerate(zip(image, spans, self.steps(rank), strict=True)):
            lost = 0 if self.same_padding else span - 1 - sum(pads[axis::rank])
            if not isinstance(size, int):
                counts.append(size if (lost, step) == (0, 1) else None)
            elif size > lost:
                counts.append((size - lost - 1) // step + 1)
            else:
                raise FerryError(f"a window of {list(spans)} does not fit {x} with pads {[*pads]}")
        return tuple(counts)

    def placed(self, x: Value, spans: Sizes, fill: Operand | None) -> tuple[Value, dict[str, Any]]:
        """`x`, padded with `fill` if attributes can't do that, and a standard node's attributes."""
        builder, op, steps = x.builder, x.builder.op, self.steps(len(spans))
        if self.same_padding:  # onnxruntime's own rejects dilation, and crops at long strides.
            last_window = op.Mod(op.Shape(x, start=1, end=-1) - 1, steps) + 1
            total = op.Max(np.array(spans, np.int64) - last_window, 0)
            x = op.Pad(x, builder.vector(0, total / 2, 0, 0, total - total / 2, 0), fill)
        return x, {"strides": steps, "pads": self.margins(len(spans))}


class PoolOperator(SlidingWindow):
    """A layer that reduces each channel of each window to one element of the same type."""

    kernel_shape: Sizes | None = integers(
        "The window, longer than the padding on either side. Absent: the whole image, unpadded."
    )

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        x = inputs[0]
        if self.kernel_shape is None:
            if self.strides or self.pads or self.same_padding:
                raise FerryError("strides and padding need a kernel_shape")
            if x.shape is None:
                raise FerryError(f"without a kernel_shape, the rank of x must be known; got {x}")
            image: Shape = (1,) * len(image_of(x, len(x.shape) - 2))
        else:
            kernel = per_axis("kernel_shape", self.kernel_shape, len(self.kernel_shape), least=1)
            pads = self.margins(len(kernel))
            if any(pad >= size for pad, size in zip(pads, 2 * kernel, strict=True)):
                raise FerryError(f"pads {[*pads]} must be less than the kernel {[*kernel]}")
            image = self.window_counts(x, kernel)
        batch, *_, channels = x.shape or (None, None)
        return [TensorType(x.dtype, (batch, *image, channels))]

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """The kernel gives the rank, even where that of `x` is unknown."""
        return super().seen_by_body([*self.shape_rule(inputs), *inputs[1:]])


def per_axis(name: str, sizes: Sizes | None, count: int, least: int) -> Sizes:
    """An attribute's `count` entries, checked. Absent, each is the least, or 0 if that is more."""
    if sizes is None:
        return (max(least, 0),) * count
    if len(sizes) != count or not all(least <= size < 2**31 for size in sizes):
        raise FerryError(f"{name} must be {count} 32-bit numbers from {least} up, got {[*sizes]}")
    return sizes


def flat_pads(pairs: Sequence[tuple[int, int]]) -> Sizes:
    """The attribute `pads`, from (before, after) for each image axis."""
    return tuple(pair[side] for side in (0, 1) for pair in pairs)


def image_of(x: TensorType, rank: int) -> Shape:
    """The sizes of the `rank` image axes of `x`."""
    shape = (None,) * (rank + 2) if x.shape is None else x.shape
    if rank < 1 or len(shape) != rank + 2 or 0 in shape[1:]:
        raise FerryError(
            f"x must be [batch, *image, channels] with {max(rank, 1)} image axes, "
            f"and only the batch may be empty; got {x}"
        )
    return shape[1:-1]


def channels_first(x: Value) -> Value:
    """[N, *image, C] as [N, C, *image]."""
    return x.builder.op.Transpose(x, perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])


def channels_last(x: Value) -> Value:
    """[N, C, *image] as [N, *image, C]."""
    return x.builder.op.Transpose(x, perm=[0, *range(2, x.ndim), 1])
