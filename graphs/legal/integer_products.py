"""Repairs for a caller's quantized layers. They need no types, and suit any opset and vendor.

On x86 without VNNI, onnxruntime's products of uint8 and int8 saturate in pairs, and those of two
uint8 don't. So the second factor becomes the uint8 that is 128 higher, as does its zero point.
"""

from typing import Final

import numpy as np

from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.graphs.types.families import PRODUCTS, RESHAPES
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value

_MICROSOFT: Final = "com.microsoft"
_FACTORS: Final = {
    ("", "ConvInteger"): [(1, 3)],
    ("", "MatMulInteger"): [(1, 3)],
    ("", "QLinearConv"): [(3, 5)],
    ("", "QLinearMatMul"): [(3, 5)],
    (_MICROSOFT, "DynamicQuantizeLSTM"): [(1, 9), (2, 11)],
    (_MICROSOFT, "DynamicQuantizeMatMul"): [(1, 3)],
    (_MICROSOFT, "MatMulIntegerToFloat"): [(1, 5)],
    (_MICROSOFT, "QAttention"): [(1, 7)],
    (_MICROSOFT, "QGemm"): [(3, 5)],
    (_MICROSOFT, "QLinearConv"): [(3, 5)],
}
"""The inputs that are second factors, and their zero points."""
OPERATORS: Final = {*PRODUCTS, *(op_type for _, op_type in _FACTORS)}
_SEEN_THROUGH: Final = RESHAPES | {"MaxPool", "Slice", "Transpose"}
"""onnxruntime moves a DequantizeLinear past these."""
_LARGEST_SAFE: Final = 2**15 // (2 * 255)


def _unsign_factors(scope: Scope) -> bool:
    changed = False
    for node in scope.nodes():
        places = _FACTORS.get((node.ir.domain, node.ir.op_type), [])
        is_layer = not node.ir.domain and node.ir.op_type in PRODUCTS
        if is_layer and _dequantizer(node, 0) and (source := _dequantizer(node, 1)):
            node, places = source, [(0, 2)]
        if any(_may_saturate(node, *map(node.input, pair)) for pair in places):
            assert node.ir.graph is not None  # Weights may be dequantized in a graph around this.
            with scope.editor.before(
                node.ir, scope.graphs[: scope.graphs.index(node.ir.graph) + 1]
            ):
                for index, zero in places:
                    _unsign(node, zero)
                    _unsign(node, index)
            changed = True
    return changed


def _unsign(node: Node, index: int) -> None:
    """An input that is left out is a zero point."""
    if (x := node.input(index)) is None:
        shape = node.operands[1].static_shape if node.ir.op_type == "DequantizeLinear" else ()
        x = node.builder.constant(np.zeros(shape, np.int8))
        node.ir.resize_inputs(max(len(node.ir.inputs), index + 1))
    node.builder.replace_input(node, index, _unsigned(node, x))


def _keep_float_weights(scope: Scope) -> bool:
    """onnxruntime would quantize them to int8, for a layer on quantized tensors."""
    changed = False
    for node in scope.nodes():
        if node.op_type not in PRODUCTS or node.op_type == "MatMul" or not _dequantizer(node, 0):
            continue
        if not _dequantizer(node, 1):
            with scope.before(node):  # Unlike an Identity, this stays.
                scope.editor.replace_input(node, 0, node.op.Sum(node.operands[0]))
            changed = True
    return changed


def _dequantizer(node: Node, index: int) -> Node | None:
    while (x := node.input(index)) is not None and (source := node.producer(x)):
        if source.ir.op_type not in _SEEN_THROUGH:
            return source if source.ir.op_type == "DequantizeLinear" else None
        node, index = source, 0
    return None


def _may_saturate(node: Node, x: Value | None, zero: Value | None) -> bool:
    if x is None or not any(
        item is not None and item.is_tensor and item.dtype == np.int8 for item in (x, zero)
    ):
        return False
    if zero is None and node.ir.op_type == "DequantizeLinear" and node.constant(1) is None:
        return False  # We can't tell the shape of its zero points, and onnxruntime won't fuse it.
    if x.constant is None or not x.constant.size:
        return x.constant is None
    return bool(x.constant.min() < -_LARGEST_SAFE or x.constant.max() > _LARGEST_SAFE)


def _unsigned(reader: Node, x: Value) -> Value:
    builder, source = reader.builder, reader.producer(x)
    if x.constant is not None:
        return builder.constant(x.constant.view(np.uint8) ^ 128)
    is_quantizer = source and source.op_type == "QuantizeLinear" and source.is_typed
    if source and is_quantizer and source.inputs[2:] and not source.attributes.get("output_dtype"):
        return source.again(*source.operands[:2], _unsigned(source, source.operands[2]))[0]
    if not x.is_tensor:
        x.value_type = TensorType(np.dtype(np.int8), None)
        set_type(x.ir, x.value_type)
    return (x.astype(np.int32) + 128).astype(np.uint8)


UNSIGNED_FACTORS: Final = EachGraph(_unsign_factors)
FLOAT_WEIGHTS: Final = EachGraph(_keep_float_weights)
