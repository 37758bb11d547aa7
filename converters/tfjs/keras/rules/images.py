"""Layers that pad, crop or resize an image."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import nhwc, nhwc_resize
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.common.shaping import pad
from onnx_ferry.converters.common.slicing import slice_by_size
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.keras.rules.operands import check_rank, on_images, per_axis
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, static
from onnx_ferry.graphs.value import Value

RULES = RuleTable()
_MOST_CROPPED = 2**16


@RULES.add("ZeroPadding2D")
@on_images
def zero_padding(x: Value, *, padding: Sequence[Sequence[int]] = ((1,),)) -> Value:
    rows, columns = _margins(padding, "padding")
    return pad(x, [0, 0, *rows, *columns, 0, 0])


@RULES.add("Cropping2D")
def crop(
    x: Value, *, cropping: Sequence[Sequence[int]], data_format: str = "channels_last"
) -> Value:
    check_rank(x, 4)
    axes, margins = (1, 2) if data_format == "channels_last" else (2, 3), _margins(cropping, "crop")
    sizes = [size_of(x, axis) - sum(pair) for axis, pair in zip(axes, margins, strict=True)]
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise FerryError(f"cropping {margins} leaves nothing of {x.type}")
    return slice_by_size(x, [before for before, _ in margins], sizes, axes)


@RULES.add("UpSampling2D")
@on_images
def up_sampling(
    x: Value, *, size: Sequence[int] = (2,), interpolation: str = "nearest", as_keras: bool
) -> Value:
    builder, factors = x.builder, per_axis(size, 2, "size")
    exact = all(factor.bit_count() == 1 for factor in factors)
    if interpolation == "nearest" and exact and static(x.shape[1:3]) is None:
        scales = np.array([1, 1, *factors], np.float32)
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        y = builder.op.Resize(nhwc.channels_first(x), None, scales, **modes)
        return nhwc.channels_last(builder.refine(y, (x.shape[0], x.shape[3], None, None)))
    sizes = [size_of(x, axis) * factor for axis, factor in enumerate(factors, 1)]
    return _resized(x, sizes, interpolation, "half_pixel" if as_keras else "asymmetric")


@RULES.add("Resizing")
@on_images
def resizing(
    x: Value,
    *,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Value:
    """TensorFlow.js loads this layer but can't run it, so it means what it does in Keras."""
    if crop_to_aspect_ratio or pad_to_aspect_ratio or antialias:
        raise FerryError("antialias and keeping the aspect ratio are not supported")
    return _resized(x, [height, width], interpolation, "half_pixel")


@RULES.add("CenterCrop")
def center_crop(
    context: Context,
    x: Value,
    *,
    height: int,
    width: int,
    data_format: str = "channels_last",
    as_keras: bool,
) -> Value:
    """TensorFlow.js samples the nearest pixels of a box that is up to one pixel too large."""
    check_rank(x, 4)
    axes = (2, 3) if as_keras and data_format == "channels_first" else (1, 2)
    image, sizes = static([x.shape[axis] for axis in axes]), (height, width)
    if image is None:
        raise FerryError(f"needs an image of a fixed size, which --shape can give; got {x.type}")
    if max(sizes) > _MOST_CROPPED:
        raise FerryError(f"height and width may be at most {_MOST_CROPPED}, got {list(sizes)}")
    starts = [(whole - size) // 2 for whole, size in zip(image, sizes, strict=True)]
    if as_keras:
        return slice_by_size(x, starts, sizes, axes)
    if min(starts) < 0:
        return nhwc_resize.resize_linear(x, sizes, "asymmetric")
    starts[1] = starts[1] or image[1] - width
    for axis, start, size, whole in zip(axes, starts, sizes, image, strict=True):
        places = _sampled(start, size, whole)
        if places[-1] > whole - 1:  # Rounding has put the last one outside, where zeros are.
            x = pad(x, [int(side == 2 * axis + 1) for side in range(8)])
        picked = np.where(places > whole - 1, whole, np.floor(places + 0.5))
        x = context.op.Gather(x, picked.astype(np.int64), axis=axis)
    return x


def _sampled(start: int, size: int, whole: int) -> Array:
    low, high = (float(np.float32(edge / whole)) for edge in (start, start + size))
    if size == 1:
        return np.array([0.5 * (low + high) * (whole - 1)])
    return low * (whole - 1) + np.arange(size) * ((high - low) * (whole - 1) / (size - 1))


def _resized(
    x: Value, sizes: nhwc_resize.Size, interpolation: str, coordinates: nhwc_resize.Coordinates
) -> Value:
    if interpolation == "bilinear":
        return nhwc_resize.resize_linear(x, sizes, coordinates)
    if interpolation != "nearest":
        raise FerryError(f"unsupported interpolation {interpolation!r:.40}")
    return nhwc_resize.resize_nearest(x, sizes, nhwc_resize.tensorflow_picker(coordinates))


def _margins(amounts: Sequence[Sequence[int]], role: str) -> list[list[int]]:
    """(before, after) for the rows and the columns."""
    if isinstance(amounts, str):
        raise FerryError(f"{role} must be numbers, got {amounts!r:.40}")
    return [per_axis(pair, 2, role) for pair in per_axis(amounts, 2, role)]
