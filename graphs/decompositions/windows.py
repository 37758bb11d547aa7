"""Where a layer's windows lie on an image, and pools in terms of slices and reductions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Self

import numpy as np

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

    @classmethod
    def of_transposed(
        cls,
        attributes: Mapping[str, Any],
        image: Sequence[int],
        kernel: Sequence[int],
        counts: Sequence[int],
    ) -> list[Self]:
        """Of a ConvTranspose, of whose result `before` pixels are cut off and `count` kept."""
        axes = cls.all_of({**attributes, "auto_pad": ""}, image, kernel, counts)
        if "output_shape" not in attributes and not attributes["auto_pad"].startswith("SAME"):
            return axes
        added = attributes.get("output_padding") or [0] * len(axes)
        for index, axis in enumerate(axes):
            excess = replace(axis, count=image[index], before=0).after(axis.count) + added[index]
            before = (max(excess, 0) + (attributes["auto_pad"] != "SAME_UPPER")) // 2
            axes[index] = replace(axis, before=before)
        return axes


def untransposed(
    x: Value, weights: Value, axes: Sequence[Axis], zero: Value | None = None
) -> tuple[Value, Value, list[Axis]]:
    """A channels-last transposed convolution is one of pixels moved apart, by a reversed kernel."""
    plain = []
    for index, axis in enumerate(axes, 1):
        apart = padded(x.builder.op.Unsqueeze(x, [index + 1]), index + 1, 0, axis.stride - 1, zero)
        x = apart.reshape([*x.static_shape[:index], -1, *x.static_shape[index + 1 :]])
        before = (axis.kernel - 1) * axis.dilation - axis.before
        x = sliced(x, index, max(-before, 0), x.static_shape[index])
        weights = sliced(weights, index, -1, -axis.kernel - 1, -1)
        plain.append(Axis(axis.count, axis.kernel, 1, axis.dilation, max(before, 0)))
    return x, weights, plain


def with_counted_padding(
    x: Value, axes: Sequence[Axis], attributes: Mapping[str, Any]
) -> tuple[Value, list[Axis]]:
    """A channels-last image with the zeros that an average counts: not those of ceil_mode."""
    stated, is_same = attributes.get("pads"), attributes["auto_pad"].startswith("SAME")
    for index, axis in enumerate(axes):
        after = max(axis.after(x.static_shape[index + 1]), 0)
        after = min(after, stated[len(axes) + index]) if stated else after * is_same
        x = padded(x, index + 1, axis.before, after)
    return x, [replace(axis, before=0) for axis in axes]


def axis_by_axis(
    pool: Callable[[Value, Sequence[Axis]], Value], x: Value, axes: Sequence[Axis]
) -> Value:
    """For a `pool` that takes channels-last images of at most two axes."""
    if len(axes) <= 2:
        return pool(x, axes)
    for index, axis in enumerate(axes, 1):
        before, (size, *after) = x.static_shape[:index], x.static_shape[index:]
        pooled = pool(x.reshape([math.prod(before), size, math.prod(after)]), [axis])
        x = pooled.reshape([*before, axis.count, *after])
    return x


def average_by_taps(x: Value, axes: Sequence[Axis]) -> Value:
    op = x.builder.op
    ones = op.Expand(np.float32(1), [1, *x.static_shape[1:-1], 1])
    sums, counts = (by_taps(op.Sum, y, axes, 0) for y in (x.astype(np.float32), ones))
    return (sums / counts).astype(x.dtype)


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
