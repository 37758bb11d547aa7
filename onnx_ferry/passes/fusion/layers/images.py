"""Which standard nodes on channels-first images of float32 are layers that our kernels can run."""

from dataclasses import replace
from typing import Any, Final, Literal

import numpy as np

from onnx_ferry.graphs.types.tensor_type import TensorType, static
from onnx_ferry.ops.kernels.layers.convolutions import Convolution, transposed
from onnx_ferry.ops.kernels.layers.geometry import Geometry
from onnx_ferry.ops.kernels.layers.launches import Pool
from onnx_ferry.passes.fusion.layers.matching import (
    Match,
    Matcher,
    as_image_weights,
    sole_source,
    usable,
)
from onnx_ferry.passes.fusion.plan import Node, Plan

_LARGEST: Final = float(np.finfo(np.float32).max)


def image_type(plan: Plan, name: str) -> TensorType | None:
    """Its type with the channels last."""
    x = plan.types.get(name)
    if x is None or x.dtype != np.float32 or x.shape is None or len(x.shape) not in (3, 4):
        return None
    batch, channels, *image = x.shape
    if not isinstance(channels, int) or 0 in x.shape:
        return None
    return TensorType(x.dtype, (batch, *image, channels))


def _window(node: Node, x: TensorType, kernel: Any) -> Geometry | None:
    rank, padding = len(x.shape or ()) - 2, node.attributes.get("auto_pad", b"NOTSET")
    strides, dilations = (
        node.attributes.get(name, [1] * rank) for name in ("strides", "dilations")
    )
    pads = node.attributes.get("pads", [0] * (2 * rank))
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        return None
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0 or node.attributes.get("ceil_mode"):
        return None
    window = Geometry.of(kernel, strides, dilations, pads, padding == b"SAME_UPPER")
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
    x, weights, bias = image_type(plan, name), plan.constant(weight_name), plan.constant(bias_name)
    if x is None or weights is None or (bias_name and bias is None) or weights.dtype != np.float32:
        return None
    kernel = list(weights.shape[2:])
    window = _window(node, x, kernel)
    if window is None or node.attributes.get("kernel_shape", kernel) != kernel:
        return None
    if window.is_padded and not np.isfinite(weights).all():  # Some kernels skip the padding.
        return None
    weights = as_image_weights(np.moveaxis(weights, 1, -1))
    layer = Convolution(x, weights, window, node.attributes.get("group", 1), bias)
    return Match([node], [name], layer, True) if usable(layer) else None


def _conv_transpose(plan: Plan, node: Node) -> Match | None:
    name, weight_name, bias_name = [*node.inputs, ""][:3]
    x, weights, bias = image_type(plan, name), plan.constant(weight_name), plan.constant(bias_name)
    if x is None or weights is None or (bias_name and bias is None) or weights.dtype != np.float32:
        return None
    kernel, attributes = list(weights.shape[2:]), node.attributes
    window, extra = _window(node, x, kernel), attributes.get("output_padding", ())
    if window is None or window.same_padding or window.dilations != (1, 1) or any(extra):
        return None
    if attributes.get("group", 1) != 1 or "output_shape" in attributes:
        return None
    if attributes.get("kernel_shape", kernel) != kernel or not np.isfinite(weights).all():
        return None
    layer = transposed(
        Convolution(x, as_image_weights(np.moveaxis(weights, 0, -1)), window, 1, bias)
    )
    return Match([node], [name], layer, True) if layer and usable(layer) else None


def _pool(plan: Plan, node: Node) -> Match | None:
    x = image_type(plan, node.inputs[0])
    window = x and _window(node, x, node.attributes.get("kernel_shape", ()))
    if not x or not window or len(node.outputs) > 1 or window.dilations != (1, 1):
        return None
    if window.is_padded and node.attributes.get("count_include_pad"):
        return None
    if np.any(np.maximum(window.before, window.after) >= window.kernel):
        return None
    # onnxruntime pools an image that is a little smaller than the window, so ours must be fixed.
    image = static((x.shape or ())[1:-1])
    if not window.same_padding and max(window.strides) > 1 and image is None:
        return None
    if image and np.any(np.add(window.before, window.after) + [1, *image][-2:] < window.kernel):
        return None
    reduction: Literal["max", "mean"] = "max" if node.op_type == "MaxPool" else "mean"
    return Match([node], node.inputs, Pool(x, reduction, window), True)


def _global_mean(plan: Plan, node: Node) -> Match | None:
    name, axes_name = [*node.inputs, ""][:2]
    x = image_type(plan, name)
    if x is None or x.shape is None:
        return None
    rank = len(x.shape)
    if node.op_type == "ReduceMean":
        axes = plan.constant(axes_name) if axes_name else node.attributes.get("axes")
        if axes is None or sorted(np.ravel(axes) % rank) != list(range(2, rank)):
            return None
    keeps_axes = bool(node.attributes.get("keepdims", 1))
    return Match([node], [name], Pool(x, "mean", Geometry.of([0] * (rank - 2)), keeps_axes), True)


def _repaired_max_pool(plan: Plan, node: Node) -> Match | None:
    """What `graphs.legal.nans.max_pool` writes to keep NaN and -inf, as our maximum does."""
    pool, ceil = (
        sole_source(plan, node.inputs[0], "MaxPool"),
        sole_source(plan, node.inputs[-1], "Ceil"),
    )
    means = ceil and sole_source(plan, ceil.inputs[0], "Conv", "AveragePool")
    marks = means and sole_source(plan, means.inputs[0], "HardSigmoid")
    if not (pool and ceil and means and marks) or marks.inputs != pool.inputs:
        return None
    maximum, mean = _pool(plan, pool), MATCHERS[means.op_type](plan, means)
    if not maximum or not mean or marks.attributes != {"alpha": 0.5, "beta": _LARGEST}:
        return None
    assert isinstance(maximum.layer, Pool)
    assert isinstance(mean.layer, Pool | Convolution)
    if mean.layer.window != maximum.layer.window:
        return None
    if isinstance(mean.layer, Convolution):
        weights, one_each = mean.layer.weights, mean.layer.weights.shape[-1] == 1
        if not one_each or mean.layer.groups != len(weights) or mean.layer.bias is not None:
            return None
        if np.any(weights != np.float32(0.5 / weights[0].size)):
            return None
    return replace(maximum, nodes=[marks, means, ceil, pool, node])


MATCHERS: Final[dict[str, Matcher]] = {
    "AveragePool": _pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": _repaired_max_pool,
    "GlobalAveragePool": _global_mean,
    "MaxPool": _pool,
    "ReduceMean": _global_mean,
}
