"""ONNX's own quantized operators, as QDQ or as our integer layers."""

import numpy as np

from onnx_ferry.graphs.decompositions.products import as_matrices
from onnx_ferry.graphs.decompositions.steps import along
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
def integer_layer(node: Node) -> Value:
    builder, (x, w), zeros = node.builder, node.operands[:2], []
    for operand, zero in zip((x, w), map(node.input, (2, 3)), strict=True):
        zero = _zero_like(operand) if zero is None else zero
        if zero.constant is not None and len({*zero.constant.flat}) == 1:
            zero = builder.constant(zero.constant.flat[0])
        zeros.append(zero.reshape([]) if zero.type.size == 1 else zero)
    if node.op_type == "ConvInteger":
        return _convolution(node, x, w, *zeros)
    if zeros[0].ndim == 1:
        zeros[0] = zeros[0][:, None]
    y = _product(*as_matrices(x, w), *zeros)
    return y if min(x.ndim, w.ndim) > 1 else y.reshape(node.output.static_shape)


def _convolution(node: Node, x: Value, w: Value, x_zero: Value, w_zero: Value) -> Value:
    """A layer has one zero point a side, so several are the weights of a second layer."""
    if w_zero.ndim:
        spread, none = node.op.Expand(along(w_zero, 0, w.ndim), node.op.Shape(w)), _zero_like(w)
        return _convolution(node, x, w, x_zero, none) - _convolution(node, x, spread, x_zero, none)
    operands = [channels_last(x), channels_last(w), x_zero, w_zero]
    return channels_first(node.builder.apply(integer_convolution(node), operands)[0])


def _product(a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
    """Several zero points are taken off afterwards, times the sums of the other side."""

    def excess(zeros: Value, other: Value, its_zero: Value, axis: int) -> Value:
        terms = other.astype(np.int32) - its_zero.astype(np.int32)
        return zeros.astype(np.int32) * a.builder.op.ReduceSum(terms, [axis], overflow="wrap")

    if a_zero.ndim:
        return _product(a, b, _zero_like(a), b_zero) - excess(a_zero, b, b_zero, -2)
    if b_zero.ndim:
        return _product(a, b, a_zero, _zero_like(b)) - excess(b_zero, a, a_zero, -1)
    return a.builder.apply(IntegerMatMul(), [a, b, a_zero, b_zero])[0]


def _zero_like(x: Value) -> Value:
    return x.builder.constant(np.zeros((), x.dtype))
