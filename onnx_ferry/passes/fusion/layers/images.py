"""Which standard nodes on channels-first images of float32 are layers that our kernels can run."""

from dataclasses import replace
from typing import Any, Final, Literal

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array, TensorType, static
from onnx_ferry.ops.kernels.layers.filters import Filter
from onnx_ferry.ops.kernels.layers.geometry import Window
from onnx_ferry.ops.kernels.layers.launches import Pool, Resize
from onnx_ferry.passes.fusion.layers.matching import Match, Matcher, as_image_weights, usable
from onnx_ferry.passes.fusion.plan import Node, Plan

_LARGEST: Final = float(np.finfo(np.float32).max)


def _image(plan: Plan, name: str) -> TensorType | None:
    """Its type with the channels last."""
    x = plan.types.get(name)
    if x is None or x.dtype != np.float32 or x.shape is None or len(x.shape) not in (3, 4):
        return None
    batch, channels, *image = x.shape
    if not isinstance(channels, int) or 0 in x.shape:
        return None
    return TensorType(x.dtype, (batch, *image, channels))


def _window(node: Node, x: TensorType, kernel: Any) -> Window | None:
    rank, padding = len(x.shape or ()) - 2, node.attributes.get("auto_pad", b"NOTSET")
    strides, dilations = (
        node.attributes.get(name, [1] * rank) for name in ("strides", "dilations")
    )
    pads = node.attributes.get("pads", [0] * (2 * rank))
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        return None
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0 or node.attributes.get("ceil_mode"):
        return None
    window = Window.of(kernel, strides, dilations, pads, padding == b"SAME_UPPER")
    if padding == b"NOTSET":
        return window
    # onnxruntime's own SAME rejects dilation, and crops at long strides.
    plain = max(dilations) == 1 and all(np.greater_equal(kernel, strides))
    return (
        window
        if not any(pads) and (padding == b"VALID" or (window.same_padding and plain))
        else None
    )


def _conv(plan: Plan, node: Node) -> Match | None:
    name, weight_name, bias_name = [*node.inputs, ""][:3]
    x, weights, bias = _image(plan, name), plan.constant(weight_name), plan.constant(bias_name)
    if x is None or weights is None or (bias_name and bias is None) or weights.dtype != np.float32:
        return None
    kernel = list(weights.shape[2:])
    window = _window(node, x, kernel)
    if window is None or node.attributes.get("kernel_shape", kernel) != kernel:
        return None
    if window.is_padded and not np.isfinite(weights).all():  # Some kernels skip the padding.
        return None
    weights = as_image_weights(np.moveaxis(weights, 1, -1))
    layer = Filter(x, weights, window, node.attributes.get("group", 1), bias)
    return Match([node], [name], layer, True) if usable(layer) else None


def _pool(plan: Plan, node: Node) -> Match | None:
    x = _image(plan, node.inputs[0])
    window = x and _window(node, x, node.attributes.get("kernel_shape", ()))
    if not x or not window or len(node.outputs) > 1 or window.dilations != (1, 1):
        return None
    if window.is_padded and node.attributes.get("count_include_pad"):
        return None
    if np.any(np.maximum(window.before, window.after) >= window.kernel):
        return None
    # onnxruntime pools an image that is a little smaller than the window, so ours must be fixed.
    image = static((x.shape or ())[1:-1])
    if not window.same_padding and min(window.strides) > 1 and image is None:
        return None
    if image and np.any(np.add(window.before, window.after) + [1, *image][-2:] < window.kernel):
        return None
    reduction: Literal["max", "mean"] = "max" if node.op_type == "MaxPool" else "mean"
    return Match([node], node.inputs, Pool(x, reduction, window), True)


def _global_mean(plan: Plan, node: Node) -> Match | None:
    name, axes_name = [*node.inputs, ""][:2]
    x = _image(plan, name)
    if x is None or x.shape is None:
        return None
    rank = len(x.shape)
    if node.op_type == "ReduceMean":
        axes = plan.constant(axes_name) if axes_name else node.attributes.get("axes")
        if axes is None or sorted(np.ravel(axes) % rank) != list(range(2, rank)):
            return None
    keeps_axes = bool(node.attributes.get("keepdims", 1))
    return Match([node], [name], Pool(x, "mean", Window.of([0] * (rank - 2)), keeps_axes), True)


def _repaired_max_pool(plan: Plan, node: Node) -> Match | None:
    """What `graphs.legal.nans.max_pool` writes to keep NaN and -inf, as our maximum does."""

    def source(reader: Node, index: int, *op_types: str) -> Node | None:
        name = reader.inputs[index]
        producer = plan.producer(name) if plan.only_reader(name) else None
        return producer if producer and producer.op_type in op_types else None

    pool, ceil = source(node, 0, "MaxPool"), source(node, 1, "Ceil")
    means = ceil and source(ceil, 0, "Conv", "AveragePool")
    marks = means and source(means, 0, "HardSigmoid")
    if not (pool and ceil and means and marks) or marks.inputs != pool.inputs:
        return None
    maximum, mean = _pool(plan, pool), MATCHERS[means.op_type](plan, means)
    if not maximum or not mean or marks.attributes != {"alpha": 0.5, "beta": _LARGEST}:
        return None
    assert isinstance(maximum.layer, Pool)
    assert isinstance(mean.layer, Pool | Filter)
    if mean.layer.window != maximum.layer.window:
        return None
    if isinstance(mean.layer, Filter):
        weights, one_each = mean.layer.weights, mean.layer.weights.shape[-1] == 1
        if not one_each or mean.layer.groups != len(weights) or mean.layer.bias is not None:
            return None
        if np.any(weights != np.float32(0.5 / weights[0].size)):
            return None
    return replace(maximum, nodes=[marks, means, ceil, pool, node])


def _resize(plan: Plan, node: Node) -> Match | None:
    name, _, scales_name, sizes_name = [*node.inputs, "", "", ""][:4]
    x, new = _image(plan, name), plan.shape(node.outputs[0])
    scales, sizes = plan.constant(scales_name), plan.constant(sizes_name)
    if x is None or x.shape is None or new is None or not len(new) == len(x.shape) == 4:
        return None
    old_image, new_image = static(x.shape[1:3]), static(new[2:])
    if not old_image or not new_image or 0 in new_image or new[:2] != (x.shape[0], x.shape[3]):
        return None
    if sizes is not None and sizes.size and sizes.tolist()[-2:] != [*new_image]:
        return None
    if scales is not None and scales.size:
        if (scales * [1, 1, *old_image][-scales.size :]).tolist() != [1, 1, *new_image]:
            return None
    elif not sizes_name or not plan.is_folded(sizes_name) or new[0] is None:
        return None
    rows, columns = (_positions(node, *pair) for pair in zip(old_image, new_image, strict=True))
    if rows is None or columns is None:
        return None
    return Match([node], [name], Resize(x, (rows, columns)), True)


def _positions(node: Node, old: int, new: int) -> Array | None:
    """Where each new pixel lies among the old, rounded as in onnxruntime."""
    attributes, index = node.attributes, np.arange(new, dtype=np.float32)
    coordinates = attributes.get("coordinate_transformation_mode", b"half_pixel")
    policy = attributes.get("keep_aspect_ratio_policy", b"stretch")
    if attributes.get("antialias") or "axes" in attributes or policy != b"stretch":
        return None
    if attributes.get("mode", b"nearest") == b"nearest":
        rounding = coordinates, attributes.get("nearest_mode", b"round_prefer_floor")
        repeats = rounding in ((b"asymmetric", b"floor"), (b"half_pixel", b"round_prefer_floor"))
        return np.arange(new) // (new // old) if repeats and new % old == 0 else None
    if attributes["mode"] != b"linear":
        return None
    scale = np.float32(new) / np.float32(old)
    if coordinates == b"align_corners":
        return index * np.float32(old - 1) / np.float32(max(new - 1, 1))
    if coordinates == b"half_pixel" or (coordinates == b"pytorch_half_pixel" and new > 1):
        return (index + 0.5) / scale - 0.5
    return index / scale if coordinates == b"asymmetric" else None


MATCHERS: Final[dict[str, Matcher]] = {
    "AveragePool": _pool,
    "Conv": _conv,
    "Div": _repaired_max_pool,
    "GlobalAveragePool": _global_mean,
    "MaxPool": _pool,
    "ReduceMean": _global_mean,
    "Resize": _resize,
}
