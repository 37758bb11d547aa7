"""Convolutions and pools of any size, as products and sums of gathered patches.

Sizes are int64 vectors with an entry for each axis of the image. Fixed ones fold away.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size, flatten, pad_image, product, zeros
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.steps import Entries, along
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

_Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class _Window:
    kernel: Value
    attributes: _Attributes

    def setting(self, name: str, default: int, per_axis: int = 1) -> Array:
        count = per_axis * self.kernel.static_shape[0]
        return np.array(self.attributes.get(name) or [default] * count, np.int64)

    @property
    def strides(self) -> Array:
        return self.setting("strides", 1)

    @property
    def span(self) -> Value:
        return (self.kernel - 1) * self.setting("dilations", 1) + 1

    @property
    def is_same(self) -> bool:
        return bool(self.attributes.get("auto_pad", "").startswith("SAME"))

    def reach(self, counts: Value) -> Value:
        """The pixels that so many windows cover."""
        return (counts - 1) * self.strides + self.span

    def pads(self, total: Value | None = None) -> tuple[Value, Value]:
        """Before and after the image: the stated ones, or else the shares of `total`."""
        builder = self.kernel.builder
        if total is None:
            before, after = map(builder.constant, self.setting("pads", 0, 2).reshape(2, -1))
            return before, after
        total = builder.op.Max(total, 0)
        before = (total + int(self.attributes["auto_pad"] != "SAME_UPPER")) / 2
        return before, total - before

    def slide(self, sizes: Value) -> tuple[Value, Value, Value]:
        """The pads before and after an image, and the numbers of windows."""
        op, strides = sizes.builder.op, self.strides
        if self.is_same:
            counts = (sizes + (strides - 1)) / strides
            return *self.pads(self.reach(counts) - sizes), counts
        before, after = self.pads()
        room = sizes + before + after - self.span + strides
        if not self.attributes.get("ceil_mode"):
            return before, after, op.Max(room, 0) / strides
        last = op.Min(room, sizes + before)  # No window starts behind the image.
        return before, after, op.Max(last + (strides - 1), 0) / strides

    def places(self, sizes: Value, counts: Value) -> Value:
        """Where each tap of each window lies in a flattened image: [taps, windows]."""

        def grid(lengths: Value, steps: Array) -> Value:
            found = sizes.builder.vector(0)
            for axis, step in enumerate(steps):
                offsets = sizes.builder.op.Range(0, lengths[axis], 1) * step
                found = flatten(found[:, None] * sizes[axis] + offsets)
            return found

        return grid(self.kernel, self.setting("dilations", 1))[:, None] + grid(counts, self.strides)

    def patches(self, x: Value, before: Value, counts: Value) -> Value:
        """[batch, channels, taps, windows] of an image between zeros."""
        op, own = x.builder.op, _image_sizes(x, self)
        sizes = op.Max(self.reach(counts), before + own)
        padded = op.Pad(x, x.builder.vector(0, 0, before, 0, 0, sizes - before - own))
        flat = padded.reshape([axis_size(x, 0), axis_size(x, 1), product(sizes)])
        return op.Gather(flat, self.places(sizes, counts), axis=2)

    def overlaid(self, patches: Value, counts: Value, before: Value, sizes: Value) -> Value:
        """The image of `sizes` to which [batch, channels, taps * windows] add up."""
        builder, op, covered = patches.builder, patches.builder.op, self.reach(counts)
        outer = op.Shape(patches, end=2)
        places = op.Expand(flatten(self.places(covered, counts)), op.Shape(patches))
        blank = zeros(builder.vector(outer, product(covered)), patches.dtype)
        y = op.ScatterElements(blank, places, patches, axis=2, reduction="add")
        return pad_image(y.reshape([outer, covered]), -before, sizes + before - covered)


def _image_sizes(x: Value, window: _Window) -> Value:
    """Of a fixed length, even where the rank of `x` is unknown."""
    return x.builder.op.Gather(x.builder.op.Shape(x), np.arange(window.kernel.static_shape[0]) + 2)


def _with_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + along(bias, 1, y.ndim)


def _conv(
    op: StandardOps, x: Value, weights: Value, bias: Value | None = None, *, attributes: _Attributes
) -> Value:
    window, groups = _Window(op.Shape(weights, start=2), attributes), attributes["group"]
    before, _, counts = window.slide(_image_sizes(x, window))
    batch, features = axis_size(x, 0), axis_size(weights, 0)
    depth = product(op.Shape(weights, start=1))
    columns = window.patches(x, before, counts).reshape([batch, groups, depth, product(counts)])
    y = op.MatMul(weights.reshape([groups, features / groups, depth]), columns)
    return _with_bias(y.reshape([batch, features, counts]), bias)


def _conv_transpose(
    op: StandardOps, x: Value, weights: Value, bias: Value | None = None, *, attributes: _Attributes
) -> Value:
    window, groups = _Window(op.Shape(weights, start=2), attributes), attributes["group"]
    counts, batch, depth = _image_sizes(x, window), axis_size(x, 0), axis_size(weights, 0) / groups
    whole = window.reach(counts) + window.setting("output_padding", 0)
    if "output_shape" in attributes:
        sizes = x.builder.vector(*attributes["output_shape"][-len(window.strides) :])
        before, _ = window.pads(whole - sizes)
    else:
        before, after = window.pads(whole - counts * window.strides if window.is_same else None)
        sizes = whole - before - after
    rows = weights.reshape([groups, depth, product(op.Shape(weights, start=1))])
    columns = x.reshape([batch, groups, depth, product(counts)])
    y = op.MatMul(op.Transpose(rows, perm=[0, 2, 1]), columns)
    patches = y.reshape([batch, axis_size(weights, 1) * groups, product(window.kernel * counts)])
    return _with_bias(window.overlaid(patches, counts, before, sizes), bias)


def _columns_to_image(
    op: StandardOps, x: Value, sizes: Value, kernel: Value, *, attributes: _Attributes
) -> Value:
    window = _Window(kernel, attributes)
    before, _, counts = window.slide(sizes)
    channels = axis_size(x, 1) / product(kernel)
    patches = x.reshape([axis_size(x, 0), channels, product(kernel * counts)])
    return window.overlaid(patches, counts, before, sizes)


def _window_sums(x: Value, window: _Window, before: Value, counts: Value) -> Value:
    sums = x.builder.op.ReduceSum(window.patches(x, before, counts), [2], keepdims=0)
    return sums.reshape([axis_size(x, 0), axis_size(x, 1), counts])


def _average_pool(op: StandardOps, x: Value, *, attributes: _Attributes) -> Value:
    window = _Window(x.builder.vector(*attributes["kernel_shape"]), attributes)
    before, after, counts = window.slide(sizes := _image_sizes(x, window))
    start = before
    if attributes["count_include_pad"]:  # What ceil_mode adds is never counted.
        sizes, start = before + sizes + after, before * 0
    ones = op.Expand(x.dtype.type(1), x.builder.vector(1, 1, sizes))
    return _window_sums(x, window, before, counts) / _window_sums(ones, window, start, counts)


def _norm_pool(op: StandardOps, x: Value, *, p: int, attributes: _Attributes) -> Value:
    window = _Window(x.builder.vector(*attributes["kernel_shape"]), attributes)
    before, _, counts = window.slide(_image_sizes(x, window))
    return op.Pow(_window_sums(op.Pow(op.Abs(x), float(p)), window, before, counts), 1 / p)


def _unpool(
    op: StandardOps, x: Value, places: Value, shape: Value | None = None, *, attributes: _Attributes
) -> Value:
    if shape is None:
        window = _Window(x.builder.vector(*attributes["kernel_shape"]), attributes)
        before, after = window.pads()
        sizes = window.reach(_image_sizes(x, window)) - before - after
        shape = x.builder.vector(op.Shape(x, end=2), sizes)
    blank = zeros(x.builder.vector(product(shape)), x.dtype)
    return op.ScatterElements(blank, flatten(places), flatten(x)).reshape(shape)


ENTRIES: Final[Entries] = {
    "AveragePool": _average_pool,
    "Col2Im": _columns_to_image,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "LpPool": _norm_pool,
    "MaxUnpool": _unpool,
}
