"""A layer's window, as it is known at bind time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, TypeAlias

from onnx_ferry.graphs.types.tensor_type import TensorType

Pair: TypeAlias = tuple[int, int]

_LIKELY_SIZE: Final = 64
"""What to tune for, where an image's size is symbolic. A symbolic batch is likely to be 1."""


def likely_shape(x: TensorType) -> list[int]:
    return [
        max(size, 1) if isinstance(size, int) else _LIKELY_SIZE if axis else 1
        for axis, size in enumerate(x.shape or ())
    ]


@dataclass(frozen=True)
class Geometry:
    """Down, then across. An image with one axis is one row. A kernel of 0 is the whole axis."""

    kernel: Pair = (1, 1)
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)
    same_padding: bool = False
    spread: Pair = (1, 1)
    """How many pixels of the output each window gives, in a transposed convolution."""

    @staticmethod
    def of(
        kernel: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        same_padding: bool = False,
    ) -> "Geometry":
        """From a node's attributes, for one image axis or two."""

        def pair(sizes: Sequence[int] | None, default: int) -> Pair:
            *_, down, across = default, default, *(sizes or ())
            return down, across

        rank, pads = len(kernel), pads or ()
        before, after = pair(pads[:rank], 0), pair(pads[rank:], 0)
        return Geometry(
            pair(kernel, 1), pair(strides, 1), pair(dilations, 1), before, after, same_padding
        )

    @property
    def spans(self) -> Pair:
        down, across = (
            k and (k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)
        )
        return down, across

    @property
    def is_padded(self) -> bool:
        return any(self.before + self.after) or (self.same_padding and self.kernel != (1, 1))

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.strides == self.spread == (1, 1) and not self.is_padded

    def likely_windows(self, x: TensorType) -> tuple[int, Pair]:
        """The batch, and how many windows there are along each axis."""
        batch, *image = likely_shape(x)[:-1] or [1]
        if self.is_pointwise:
            return 1, (1, batch * math.prod(image))
        counts = []
        for axis, size in enumerate([1, *image][-2:]):
            lost = self.spans[axis] - 1 - self.before[axis] - self.after[axis]
            rest = size - (0 if self.same_padding else lost)
            counts.append(max(-(-rest // self.strides[axis]), 1))
        return batch, (counts[0], counts[1])

    def settings(self) -> dict[str, int]:
        sizes = {"span": self.spans, "stride": self.strides}
        sizes |= {"before": self.before, "after": self.after}
        named = {f"{name}_{axis}": sizes[name][i] for name in sizes for i, axis in enumerate("yx")}
        return named | {"same_padding": self.same_padding}
