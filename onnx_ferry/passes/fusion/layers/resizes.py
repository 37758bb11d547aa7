"""Which nodes resize an image in a way that our kernel can."""

from typing import Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array, static
from onnx_ferry.ops.kernels.layers.launches import Resize, Taps
from onnx_ferry.passes.fusion.layers.images import image_type
from onnx_ferry.passes.fusion.layers.matching import Match, Matcher, sole_source
from onnx_ferry.passes.fusion.plan import Node, Plan


def _resize(plan: Plan, node: Node) -> Match | None:
    name, _, scales_name, sizes_name = [*node.inputs, "", "", ""][:4]
    x, new = image_type(plan, name), plan.shape(node.outputs[0])
    scales, sizes = plan.constant(scales_name), plan.constant(sizes_name)
    if x is None or x.shape is None or new is None or not len(new) == len(x.shape) == 4:
        return None
    old_image, new_image = static(x.shape[1:3]), static(new[2:])
    if not old_image or not new_image or 0 in new_image or new[:2] != (x.shape[0], x.shape[3]):
        return None
    if sizes is not None and sizes.size and sizes.tolist()[-2:] != [*new_image]:
        return None
    if scales is not None and scales.size:
        if scales.size != 4 or (scales * [1, 1, *old_image]).tolist() != [1, 1, *new_image]:
            return None
    elif not _fixes_image(plan, sizes_name, new_image) or new[0] is None:
        return None
    rows, columns = (_taps(node, *pair) for pair in zip(old_image, new_image, strict=True))
    if rows is None or columns is None:
        return None
    return Match([node], [name], Resize(x, (rows, columns)), True)


def _fixes_image(plan: Plan, sizes: str, image: tuple[int, ...]) -> bool:
    """Sizes that come from another tensor's shape may belie the stated result."""
    if not sizes or not plan.is_folded(sizes):
        return False
    node = plan.producer(sizes)
    tail = plan.constant(node.inputs[-1] if node and node.op_type == "Concat" else sizes)
    return plan.trusts_sizes if tail is None else tuple(tail.ravel()[-2:]) == image


def _taps(node: Node, old: int, new: int) -> Taps | None:
    """Positions are rounded as in onnxruntime."""
    attributes, index = node.attributes, np.arange(new, dtype=np.float32)
    coordinates = attributes.get("coordinate_transformation_mode", b"half_pixel")
    policy = attributes.get("keep_aspect_ratio_policy", b"stretch")
    if attributes.get("antialias") or "axes" in attributes or policy != b"stretch":
        return None
    if attributes.get("mode", b"nearest") == b"nearest":
        rounding = coordinates, attributes.get("nearest_mode", b"round_prefer_floor")
        repeats = rounding in ((b"asymmetric", b"floor"), (b"half_pixel", b"round_prefer_floor"))
        return Taps.copying(np.arange(new) * old // new) if repeats and new % old == 0 else None
    if attributes["mode"] != b"linear":
        return None
    scale = np.float32(new) / np.float32(old)
    if coordinates == b"align_corners":
        return Taps.between(index * np.float32(old - 1) / np.float32(max(new - 1, 1)), old)
    if coordinates == b"half_pixel" or (coordinates == b"pytorch_half_pixel" and new > 1):
        return Taps.between((index + 0.5) / scale - 0.5, old)
    return Taps.between(index / scale, old) if coordinates == b"asymmetric" else None


def _blend(plan: Plan, node: Node) -> Match | None:
    """`Gather(x, near) * a + Gather(x, far) * b`, which resizes one axis of an integer image."""
    products = [sole_source(plan, name, "Mul") for name in node.inputs]
    gathers = [product and plan.producer(product.inputs[0]) for product in products]
    if len(gathers) != 2 or not all(gather and gather.op_type == "Gather" for gather in gathers):
        return None
    parts = [part for part in (*gathers, *products) if part]
    origins = {(gather.inputs[0], gather.attributes.get("axis", 0)) for gather in parts[:2]}
    (name, axis), *others = origins
    x = plan.types.get(name)
    sizes = x and static((x.shape or ())[1:])
    if (
        others
        or not x
        or x.dtype != np.int32
        or not sizes
        or len(sizes) != 3
        or 0 in sizes
        or axis not in (1, 2)
    ):
        return None
    taps = [
        _tap(plan, gather, product, axis, sizes[axis - 1])
        for gather, product in zip(parts[:2], parts[2:], strict=True)
    ]
    if taps[0] is None or taps[1] is None or taps[0].shape != taps[1].shape:
        return None
    nodes = list(dict.fromkeys([*parts, node]))
    if any(plan.is_needed_beyond(gather.outputs[0], nodes) for gather in parts[:2]):
        return None
    blending = Taps(*np.stack([taps[0], taps[1]], -1))
    other = Taps.copying(np.arange(sizes[2 - axis]))
    return Match(nodes, [name], Resize(x, (blending, other) if axis == 1 else (other, blending)))


def _tap(plan: Plan, gather: Node, product: Node, axis: int, size: int) -> Array | None:
    """Each new pixel's neighbour, and below that its share."""
    pixels, shares = plan.constant(gather.inputs[-1]), plan.constant(product.inputs[-1])
    if pixels is None or shares is None or pixels.ndim != 1 or not pixels.size:
        return None
    along = (1,) * axis + pixels.shape + (1,) * (3 - axis)
    if (1,) * (
        4 - shares.ndim
    ) + shares.shape != along or not 0 <= pixels.min() <= pixels.max() < size:
        return None
    return np.stack([pixels, shares.ravel()])


MATCHERS: Final[dict[str, Matcher]] = {"Add": _blend, "Resize": _resize}
