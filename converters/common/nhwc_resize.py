"""Resizing the image of a channels-last tensor."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from onnx_ferry.converters.common.nhwc import channels_first, channels_last
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.rewriting.sampling import position
from onnx_ferry.graphs.value import Value

Coordinates: TypeAlias = Literal["asymmetric", "align_corners", "half_pixel"]
Size: TypeAlias = Sequence[int | Value]
"""The new size of each image axis: a number or an integer scalar."""
Picker: TypeAlias = Callable[[Value, Value, Value], Value]
"""From the int64 positions 0..new-1, the old size and the new size to the positions to copy.

Runtimes round differently where a position falls between two pixels, so each brings its own.
"""


def tensorflow_coordinates(align_corners: bool, half_pixel: bool) -> Coordinates:
    if align_corners and half_pixel:
        raise FerryError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"


def resize_linear(x: Value, size: Size, coordinates: Coordinates) -> Value:
    return _resize(x, size, mode="linear", coordinate_transformation_mode=coordinates)


def resize_nearest(x: Value, size: Size, pick: Picker) -> Value:
    """Copy the pixels that `pick` names, rounded toward zero and clamped to the image."""
    builder, op = x.builder, x.builder.op
    check_size(x, size)
    picks, repeats = [], []
    for axis, wanted in enumerate(size, 1):
        old, new = axis_size(x, axis), builder.vector(wanted).reshape([])
        picked = op.Clip(pick(op.Range(0, new, 1), old, new).astype(np.int64), 0, old - 1)
        picks.append(picked)
        repeats.append(_repeats_evenly(picked, old))
    if all(repeats) and x.dtype == np.float32:  # Faster, and stays in its neighbours' layout.
        return _resize(x, size, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis, picked in enumerate(picks, 1):
        x = op.Gather(x, picked, axis=axis)
    return x


def tensorflow_picker(coordinates: Coordinates) -> Picker:
    """ResizeNearestNeighbor's choice, in TensorFlow.js's double precision."""

    def pick(positions: Value, old: Value, new: Value) -> Value:
        positions, old, new = (item.astype(np.float64) for item in (positions, old, new))
        aligned = coordinates == "align_corners"
        centres = positions + 0.5 if coordinates == "half_pixel" else positions
        place: Value = position(centres, old, new, aligned=aligned)
        return place + 0.5 if aligned else place

    return pick


def _repeats_evenly(picked: Value, old: Value) -> bool:
    if picked.constant is None or not old.constant:
        return False
    count = len(picked.constant)
    factor, rest = divmod(count, int(old.constant))
    return not rest and np.array_equal(picked.constant, np.arange(count) // factor)


def _resize(x: Value, size: Size, **attributes: Any) -> Value:
    builder = x.builder
    check_size(x, size)
    x = channels_first(x)
    shape = builder.vector(builder.op.Shape(x, end=2), *size)
    y = builder.op.Resize(x, None, None, shape, **attributes)
    known = [None] * len(size) if shape.dims is None else shape.dims[2:]
    return channels_last(builder.refine(y, (*x.shape[:2], *known)))


def check_size(x: Value, size: Size) -> None:
    sizes = [*x.shape[1:-1], *size]
    if len(size) != x.ndim - 2 or any(isinstance(n, int) and n < 1 for n in sizes):
        raise FerryError(f"cannot resize the image of {x.type} to {list(size)}")
