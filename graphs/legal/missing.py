"""Operators that onnxruntime lacks in a type that no wider one can stand in for."""

import functools
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size, flatten, product
from onnx_ferry.graphs.decompositions import DECOMPOSITIONS, LAST_RESORTS
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.legal.kernels import CAUSE_KEY, KERNELS, has_type
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.sampling import position, tap_weight
from onnx_ferry.graphs.rewriting.targets import decompose

SUBSTITUTES = Rewrites()

_TABLE: Final = {**DECOMPOSITIONS, **LAST_RESORTS}
_COORDINATES: Final = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")


@SUBSTITUTES.add("DepthToSpace", "SpaceToDepth", like.Resize(mode="nearest"))
def move_places(node: Node) -> Replacement:
    """The node moves each element's number, in a type that it has, and a Gather follows that."""
    op, (x, *others) = node.op, node.inputs
    is_cropped = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if x is None or has_type(node.ir) or is_cropped:
        return None
    places = op.Range(0, product(op.Shape(x)), 1).reshape(op.Shape(x))
    (moved,) = node.again(places.astype("i4" if node.op_type == "Resize" else "f8"), *others)
    return op.Gather(flatten(x), moved.astype(np.int64))


@SUBSTITUTES.add("Resize")
def interpolate(node: Node) -> Replacement:
    """Axis by axis, with positions in float64 too."""
    op, x, settings = node.op, node.operands[0], node.attributes
    coordinates = settings["coordinate_transformation_mode"]
    is_plain = not settings["antialias"] and settings["keep_aspect_ratio_policy"] == "stretch"
    if x.dtype != np.float64 or not x.type.shape or not is_plain or coordinates not in _COORDINATES:
        return None
    scales, sizes, reach = node.input(2), node.input(3), 1 + (settings["mode"] == "cubic")
    for index, axis in enumerate(settings.get("axes") or range(x.ndim)):
        size = axis_size(x, axis)
        if sizes is not None:
            count, old, new = sizes[index], size.astype("f8"), sizes[index].astype("f8")
            is_kept = x.shape[axis] is not None and x.shape[axis] == node.output.shape[axis]
        else:
            assert scales is not None
            count = (size.astype("f4") * scales[index]).astype(np.int64)
            old, new = node.builder.constant(1.0).astype("f8"), scales[index].astype("f8")
            is_kept = new.constant is not None and new.constant == 1
        if is_kept:
            continue
        if is_aligned := coordinates == "align_corners":
            old, new = size.astype("f8"), count.astype("f8")
        is_centred, steps = "half" in coordinates, op.Range(0, count, 1).astype("f8")
        centres = position(steps, old, new, aligned=is_aligned, centred=is_centred, first="product")
        if coordinates == "pytorch_half_pixel":
            centres *= (count > 1).astype("f8")
        pixels = op.Floor(centres) + np.arange(1.0 - reach, 1 + reach)[:, None]
        inside = op.Clip(pixels, 0, size.astype("f8") - 1)
        weights = tap_weight(abs(pixels - centres), settings, op.Where)
        if settings["exclude_outside"]:
            weights = op.Where(inside == pixels, weights, 0)
            weights /= op.ReduceSum(weights, [0])
        terms = []
        for tap in range(2 * reach):
            share = along(weights[tap], axis, x.ndim)
            term = op.Gather(x, inside[tap].astype(np.int64), axis=axis) * share
            terms.append(op.Where(share == 0, 0, term))  # An infinity stays where it is.
        x = op.Sum(*terms)
    return x


@SUBSTITUTES.add("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK")
def rank_as_signed(node: Node) -> Replacement:
    x, *others = node.operands
    if x.dtype != np.uint64:
        return None
    results = node.again(x.astype(np.int64) + (shift := np.iinfo(np.int64).min), *others)
    pairs = zip(results, node.outputs, strict=True)
    return [(y + shift).astype(x.dtype) if old.dtype == x.dtype else y for y, old in pairs]


@SUBSTITUTES.add("NonZero")
def nonzero_truths(node: Node) -> Replacement:
    x = node.operands[0]
    return node.again(x.astype(np.bool_)) if x.dtype in (np.float64, np.uint64) else None


def by_the_table(node: Node) -> Replacement:
    if has_type(node.ir):
        return None
    try:
        return decompose(node, table=_TABLE)
    except FerryError as error:
        node.ir.meta[CAUSE_KEY] = str(error)
        return None


for _op_type in _TABLE.keys() & KERNELS.keys():  # A rewrite skips what it made: each gets its own.
    SUBSTITUTES.add(_op_type)(functools.partial(by_the_table))
