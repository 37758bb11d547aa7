"""Where a layer's windows lie on an image, and pools in terms of slices and reductions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Self

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import unrolled
from onnx_ferry.graphs.decompositions.steps import Entries, padded, sizes_of, sliced
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value

_Attributes = Mapping[str, Any]
_Sizes = Sequence[int]


@dataclass(frozen=True)
class Axis:
    """`count` windows along `size` pixels of an image. The first starts `before` outside it."""

    size: int = 1
    count: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def after(self) -> int:
        """How far the last window reaches beyond the image; negative if it stops short."""
        reach = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return reach - self.before - self.size

    @property
    def pads(self) -> tuple[int, int]:
        return self.before, max(self.after, 0)

    @property
    def cuts(self) -> tuple[int, int]:
        """What a transposed convolution cuts off either end, to keep `count` pixels."""
        return self.before, replace(self, size=self.count, count=self.size).after

    @classmethod
    def all_of(
        cls, attributes: _Attributes, image: _Sizes, kernel: _Sizes, counts: _Sizes
    ) -> list[Self]:
        """From the attributes of a standard layer or of one of ours."""
        ones = [1] * len(image)
        strides, dilations = (attributes.get(name) or ones for name in ("strides", "dilations"))
        pads = attributes.get("pads") or [0] * len(image)
        axes = [*map(cls, image, counts, kernel, strides, dilations, pads)]
        mode = "SAME_UPPER" if attributes.get("same_padding") else attributes.get("auto_pad", "")
        if not mode.startswith("SAME"):
            return axes
        return [replace(x, before=_share(x.before + x.after, mode)) for x in axes]

    @classmethod
    def of_transposed(cls, attributes: _Attributes, *sizes: _Sizes) -> list[Self]:
        """Of a ConvTranspose, of whose result `before` pixels are cut off and `count` kept."""
        axes, mode = cls.all_of({**attributes, "auto_pad": ""}, *sizes), attributes["auto_pad"]
        if "output_shape" not in attributes and not mode.startswith("SAME"):
            return axes
        if len(axes) < len(sizes[0]):  # onnx infers no size for such an axis.
            raise FerryError("its output_shape is smaller than its input")
        added = zip(axes, attributes.get("output_padding") or [0] * len(axes), strict=True)
        return [replace(x, before=_share(sum(x.cuts) + extra, mode)) for x, extra in added]


def _share(total: int, auto_pad: str) -> int:
    """How much of an automatic padding goes before the image."""
    return (max(total, 0) + (auto_pad != "SAME_UPPER")) // 2


def untransposed(
    x: Value, weights: Value, axes: Sequence[Axis], zero: Value | None = None
) -> tuple[Value, Value, list[Axis]]:
    """A channels-last transposed convolution is one of pixels moved apart, by a reversed kernel."""
    plain = []
    for index, axis in enumerate(axes, 1):
        apart = padded(x.builder.op.Unsqueeze(x, [index + 1]), index + 1, 0, axis.stride - 1, zero)
        size = axis.size * axis.stride
        x = apart.reshape([size if n == index else axis_size(x, n) for n in range(x.ndim)])
        before = (axis.kernel - 1) * axis.dilation - axis.before
        x = sliced(x, index, start := min(max(-before, 0), size), size)
        weights = sliced(weights, index, -1, -axis.kernel - 1, -1)
        plain.append(replace(axis, size=size - start, stride=1, before=max(before, 0)))
    return x, weights, plain


def with_counted_padding(
    x: Value, axes: Sequence[Axis], attributes: _Attributes, zero: Value | None = None
) -> tuple[Value, list[Axis]]:
    """A channels-last image with the zeros that an AveragePool counts: not those of ceil_mode."""
    pads = np.transpose([axis.pads for axis in axes])
    if not attributes["auto_pad"].startswith("SAME"):
        pads = np.minimum(pads.ravel(), attributes.get("pads", 0)).reshape(2, -1)
    if not attributes["count_include_pad"] or not pads.any():
        return x, list(axes)
    x = x.builder.op.Pad(x, np.pad(pads, [(0, 0), (1, 1)]).ravel(), zero)
    added = zip(axes, pads.sum(0).tolist(), strict=True)
    return x, [replace(axis, size=axis.size + more, before=0) for axis, more in added]


def axis_by_axis(
    pool: Callable[[Value, Sequence[Axis]], Value], x: Value, axes: Sequence[Axis]
) -> Value:
    """For a `pool` that takes channels-last images of two axes."""
    if len(axes) == 2:
        return pool(x, axes)
    for index, axis in enumerate(axes, 1):
        before, after = x.static_shape[:index], x.static_shape[index + 1 :]
        row = x.reshape([math.prod(before), 1, axis.size, math.prod(after)])
        x = pool(row, [Axis(), axis]).reshape([*before, axis.count, *after])
    return x


def average_by_taps(x: Value, axes: Sequence[Axis]) -> Value:
    op = x.builder.op
    ones = op.Expand(np.float32(1), [1, *(axis.size for axis in axes), 1])
    sums, counts = (by_taps(op.Sum, y, axes, 0) for y in (x.astype(np.float32), ones))
    return (sums / counts).astype(x.dtype)


def by_taps(
    combine: Callable[..., Value], x: Value, axes: Sequence[Axis], fill: float, first: int = 1
) -> Value:
    """A pool from one slice for each place in its window. The image starts at axis `first`."""
    for index, axis in enumerate(axes, first):
        x = padded(x, index, *axis.pads, fill)
        starts = (tap * axis.dilation for tap in unrolled(x, axis.kernel, "taps", nodes=4))
        length = (axis.count - 1) * axis.stride + 1
        x = combine(*(sliced(x, index, start, start + length, axis.stride) for start in starts))
    return x


def weighted_taps(x: Value, axis: int, pixels: Array, shares: Array) -> Value:
    """Along `axis`, result `i` is the sum of the `pixels[i]`, each times its one of `shares[i]`."""
    columns = shares.T.astype(x.dtype).reshape(-1, len(shares), *[1] * (x.ndim - 1 - axis))
    taps = zip(pixels.T, columns, strict=True)
    terms: list[Value] = [x.builder.op.Gather(x, tap, axis=axis) * share for tap, share in taps]
    return sum(terms[1:], terms[0])


def _norm_pool(
    op: StandardOps, x: Value, *, p: int, attributes: _Attributes, results: Sequence[TensorType]
) -> Value:
    powers, kernel = op.Pow(op.Abs(x), float(p)), attributes.get("kernel_shape")
    if not kernel:
        return op.Pow(op.ReduceSum(powers, range(2, x.ndim)), 1 / p)
    axes = Axis.all_of(attributes, x.static_shape[2:], kernel, sizes_of(results[0])[2:])
    return op.Pow(by_taps(op.Sum, powers, axes, 0, first=2), 1 / p)


ENTRIES: Final[Entries] = {
    "GlobalAveragePool": lambda op, x: op.ReduceMean(x, range(2, x.ndim)),
    "GlobalLpPool": _norm_pool,
    "GlobalMaxPool": lambda op, x: op.ReduceMax(x, range(2, x.ndim)),
    "LpPool": _norm_pool,
}
