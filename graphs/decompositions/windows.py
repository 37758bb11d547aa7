"""Where a layer's windows lie on an image, and pools in terms of slices and reductions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Self

from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import unrolled
from onnx_ferry.graphs.decompositions.steps import Entries, padded, sizes_of, sliced
from onnx_ferry.graphs.types.tensor_type import TensorType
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


def by_taps(
    combine: Callable[..., Value], x: Value, axes: Sequence[Axis], fill: float, first: int = 1
) -> Value:
    """A pool from one slice for each place in its window. The image starts at axis `first`."""
    for index, axis in enumerate(axes, first):
        x = padded(x, index, axis.before, max(axis.after(x.static_shape[index]), 0), fill)
        starts = (tap * axis.dilation for tap in unrolled(x, axis.kernel, "taps", nodes=4))
        length = (axis.count - 1) * axis.stride + 1
        x = combine(*(sliced(x, index, start, start + length, axis.stride) for start in starts))
    return x


def _norm_pool(
    op: StandardOps,
    x: Value,
    *,
    p: int,
    kernel_shape: Sequence[int] = (),
    auto_pad: str = "",
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    results: Sequence[TensorType],
) -> Value:
    powers = op.Pow(op.Abs(x), float(p))
    if not kernel_shape:
        return op.Pow(op.ReduceSum(powers, range(2, x.ndim)), 1 / p)
    window = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    axes = Axis.all_of(window, x.static_shape[2:], kernel_shape, sizes_of(results[0])[2:])
    return op.Pow(by_taps(op.Sum, powers, axes, 0, first=2), 1 / p)


ENTRIES: Final[Entries] = {
    "GlobalAveragePool": lambda op, x: op.ReduceMean(x, range(2, x.ndim)),
    "GlobalLpPool": _norm_pool,
    "GlobalMaxPool": lambda op, x: op.ReduceMax(x, range(2, x.ndim)),
    "LpPool": _norm_pool,
}
