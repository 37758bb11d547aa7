"""Rules for MediaPipe's operators that crop around landmarks, at version 2.

A transform is a 4 x 4 matrix for points (x, y, 0, 1). Each item of a batch has its own.
"""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.common.shaping import stack
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import atan2
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Landmarks2TransformMatrix")
def transform_of_crop(
    context: Context,
    landmarks: Value,
    *,
    subset_idxs: Sequence[int],
    output_height: int,
    output_width: int,
    scale_x: float,
    scale_y: float,
    left_rotation_idx: int = 0,
    right_rotation_idx: int = 0,
    target_rotation_radians: float = 0,
) -> Value:
    """From a crop's pixels to the box around the subset, turned as two of the landmarks are."""
    op, used = context.op, [left_rotation_idx, right_rotation_idx, *subset_idxs]
    if landmarks.ndim != 3 or landmarks.shape[2] != 3:
        raise FerryError(f"needs landmarks [batch, count, 3], got {landmarks.type}")
    count = landmarks.shape[1]
    if (
        not subset_idxs
        or min(used) < 0
        or max(used) >= (count if isinstance(count, int) else 2**31)
    ):
        raise FerryError(f"its indices name no landmarks of {landmarks.type}")
    if not all(size > 0 for size in (output_height, output_width, scale_x, scale_y)):
        raise FerryError("its scales and the output's sizes must be positive")
    points = op.Gather(landmarks, used, axis=1)
    line, x, y = points[:, 1:2] - points[:, :1], points[:, 2:, 0], points[:, 2:, 1]
    angle = target_rotation_radians - atan2(line[:, :, 1], line[:, :, 0])
    cos, sin = op.Cos(angle), op.Sin(angle)

    def side(places: Value, scale: float, pixels: int) -> tuple[Value, Value]:
        """The box's start along a turned axis, and the step from one pixel to the next."""
        low, high = reduce(places, "Min", [1], True), reduce(places, "Max", [1], True)
        length = (high - low) * scale
        return (low + high - length) * 0.5, length / float(pixels)

    left, across = side(cos * x - sin * y, scale_x, output_width)
    top, down = side(sin * x + cos * y, scale_y, output_height)
    rows = op.Concat(
        *(cos * across, sin * down, cos * left + sin * top),
        *(-sin * across, cos * down, cos * top - sin * left),
        axis=1,
    )
    entries = op.Pad(op.Pad(rows, [0, 0, 0, 1]), [0, 0, 0, 1], 1.0)  # Then come 0 and 1.
    return op.Gather(entries, [[0, 1, 6, 2], [3, 4, 6, 5], [6, 6, 7, 6], [6, 6, 6, 7]], axis=1)


@RULES.add("TransformLandmarks")
def transform_landmarks(context: Context, landmarks: Value, transform: Value) -> Value:
    """A third coordinate stays as it is."""
    if landmarks.ndim != 3 or landmarks.shape[2] not in (2, 3):
        raise FerryError(f"needs landmarks [batch, count, 2 or 3], got {landmarks.type}")
    moved = stack(_applied(transform, landmarks[:, :, 0], landmarks[:, :, 1]), 2)
    if landmarks.shape[2] == 2:
        return moved
    return context.op.Concat(moved, landmarks[:, :, 2:], axis=2)


@RULES.add("TransformTensorBilinear")
def transform_image(
    context: Context, image: Value, transform: Value, *, output_height: int, output_width: int
) -> Value:
    """The transform maps pixels' centres. Beyond those of the image's edge, the result is 0."""
    builder, op, size = context.builder, context.op, (output_height, output_width)
    if image.ndim != 4 or not 0 < min(size) <= max(size) < 2**31:
        raise FerryError(f"needs rank 4 and positive sizes, got {image.type} and {size}")
    rows, columns = (op.Range(0, n, 1).astype(np.float32) + 0.5 for n in size)
    centres = (op.Expand(x, size).reshape([1, -1]) for x in (columns, rows[:, None]))
    places = stack(_applied(transform, *centres), 2)
    places = places.reshape([size_of(places, 0), *size, 2])
    extent = builder.vector(size_of(image, 2), size_of(image, 1)).astype(np.float32)
    outside = reduce((places < 0.5) | (places > extent - 0.5), "Any", [3], True)
    planes = op.GridSample(op.Transpose(image, perm=[0, 3, 1, 2]), places * 2 / extent - 1)
    return op.Where(outside, 0, op.Transpose(planes, perm=[0, 2, 3, 1]))


def _applied(transform: Value, x: Value, y: Value) -> list[Value]:
    """`x` and `y` are [batch, count]."""
    if transform.shape[-2:] != (4, 4):
        raise FerryError(f"needs a 4 x 4 transform, got {transform.type}")
    matrix = transform if transform.ndim == 3 else transform.reshape([-1, 4, 4])
    return [matrix[:, i, :1] * x + matrix[:, i, 1:2] * y + matrix[:, i, 3:] for i in (0, 1)]
