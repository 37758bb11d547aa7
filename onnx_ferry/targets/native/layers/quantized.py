"""Quantized layers in any of ONNX's forms: exact sums of integers, which are then scaled."""

from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_sums import BYTES, TERMS_IN_INT32
from onnx_ferry.ops.kernels.layers.convolutions import Convolution
from onnx_ferry.ops.kernels.layers.launches import Product
from onnx_ferry.ops.kernels.layers.packing import centred
from onnx_ferry.passes.quantized.columns import real_constant, uniform_grid
from onnx_ferry.targets.native.layers import images, products
from onnx_ferry.targets.native.layers.products import Selection

OPERATORS: Final = {
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), (images.convolution, 0)),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), (products.by_matrix, -1)),
    "ConvTranspose": (images.transposed_convolution, 1),
    "Gemm": (products.general_product, -1),
}
"""How each makes a layer of its weights, and their axis of outputs."""


class _Factor(NamedTuple):
    """`(integers - zero) * scale`."""

    integers: Value
    scale: Value | None
    zero: Value | None = None
    axis: int | None = None
    """Of a scale by channel, where the node itself doesn't say."""

    @property
    def parameters(self) -> list[Value]:
        return [x for x in (self.scale, self.zero) if x is not None]

    @property
    def zero_point(self) -> int | None:
        """None if it is computed as the model runs."""
        if self.zero is None:
            return 0
        return None if self.zero.constant is None else int(self.zero.constant.item())


@dataclass(frozen=True, eq=False)
class _Quantized(Selection):
    """It reads its node anew each time, since other layers may have replaced the operands."""

    @property
    def inputs(self) -> list[Value]:
        x, w = self._factors
        if isinstance(self.layer, Product):
            return [x.integers, w.integers]
        is_fed = isinstance(self.layer, Convolution) and self.layer.x_zero is None
        return [x.integers, x.zero] if is_fed and x.zero is not None else [x.integers]

    @property
    def dtype(self) -> np.dtype[np.int32]:
        return np.dtype(np.int32)

    @property
    def _factors(self) -> tuple[_Factor, _Factor]:
        x, w = _factor(self.node, 0), _factor(self.node, 1)
        assert x
        assert w
        return x, w

    def finish(self, sums: Value) -> Value:
        node, (x, w), builder = self.node, self._factors, sums.builder
        if x.zero is not None and x.zero_point is None and isinstance(self.layer, Convolution):
            totals = self.layer.weights.sum((1, 2, 3), np.int32)
            sums -= _scalar(x.zero).astype(np.int32) * totals
        if x.scale is None or w.scale is None or w.scale.constant is None:
            return sums
        scale, bias = w.scale.constant.ravel().astype(np.float64), _bias(node)
        if x.scale.constant is None:
            y = sums.astype(np.float32) * (_scalar(x.scale) * scale.astype(np.float32))
            return y + bias if bias is not None else y
        scale *= x.scale.constant.item()
        is_operator = node.op_type in ("QLinearConv", "QLinearMatMul")
        if is_operator and bias is not None:
            bias = bias * scale
        step = _output_scale(node) if is_operator else _take_next_scale(node)
        y = sums.astype(np.float32) * builder.constant((scale / step).astype(np.float32).squeeze())
        if bias is not None and bias.any():
            y += (bias.astype(np.float64) / step).astype(np.float32)
        if not is_operator:
            return y
        return node.op.QuantizeLinear(y, np.float32(1), _scalar(node.operands[7]))


def select(node: Node) -> Selection | None:
    if node.op_type not in OPERATORS or not (x := _factor(node, 0)) or not (w := _factor(node, 1)):
        return None
    if any(item.type.size != 1 for item in x.parameters) or not _has_constant_ends(node):
        return None
    if any(item.constant is None for item in w.parameters):
        return None
    if w.integers.constant is None:
        return _product(node, x, w)
    build, axis = OPERATORS[node.ir.op_type]
    is_image = "Conv" in node.ir.op_type
    source = images.image_type(x.integers) if is_image else x.integers.type
    weights = _centred(w, 0 if node.attributes.get("transB") else axis)
    if source is None or weights is None or not (layer := build(node, source, weights, None)):
        return None
    bias, zero = _bias(node), x.zero_point
    if layer.weights[0].size > TERMS_IN_INT32 or (zero is None and layer.window.spread != (1, 1)):
        return None
    if bias is not None and bias.shape not in ((layer.outputs,), (1, layer.outputs)):
        return None
    zero = 0 if zero is None and not layer.window.is_padded else zero
    return _Quantized(node, replace(layer, x_zero=zero), channels_first=is_image)


def dynamic_quantizer(selection: Selection) -> Node | None:
    """The layer's DynamicQuantizeLinear, whose steps can join other kernels in any layout."""
    node = selection.node.producer(selection.inputs[0])
    is_near = node and node.ir.graph is selection.node.ir.graph and len(node.ir.outputs) == 3
    return node if node and is_near and node.op_type == "DynamicQuantizeLinear" else None


def _factor(node: Node, index: int) -> _Factor | None:
    if node.op_type in ("ConvInteger", "MatMulInteger"):
        factor = _Factor(node.operands[index], None, node.input(2 + index))
    elif node.op_type in ("QLinearConv", "QLinearMatMul"):
        integers, scale, zero = node.operands[3 * index : 3 * index + 3]
        factor = _Factor(integers, scale, zero)
    else:
        source = node.producer(node.operands[index])
        if (
            not source
            or source.op_type != "DequantizeLinear"
            or source.attributes.get("block_size")
        ):
            return None
        if not source.is_typed or source.output.dtype != np.float32:
            return None
        integers, scale = source.operands[:2]
        factor = _Factor(integers, scale, source.input(2), source.attributes["axis"])
    is_single = factor.scale is None or factor.scale.dtype == np.float32
    is_ranked = factor.integers.type.shape is not None
    return factor if factor.integers.dtype in BYTES and is_single and is_ranked else None


def _centred(w: _Factor, axis: int) -> Array | None:
    """If the parameters are one number, or one for each output."""
    weights = w.integers.constant
    if weights is None or weights.ndim < 2 or not weights.size:
        return None
    axis %= weights.ndim
    for item in (x for x in w.parameters if x.type.size != 1):
        is_along = w.axis is None or w.axis % weights.ndim == axis
        if not is_along or item.shape != (weights.shape[axis],):
            return None
    zero = np.zeros(1, np.int16) if w.zero is None else np.asarray(w.zero.constant)
    return centred(weights, zero.reshape(-1, *[1] * (weights.ndim - 1 - axis)))


def _product(node: Node, x: _Factor, w: _Factor) -> Selection | None:
    if "MatMul" not in node.ir.op_type or any(item.type.size != 1 for item in w.parameters):
        return None
    if x.zero_point is None or w.zero_point is None:
        return None
    layer = products.of_stacks(x.integers.type, w.integers.type, x.zero_point, w.zero_point)
    return _Quantized(node, layer) if layer else None


def _bias_input(node: Node) -> Value | None:
    index = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QLinearConv": 8}.get(node.ir.op_type)
    return None if index is None else node.input(index)


def _bias(node: Node) -> Array | None:
    bias = _bias_input(node)
    return None if bias is None else real_constant(node.producer(bias), bias)


def _has_constant_ends(node: Node) -> bool:
    """Its bias, and an operator's scales."""
    if _bias_input(node) is not None and _bias(node) is None:
        return False
    if node.op_type not in ("QLinearConv", "QLinearMatMul"):
        return True
    numbers = [node.operands[index] for index in (1, 6, 7)]
    if any(x.constant is None or x.type.size != 1 for x in numbers):
        return False
    return node.output.dtype in BYTES and _is_moderate(_output_scale(node))


def _scalar(x: Value) -> Value:
    return x.reshape([]) if x.ndim else x


def _is_moderate(scale: float) -> bool:
    """Whether other scales can be divided by it."""
    return 2.0**-60 < scale < 2.0**60


def _output_scale(node: Node) -> float:
    return float(np.asarray(node.constant(6)).item())


def _take_next_scale(node: Node) -> float:
    """That of the QuantizeLinear which alone reads the layer. It then needs no division."""
    while len(readers := node.readers(node.output)) == 1 and not node.output.ir.is_graph_output():
        (node,) = readers
        if node.op_type == "QuantizeLinear" and (grid := uniform_grid(node)):
            if node.operands[1].dtype != np.float32 or not _is_moderate(grid.step):
                break
            one = node.builder.constant(np.ones(node.operands[1].static_shape, np.float32))
            node.builder.replace_input(node, 1, one)
            return grid.step
        if node.op_type != "Relu":
            break
    return 1
