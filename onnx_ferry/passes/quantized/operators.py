"""ONNX's own quantized operators, as QDQ or as our integer layers."""

import numpy as np

from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.windows import channels_first, channels_last
from onnx_ferry.passes.quantized.layers import integer_convolution

AS_QDQ = Rewrites()


@AS_QDQ.add("QLinearConv", "QLinearMatMul")
def linear_layer(node: Node) -> Value:
    op, operands, is_conv = node.op, node.operands, node.op_type == "QLinearConv"
    x = op.DequantizeLinear(*operands[:3])
    w = op.DequantizeLinear(*operands[3:6], axis=0 if is_conv else -1)
    bias = [op.DequantizeLinear(item, operands[1] * operands[4], axis=0) for item in operands[8:]]
    y = op.Conv(x, w, *bias, outputs=1, **node.attributes)[0] if is_conv else op.MatMul(x, w)
    return op.QuantizeLinear(y, *operands[6:8])


@AS_QDQ.add("ConvInteger", "MatMulInteger")
def integer_layer(node: Node) -> Value | None:
    builder, (x, w), zeros = node.builder, node.operands[:2], []
    for operand, zero in zip((x, w), map(node.input, (2, 3)), strict=True):
        zero = builder.constant(np.zeros((), operand.dtype)) if zero is None else zero
        if zero.constant is not None and len({*zero.constant.flat}) == 1:
            zero = builder.constant(zero.constant.flat[0])
        if zero.type.size != 1 or operand.ndim < 2:
            return None
        zeros.append(zero.reshape([]))
    if node.op_type == "MatMulInteger":
        return builder.apply(IntegerMatMul(), [x, w, *zeros])[0]
    operands = [channels_last(x), channels_last(w), *zeros]
    return channels_first(builder.apply(integer_convolution(node), operands)[0])
