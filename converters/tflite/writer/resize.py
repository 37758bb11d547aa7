"""Resize: a builtin operator where that samples the same places, and otherwise weighted gathers."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, Final

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import INT32, builtin
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.decompositions.windows import weighted_taps
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.sampling import Sampling, listed_samplings, position, spans
from onnx_ferry.graphs.types.permutations import inverse
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import FLOATS, Dim, TensorType, static
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()

_COORDINATES: Final = {
    "asymmetric": {"align_corners": False, "half_pixel": False},
    "half_pixel": {"align_corners": False, "half_pixel": True},
    "align_corners": {"align_corners": True, "half_pixel": False},
}
_MOST_DRIFT: Final = 8
_NAMES: Final = {"nearest": "RESIZE_NEAREST_NEIGHBOR", "linear": "RESIZE_BILINEAR"}


@ARRANGE.add("Resize")
def resize(node: Node, x: Value, *_: Value | None) -> Value:
    settings = node.attributes
    if settings["mode"] != "nearest" and x.dtype not in FLOATS:
        raise FerryError(f"the rounding of interpolated {x.dtype} is not defined")
    try:
        axes = listed_samplings(node)
    except FerryError:
        if static((*x.shape[2:], *node.output.shape[2:])) is not None:
            raise
        return _of_any_size(node, x)
    blurs = settings["antialias"] and any(item.scale < 1 for item in axes.values())
    if x.ndim in (3, 4) and 0 < len(axes) <= 2 and x.dtype in FLOATS and not blurs:
        counts = {axis: item.count for axis, item in axes.items()}
        for name in _COORDINATES:
            if all(_samples_alike(item, name, settings) for item in axes.values()):
                return _instruction(
                    x, counts, node.builder.vector(*counts.values()), settings, name
                )
    for axis, item in axes.items():
        if settings["mode"] == "nearest":
            x = node.op.Gather(x, item.nearest(settings["nearest_mode"]), axis=axis)
        else:
            x = weighted_taps(x, axis, *item.taps(settings))
    return x


def drifts(step: Fraction, count: int) -> bool:
    """The quantized kernel steps through an image in 1/1024 of a pixel, and the error adds up."""
    return abs(round(step * 1024) - step * 1024) * count > _MOST_DRIFT


def _samples_alike(wanted: Sampling, coordinates: str, settings: Mapping[str, Any]) -> bool:
    size, count, aligned = wanted.size, wanted.count, coordinates == "align_corners"
    if settings["mode"] == "nearest":
        old, new = map(np.float32, spans(size, count, aligned))
        places = (np.arange(count, dtype=np.float32) + (coordinates == "half_pixel") / 2) * (
            old / new
        )
        picks = np.floor(places.astype(float) + aligned / 2).clip(0, size - 1)
        if coordinates == "asymmetric":  # The default kernel for bytes steps in 16.16 bits.
            stepped = np.arange(count) * ((size << 16) // max(count, 1) + 1) >> 16
            if size >= 2**15 or not np.array_equal(picks, stepped.clip(0, size - 1)):
                return False
        return np.array_equal(picks, wanted.nearest(settings["nearest_mode"]))
    start, second = (
        position(
            Fraction(index),
            Fraction(size),
            count,
            aligned=aligned,
            centred=coordinates == "half_pixel",
        )
        for index in (0, 1)
    )
    is_alike = start == wanted.start and (count == 1 or second - start == wanted.step)
    return settings["mode"] == "linear" and is_alike


def _of_any_size(node: Node, x: Value) -> Value:
    """A builtin operator only where no size can change which pixels it takes."""
    op, settings, scales, sizes = node.op, node.attributes, node.constant(2), node.input(3)
    coordinates = settings["coordinate_transformation_mode"]
    named = [axis % x.ndim for axis in settings.get("axes") or range(x.ndim)]
    image, factors = range(2, x.ndim), np.ones(x.ndim)
    if sizes is None and scales is not None:
        factors[named] = scales
        is_whole = (factors[:2] == 1).all() and not (factors % 1).any()
        wanted = op.Shape(x, start=2) * factors[2:].astype(np.int64) if is_whole else None
    else:
        keeps_rest = node.output.shape[:2] == x.shape[:2] and x.shape[1] is not None
        is_plain = (
            sizes is not None and keeps_rest and settings["keep_aspect_ratio_policy"] == "stretch"
        )
        places = [named.index(axis) for axis in image if axis in named]
        wanted = op.Gather(sizes, places) if is_plain and len(places) == len(image) else None
    is_nearest, own, rounding = settings["mode"] == "nearest", coordinates, settings["nearest_mode"]
    floors = is_nearest and (coordinates, rounding) == ("asymmetric", "floor")
    if is_nearest:
        repeats = floors or ("half_pixel" in coordinates and rounding.startswith("round"))
        own = "half_pixel" if repeats and sizes is None else ""
    elif coordinates == "pytorch_half_pixel" and sizes is None:
        own = "half_pixel"
    is_known = own in _COORDINATES and settings["mode"] in _NAMES and x.dtype in FLOATS
    blurs = settings["antialias"] and sizes is not None
    if wanted is not None and is_known and x.ndim in (3, 4) and not blurs:
        counts = {axis: node.output.shape[axis] for axis in image}
        return _instruction(x, counts, wanted, settings, own)
    if wanted is None or not floors:
        raise FerryError(f"needs a fixed shape, but turns {x.type} into {node.output.type}")
    for axis in image:  # As PyTorch exports it, and rounded as onnxruntime does.
        size, count = axis_size(x, axis), wanted[axis - 2]
        index, old, new = (y.astype(np.float32) for y in (op.Range(0, count, 1), size, count))
        picks = op.Min(position(index, old, new, first="scale").astype(np.int64), size - 1)
        x = op.Gather(x, assume(picks, Range(0)), axis=axis)
    return x


def _instruction(
    x: Value, counts: Mapping[int, Dim], sizes: Value, settings: Mapping[str, Any], coordinates: str
) -> Value:
    """The axes that change are the image, of which one alone is the width."""
    op, axes = x.builder.op, list(counts)
    if x.ndim == 4 and len(axes) == 1:  # Beside it, an axis that stays.
        other = 2 if axes[0] != 2 else 3
        own = [sizes, op.Shape(x, start=other, end=other + 1)][:: 1 if other > axes[0] else -1]
        both = dict(sorted({**counts, other: x.shape[other]}.items()))
        return _instruction(x, both, x.builder.vector(*own), settings, coordinates)
    *batch, channels = (axis for axis in range(x.ndim) if axis not in axes)
    order = (*batch, *axes, channels)
    added = [0] * (not batch) + [1] * (len(axes) == 1)
    image = op.Unsqueeze(transposed(x, order), added) if added else transposed(x, order)
    y = builtin(
        _NAMES[settings["mode"]],
        image,
        x.builder.vector(*[1] * (len(axes) == 1), sizes).astype(INT32),
        result=TensorType(x.dtype, (image.shape[0], *[1, *counts.values()][-2:], image.shape[3])),
        **_COORDINATES[coordinates],
    )
    return transposed(op.Squeeze(y, added) if added else y, inverse(order))
