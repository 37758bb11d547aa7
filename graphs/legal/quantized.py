"""int8 between QuantizeLinear and DequantizeLinear, held as the uint8 that is 128 higher.

onnxruntime fuses the layers between such nodes into uint8 x int8 products, which saturate on some
processors. Its optimizer also breaks a model in which a reshape follows DequantizeLinear on int8.
"""

from contextlib import suppress

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import captures, like
from onnx_ferry.graphs.rewriting.qdq import stated_quantization
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.value import Value

REPAIRS = Rewrites()

_SIGNED_AGAIN = like.Cast(like.BitwiseXor("unsigned", 128))


@REPAIRS.add(like.QuantizeLinear("x", "scale", "zero", products="exact"))
def quantize(node: Node, x: Value, scale: Value, zero: Value) -> Replacement:
    if zero.dtype != np.int8:
        return node.again(x, scale, zero, products=None)
    (y,) = node.again(x, scale, _unsigned(node, zero), products=None)
    return node.op.BitwiseXor(y, 128).astype(np.int8)


@REPAIRS.add(like.DequantizeLinear("x", "scale", "zero", products="exact"))
def dequantize(node: Node, x: Value, scale: Value, zero: Value) -> Replacement:
    return node.again(_unsigned(node, x), scale, _unsigned(node, zero), products=None)


@REPAIRS.add(like.MatMul("a", "b"))
def integer_product(node: Node, a: Value, b: Value) -> Replacement:
    """Release 1.18 would fuse this into a QLinearMatMul, which it lacks at our opset."""
    left, right = _integers_behind(node, a), _integers_behind(node, b)
    if left is None or right is None:
        return None
    (x, first), (w, second) = left, right
    if first.channels > 1 or (second.channels > 1 and (second.axis, b.ndim) != (-1, 2)):
        return None
    zeros = (item.zero_points.astype(np.uint8).squeeze() for item in (first, second))
    scale = first.scales.astype(np.float32) * second.scales.astype(np.float32)
    return node.op.MatMulInteger(x, w, *zeros).astype(a.dtype) * scale.squeeze()


def _integers_behind(reader: Node, x: Value) -> tuple[Value, Quantization] | None:
    """What `x` is dequantized from, if that is uint8."""
    node = reader.producer(x)
    if node and node.op_type == "Transpose" and (perm := node.attributes.get("perm")):
        found = _integers_behind(node, node.operands[0])
        return found and (node.again(found[0])[0], found[1].transposed(perm))
    if node and node.op_type == "DequantizeLinear" and x.dtype == np.float32:
        with suppress(FerryError):
            if node.operands[0].dtype == np.uint8:
                return node.operands[0], stated_quantization(node)
    return None


def _unsigned(reader: Node, x: Value) -> Value:
    if x.dtype != np.int8:
        return x
    if (found := captures(_SIGNED_AGAIN, reader, x)) and found["unsigned"].dtype == np.uint8:
        return found["unsigned"]
    if (producer := reader.producer(x)) and producer.op_type == "Transpose":
        return producer.again(_unsigned(producer, producer.operands[0]))[0]
    return reader.op.BitwiseXor(x.astype(np.uint8), 128)
