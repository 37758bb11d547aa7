"""Rules that read images at computed places. TensorFlow.js finds those in double precision."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import nhwc_resize, scattering
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.nhwc_window import Window
from onnx_ferry.converters.common.operands import Int, dim_of, entries, required, sizes_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import FLOAT32, INT32, INT64, as_float
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


class Images:
    """A batch, whose pixels are read by image, row and column."""

    def __init__(self, x: Value) -> None:
        if x.ndim != 4:
            raise FerryError(f"needs a batch of images, got {x.type}")
        *sizes, self.channels = sizes_of(x)
        self.count, self.height, self.width = (x.builder.value(n).astype(INT64) for n in sizes)
        self._op, count = x.builder.op, self.count * self.height * self.width
        self._pixels = x.reshape([count, self.channels])

    def all(self, rank: int) -> Value:
        """Each image's number, along the first of so many axes."""
        return self._op.Unsqueeze(self._op.Range(0, self.count, 1), list(range(1, rank)))

    def place(self, image: Value, row: Value, column: Value) -> Value:
        """Of the nearest pixel that there is."""
        image, row, column = (
            self._op.Clip(index.astype(INT64), 0, size - 1)
            for index, size in ((image, self.count), (row, self.height), (column, self.width))
        )
        return (image * self.height + row) * self.width + column

    def read(self, image: Value, row: Value, column: Value) -> Value:
        return self._op.Gather(self._pixels, self.place(image, row, column))

    def holds(self, row: Value, column: Value) -> Value:
        """With an axis for the channels."""
        bottom, right = ((size - 1).astype(row.dtype) for size in (self.height, self.width))
        return (((row >= 0) & (row <= bottom)) & ((column >= 0) & (column <= right)))[..., None]


def _between(low: Value, high: Value, position: Value) -> Value:
    fraction = position - position.builder.op.Floor(position)
    return low + (high - low) * fraction.astype(FLOAT32)[..., None]


def _counted(like: Value, count: Int, dtype: DType) -> Value:
    return like.builder.op.Range(0, count, 1).astype(dtype)


def _rounded(x: Value, away_from_zero: bool) -> Value:
    op = x.builder.op
    return op.Sign(x) * op.Floor(op.Abs(x) + 0.5) if away_from_zero else op.Floor(x + 0.5)


def _is_bilinear(method: str) -> bool:
    if method not in ("bilinear", "nearest"):
        raise FerryError(f"the method must be bilinear or nearest, got {method!r}")
    return method == "bilinear"


@RULES.add("ResizeBilinear", "ResizeNearestNeighbor")
def resize(
    context: Context,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    coordinates = nhwc_resize.tensorflow_coordinates(align_corners, half_pixel_centers)
    sizes = entries(size, "size", 2)
    if context.node.op == "ResizeBilinear":
        return nhwc_resize.resize_linear(x.astype(FLOAT32), sizes, coordinates)
    return nhwc_resize.resize_nearest(x, sizes, nhwc_resize.tensorflow_picker(coordinates))


@RULES.add("CropAndResize")
def crop_and_resize(
    context: Context,
    x: Value,
    boxes: Value,
    owners: Value,
    size: Value,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    as_tensorflow: bool = False,
) -> Value:
    """A box in an image beyond the batch gives zeros."""
    op, images, sizes = context.op, Images(x.astype(FLOAT32)), entries(size, "crop_size", 2)
    real = FLOAT32 if as_tensorflow else np.dtype(np.float64)
    if boxes.ndim != 2 or owners.ndim != 1:
        raise FerryError(f"needs boxes [n, 4] and indices [n], got {boxes.type}, {owners.type}")

    def positions(axis: int, extent: Value) -> Value:
        first, last = (boxes[:, i, None].astype(real) for i in (axis, axis + 2))
        count = context.builder.value(sizes[axis]).astype(INT64)
        span, steps = ((n - 1).astype(real) for n in (extent, count))
        spread = first * span + _counted(x, count, real) * (
            (last - first) * span / op.Max(steps, 1)
        )
        return op.Where(count > 1, spread, 0.5 * (first + last) * span)

    image = scattering.not_negative(owners)[:, None, None]
    row, column = positions(0, images.height)[:, :, None], positions(1, images.width)[:, None]
    if _is_bilinear(method):
        left, right = op.Floor(column), op.Ceil(column)
        top, bottom = (
            _between(images.read(image, y, left), images.read(image, y, right), column)
            for y in (op.Floor(row), op.Ceil(row))
        )
        y = _between(top, bottom, row)
    else:
        y = images.read(image, op.Floor(row + 0.5), op.Floor(column + 0.5))
    y = op.Where(images.holds(row, column), y, extrapolation_value)
    y = op.Where((image < images.count)[..., None], y, 0)
    return context.builder.refine(y, (boxes.shape[0], *map(dim_of, sizes), x.shape[3]))


@RULES.add("ImageProjectiveTransformV3")
def project(
    context: Context,
    x: Value,
    transforms: Value,
    size: Value,
    fill: Value,
    *,
    interpolation: str,
    fill_mode: str = "constant",
    as_tensorflow: bool = False,
) -> Value:
    real = FLOAT32 if as_tensorflow else np.dtype(np.float64)
    op, images, sizes = context.op, Images(x), entries(size, "output_shape", 2)
    if x.dtype != FLOAT32 or transforms.ndim != 2:
        raise FerryError(f"needs floats and transforms [n, 8], got {x.type}, {transforms.type}")
    fill = scalar(fill).astype(FLOAT32)
    down, across = _counted(x, sizes[0], real)[:, None], _counted(x, sizes[1], real)
    t = [transforms[:, i, None, None].astype(real) for i in range(8)]
    depth = t[6] * across + t[7] * down + 1
    column, row = (
        _folded((a * across + b * down + c) / depth, extent.astype(real), fill_mode)
        for (a, b, c), extent in ((t[:3], images.width), (t[3:6], images.height))
    )

    def read(row: Value, column: Value) -> Value:
        return op.Where(images.holds(row, column), images.read(images.all(3), row, column), fill)

    if _is_bilinear(interpolation):
        top, left = op.Floor(row), op.Floor(column)
        upper, lower = (_between(read(y, left), read(y, left + 1), column) for y in (top, top + 1))
        y = _between(upper, lower, row)
    else:
        y = read(*(_rounded(at, away_from_zero=as_tensorflow) for at in (row, column)))
    y = op.Where((depth == 0)[..., None], fill, y)
    return context.builder.refine(y, (x.shape[0], *map(dim_of, sizes), x.shape[3]))


def _folded(position: Value, extent: Value, mode: str) -> Value:
    """Where a position outside the image is read."""
    op, last = position.builder.op, extent - 1
    if mode == "constant":
        return position
    if mode == "reflect":
        rest = op.Mod(position, 2 * extent, fmod=1)
        below = op.Where(rest < -extent, rest + 2 * extent, -rest - 1)
        above = op.Where(rest < extent, rest, 2 * extent - rest - 1)
    elif mode == "wrap":
        turns = op.Floor(op.Abs(position) / op.Max(last, 1))
        below, above = position + extent * (turns + 1), position - extent * turns
    elif mode == "nearest":
        below = above = position
    else:
        raise FerryError(f"unknown fill_mode {mode.upper()}")
    return op.Clip(
        op.Where(position < 0, below, op.Where(position > last, above, position)), 0, last
    )


@RULES.add("Dilation2D")
def dilate(
    context: Context,
    x: Value,
    heights: Value,
    *,
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
) -> Value:
    if heights.ndim != 3 or x.dtype != FLOAT32:
        raise FerryError(f"needs floats and a filter of rank 3, got {x.type} and {heights.type}")
    images = Images(x)
    window = Window.of(x, heights.static_shape[:2], strides[1:3], rates[1:3])
    row, column = window_taps(images, window, padding)
    raised = images.read(images.all(4), row, column) + heights.reshape([-1, images.channels])
    raised = context.op.Where(images.holds(row, column), raised, -np.inf)
    return context.op.ReduceMax(raised, [3], keepdims=0, nan="ignore")


@RULES.add("MaxPoolWithArgmax")
def pool_with_places(
    context: Context,
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool = False,
) -> list[Value]:
    op, images = context.op, Images(as_float(x))
    row, column = window_taps(images, Window.of(x, ksize[1:3], strides[1:3], None), padding)
    taps = images.read(images.all(4), row, column)
    seen = op.Where(images.holds(row, column) & (taps > -np.inf), taps, -np.inf)
    best = op.ArgMax(seen, axis=3)
    pixels = images.place(images.all(4) * int(include_batch_in_index), row, column)
    places = pixels[..., None] * images.channels + op.Range(0, images.channels, 1)
    largest, places = (op.GatherElements(y, best, axis=3)[:, :, :, 0] for y in (seen, places))
    return [largest.astype(x.dtype), op.Where(largest > -np.inf, places.astype(INT32), -1)]


def window_taps(images: Images, window: Window, padding: str) -> tuple[Value, Value]:
    """The rows [height, 1, taps] and the columns [width, taps] that each window reads."""
    op = images.height.builder.op
    if padding not in ("same", "valid"):
        raise FerryError(f"unsupported padding {padding.upper()}")
    taps, width = op.Range(0, int(window.kernel.prod()), 1), int(window.kernel[1])
    found = []
    for axis, (size, tap) in enumerate(
        [(images.height, taps / width), (images.width, taps % width)]
    ):
        stride, span = int(window.strides[axis]), int(window.span[axis])
        if padding == "valid":
            size = required(size, [size >= span], "the window must fit the image")
            starts = op.Range(0, size - span + 1, stride)
        else:
            starts = op.Range(0, size, stride) - op.Max(span - 1 - (size - 1) % stride, 0) / 2
        found.append(starts[:, None] + tap * int(window.dilations[axis]))
    return found[0][:, None], found[1]
