"""int8 between QuantizeLinear and DequantizeLinear, held as the uint8 that is 128 higher.

onnxruntime fuses the layers between such nodes into uint8 x int8 products, which saturate on some
processors. Its optimizer also breaks a model in which a reshape follows DequantizeLinear on int8.
"""

from typing import NamedTuple

import numpy as np

from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import Match, like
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
    if left is None or right is None or left.axis is not None:
        return None
    if right.axis is not None and (right.axis, b.ndim) != (1, 2):
        return None
    sums = node.op.MatMulInteger(left.integers, right.integers, left.zero, right.zero)
    return sums.astype(a.dtype) * (left.scale * right.scale)


class _Quantized(NamedTuple):
    integers: Value
    scale: Value
    zero: Value
    axis: int | None


def _integers_behind(reader: Node, x: Value) -> _Quantized | None:
    """What `x` is dequantized from, if that is uint8."""
    node = reader.producer(x)
    if node and node.op_type == "Transpose" and (perm := node.attributes.get("perm")):
        if (found := _integers_behind(node, node.operands[0])) is None:
            return None
        axis = None if found.axis is None else list(perm).index(found.axis)
        return found._replace(integers=node.again(found.integers)[0], axis=axis)
    if node is None or node.op_type != "DequantizeLinear" or len(node.operands) < 3:
        return None
    integers, scale, zero = node.operands
    if integers.dtype != np.uint8 or x.dtype != np.float32 or node.attributes["block_size"]:
        return None
    axis = node.attributes["axis"] % x.ndim if scale.ndim else None
    return _Quantized(integers, scale, zero, axis)


def _unsigned(reader: Node, x: Value) -> Value:
    if x.dtype != np.int8:
        return x
    for match in _SIGNED_AGAIN.matches(x, reader, Match({})):
        if isinstance(before := match.captured["unsigned"], Value) and before.dtype == np.uint8:
            return before
    if (producer := reader.producer(x)) and producer.op_type == "Transpose":
        return producer.again(_unsigned(producer, producer.operands[0]))[0]
    return reader.op.BitwiseXor(x.astype(np.uint8), 128)
