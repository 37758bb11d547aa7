"""Which standard nodes on channels-first images are layers that our kernels can run."""

from dataclasses import replace
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_sums import BYTES
from onnx_ferry.ops.kernels.layers.convolutions import Convolution, transposed
from onnx_ferry.ops.kernels.layers.geometry import Geometry
from onnx_ferry.ops.kernels.layers.launches import Pool
from onnx_ferry.targets.native.layers.products import Selection, Selector, as_image_weights, usable


def image_type(x: Value) -> TensorType | None:
    """With the channels last."""
    if (x.dtype != np.float32 and x.dtype not in BYTES) or x.ndim not in (3, 4):
        return None
    batch, channels, *image = x.shape
    if not isinstance(channels, int) or 0 in x.shape:
        return None
    return TensorType(x.dtype, (batch, *image, channels))


def _window(node: Node, x: TensorType, kernel: Any) -> Geometry | None:
    rank, padding = len(x.shape or ()) - 2, node.attributes.get("auto_pad", "NOTSET")
    strides, dilations = (
        node.attributes.get(name, [1] * rank) for name in ("strides", "dilations")
    )
    pads = node.attributes.get("pads", [0] * (2 * rank))
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        return None
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0 or node.attributes.get("ceil_mode"):
        return None
    window = Geometry.of(kernel, strides, dilations, pads, padding == "SAME_UPPER")
    if padding == "NOTSET":
        return window
    # onnxruntime's own SAME rejects dilation, and crops at long strides.
    plain = max(dilations) == 1 and all(np.greater_equal(kernel, strides))
    return (
        window
        if not any(pads) and (padding == "VALID" or (window.same_padding and plain))
        else None
    )


def _windowed(node: Node, x: TensorType, weights: Array, bias: Array | None) -> Convolution | None:
    """`weights` have the input's channels last."""
    kernel = list(weights.shape[1:-1])
    window = _window(node, x, kernel)
    if window is None or node.attributes.get("kernel_shape", kernel) != kernel:
        return None
    return Convolution(x, as_image_weights(weights), window, node.attributes["group"], bias)


def _is_finite(weights: Array) -> bool:
    """Some kernels skip the padding, whose zeros would turn an infinity into NaN."""
    return weights.dtype.kind != "f" or bool(np.isfinite(weights).all())


def convolution(
    node: Node, x: TensorType, weights: Array, bias: Array | None
) -> Convolution | None:
    layer = _windowed(node, x, np.moveaxis(weights, 1, -1), bias)
    if not layer or not usable(layer) or (layer.window.is_padded and not _is_finite(weights)):
        return None
    return layer


def transposed_convolution(
    node: Node, x: TensorType, weights: Array, bias: Array | None
) -> Convolution | None:
    layer, attributes = _windowed(node, x, np.moveaxis(weights, 0, -1), bias), node.attributes
    if not layer or layer.groups != 1 or layer.window.same_padding:
        return None
    extra = [0, 0, *attributes.get("output_padding", ())][-2:]
    if "output_shape" in attributes or np.any(np.greater_equal(extra, layer.window.strides)):
        return None
    down, across = np.subtract(layer.window.after, extra).tolist()
    layer = replace(layer, window=replace(layer.window, after=(down, across)))
    layer = transposed(layer) if layer.window.dilations == (1, 1) and _is_finite(weights) else None
    return layer if layer and usable(layer) else None


def _conv(node: Node) -> Selection | None:
    x, weights, bias = image_type(node.operands[0]), node.constant(1), node.constant(2)
    if x is None or weights is None or (bias is None and node.input(2) is not None):
        return None
    build = convolution if node.op_type == "Conv" else transposed_convolution
    layer = build(node, x, weights, bias)
    return Selection(node, layer, channels_first=True) if layer else None


def _pool(node: Node) -> Selection | None:
    x = image_type(node.operands[0])
    window = x and _window(node, x, node.attributes["kernel_shape"])
    if not x or not window or len(node.ir.outputs) > 1 or window.dilations != (1, 1):
        return None
    if np.any(np.maximum(window.before, window.after) >= window.kernel):
        return None
    layer = Pool(
        x,
        "mean" if node.op_type == "AveragePool" else "max",
        window,
        counts_padding=bool(node.attributes.get("count_include_pad")),
        takes_small_images=True,
    )
    return Selection(node, layer, channels_first=True)


def _global_mean(node: Node) -> Selection | None:
    x, axes, rank = image_type(node.operands[0]), node.constant(1), node.operands[0].ndim
    if x is None or x.dtype != np.float32:
        return None
    if node.op_type == "ReduceMean" and (axes is None or sorted(axes % rank) != [*range(2, rank)]):
        return None
    layer = Pool(x, "mean", Geometry.of([0] * (rank - 2)), bool(node.attributes.get("keepdims", 1)))
    return Selection(node, layer, channels_first=True)


SELECTORS: Final[dict[str | None, Selector]] = {
    "AveragePool": _pool,
    "Conv": _conv,
    "ConvTranspose": _conv,
    "GlobalAveragePool": _global_mean,
    "MaxPool": _pool,
    "NanMaxPool": _pool,
    "ReduceMean": _global_mean,
}
