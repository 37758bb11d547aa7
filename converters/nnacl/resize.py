"""The rule for Resize."""

import functools

import numpy as np

from onnx_ferry.converters.common.nhwc_resize import Coordinates, resize_linear, resize_nearest
from onnx_ferry.converters.common.operands import Int, entries, known, size_of
from onnx_ferry.converters.nnacl.layers import check_images
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.rewriting.sampling import position
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Resize")
def resize(
    context: Context,
    x: Value,
    target: Value | None = None,
    *,
    method: str,
    coordinates: Coordinates,
    cubic_coeff: float,
) -> Value:
    """The runtime never reads nearest_mode, exclude_outside or extrapolation_value."""
    check_images(x)
    size = new_size(context, x, target)
    if method == "linear":
        return resize_linear(x, size, coordinates)
    if method == "nearest":
        return resize_nearest(x, size, functools.partial(_nearest, coordinates))
    for axis, new in enumerate(size, 1):
        x = _cubic(x, axis, context.builder.value(new), coordinates, cubic_coeff)
    return x


def new_size(context: Context, x: Value, target: Value | None) -> list[Int]:
    """`target` holds integer sizes or float factors, for the image or every axis; or one zoom."""
    attributes = context.node.attributes
    if attributes["preserve_aspect_ratio"]:
        raise FerryError("the runtime has no preserve_aspect_ratio")
    if target is None:
        return [attributes["new_height"], attributes["new_width"]]
    op, count = context.op, target.type.size
    if count == 1:
        (zoom,) = entries(target, "the zoom")
        return [(size_of(x, axis) - 1) * zoom + 1 for axis in (1, 2)]
    if count not in (2, 4):
        raise FerryError(f"the new size must have 1, 2 or 4 entries, got {target.type}")
    first = count // 4
    if target.dtype.kind != "f":
        return entries(target, "the new size")[first : first + 2]
    factors = (op.Gather(target.reshape([count]), first + index) for index in (0, 1))
    return [
        known(_rounded(factor * axis_size(x, axis).astype(factor.dtype)))
        for axis, factor in enumerate(factors, 1)
    ]


def _rounded(positive: Value) -> Value:
    """Halves go up."""
    return (positive.astype(np.float64) + 0.5).astype(np.int64)


def _source(coordinates: Coordinates, positions: Value, old: Value, new: Value) -> Value:
    """Where new pixels lie among the old. The float32 rounding decides which is nearest."""
    aligned, centred = coordinates == "align_corners", coordinates == "half_pixel"
    operands = (item.astype(np.float32) for item in (positions, old, new))
    place: Value = position(*operands, aligned=aligned, centred=centred, first="scale")
    return place.builder.op.Max(place, 0) if centred else place


def _nearest(coordinates: Coordinates, positions: Value, old: Value, new: Value) -> Value:
    source = _source(coordinates, positions, old, new)
    return _rounded(source) if coordinates == "align_corners" else source


def _cubic(x: Value, axis: int, new: Value, coordinates: Coordinates, a: float) -> Value:
    """Keys's kernel. Unlike in ONNX, a position before the image counts as its edge."""
    op, old = x.builder.op, axis_size(x, axis)
    source = _source(coordinates, op.Range(0, new, 1), old, new)
    terms = []
    for offset in (-1, 0, 1, 2):
        pixel = op.Floor(source) + offset
        d = along(op.Abs(source - pixel), axis, x.ndim)
        if offset in (0, 1):
            weight = (d * (a + 2) - (a + 3)) * d * d + 1
        else:
            weight = (((d - 5) * d + 8) * d - 4) * a
        terms.append(op.Gather(x, op.Clip(pixel.astype(np.int64), 0, old - 1), axis=axis) * weight)
    return op.Sum(*terms)
