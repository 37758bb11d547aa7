"""Where a layer's windows lie on a channels-last image, in TOSA's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import reshaped, sliced
from onnx_ferry.graphs.value import Value


@dataclass(frozen=True)
class Axis:
    """`count` windows along one axis of an image. The first starts `before` pixels outside it."""

    count: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def after(self, size: int) -> int:
        """How far the last window reaches beyond the image; negative if it stops short."""
        reach = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return reach - self.before - size

    @classmethod
    def all_of(
        cls,
        attributes: Mapping[str, Any],
        image: Sequence[int],
        kernel: Sequence[int],
        counts: Sequence[int],
    ) -> list[Self]:
        """From the attributes of a standard layer or of one of ours."""
        strides, dilations = (
            attributes.get(x) or [1] * len(image) for x in ("strides", "dilations")
        )
        pads = attributes.get("pads") or [0] * len(image)
        same = "SAME_UPPER" if attributes.get("same_padding") else attributes.get("auto_pad", "")
        axes = []
        for size, before, *numbers in zip(
            image, pads, counts, kernel, strides, dilations, strict=False
        ):
            if same.startswith("SAME"):
                before = (max(cls(*numbers).after(size), 0) + (same == "SAME_LOWER")) // 2
            axes.append(cls(*numbers, before))  # type: ignore[call-arg]
        return axes


def covered(x: Value, axes: Sequence[Axis]) -> tuple[Value, list[Axis], dict[str, list[int]]]:
    """TOSA's windows must end where the padded image does, and it has no images of one axis.

    Gives the image without what no window reaches, its axes, and the attributes pad and stride.
    """
    if len(axes) == 1:
        batch, width, channels = x.static_shape
        x, axes = reshaped(x, [batch, 1, width, channels]), [Axis(), *axes]
    pad = []
    for index, axis in enumerate(axes, 1):
        size = x.static_shape[index]
        x = sliced(x, index, 0, size + min(axis.after(size), 0))
        pad += [axis.before, max(axis.after(size), 0)]
    stride = np.where([axis.count > 1 for axis in axes], [axis.stride for axis in axes], 1).tolist()
    return x, list(axes), {"pad": pad, "stride": stride}
