"""MATMUL and the convolutions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from onnx_ferry.converters.common import nhwc
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.operands import pairs, zero_point
from onnx_ferry.converters.tosa.windows import check_accumulator, window_padding
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import FLOATS, intersect_shapes
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator
from onnx_ferry.ops.integer_conv import IntegerConv
from onnx_ferry.ops.integer_conv_transpose import IntegerConvTranspose
from onnx_ferry.ops.integer_mat_mul import IntegerMatMul
from onnx_ferry.ops.windows import flat_pads

RULES = RuleTable()

Sizes = Sequence[int]


@RULES.add("MATMUL")
def matmul(context: Context, a: Value, b: Value, a_zp: Value, b_zp: Value) -> Value:
    zeros = zero_point(context, a_zp, 2, "a_zp"), zero_point(context, b_zp, 3, "b_zp")
    with located(f"the batch sizes of {a.type} and {b.type} must be equal"):
        intersect_shapes(a.shape[:1], b.shape[:1])
    if a.dtype not in FLOATS:
        return context.builder.apply(IntegerMatMul(), [a, b, *zeros])[0]
    return context.op.MatMul(*(x.astype(context.output_dtype()) for x in (a, b)))


class _Layer(NamedTuple):
    """A convolution's operands, checked. The weights are [outputs, *kernel, inputs / groups]."""

    x: Value
    weights: Value
    bias: Value
    x_zero: Value
    weight_zero: Value

    @classmethod
    def of(cls, context: Context, operands: Sequence[Value], acc_type: str) -> Self:
        x, weights, bias, input_zp, weight_zp = operands
        check_accumulator(context, acc_type, for_int16="INT48")
        depthwise = context.node.op == "DEPTHWISE_CONV2D"
        with located(f"the channels of input {x.type} and weight {weights.type} must be equal"):
            intersect_shapes(x.shape[-1:], (weights.shape[2 if depthwise else -1],))
        weights = nhwc.depthwise_weights(weights) if depthwise else weights
        outputs = weights.static_shape[0]
        if bias.shape not in ((1,), (outputs,)):
            raise FerryError(f"bias must have 1 or {outputs} entries, got {bias.type}")
        zeros = (
            zero_point(context, input_zp, 3, "input_zp"),
            zero_point(context, weight_zp, 4, "weight_zp"),
        )
        return cls(x, weights, bias, *zeros)

    def in_integers(self, operator: FerryOperator) -> Value:
        x, weights, bias, *zeros = self
        return x.builder.apply(operator, [x, weights, *zeros])[0] + bias

    def in_floats(self, layer: Callable[..., Value]) -> Value:
        """The result of `layer(x, weights, bias)`."""
        x, weights, bias, *_ = self
        channels = weights.static_shape[:1]
        bias = bias if bias.shape == channels else x.builder.op.Expand(bias, channels)
        return layer(x, weights, bias)


@RULES.add("CONV2D", "CONV3D", "DEPTHWISE_CONV2D")
def convolution(
    context: Context, *operands: Value, pad: Sizes, stride: Sizes, dilation: Sizes, acc_type: str
) -> Value:
    op, layer = context.op, _Layer.of(context, operands, acc_type)
    outputs, *kernel, inputs = layer.weights.static_shape
    padding = window_padding(layer.x, kernel, stride, dilation, pad)
    depthwise = context.node.op == "DEPTHWISE_CONV2D"
    groups = operands[1].static_shape[2] if depthwise else 1
    if layer.x.dtype not in FLOATS:
        return layer.in_integers(
            IntegerConv(
                strides=tuple(stride),
                dilations=tuple(dilation),
                pads=flat_pads(padding),
                groups=groups,
            )
        )
    window: dict[str, Any] = {"strides": stride, "dilations": dilation, "padding": padding}
    slide = partial(nhwc.convolution, **window, groups=groups, skip_padding=True)
    # Linear layers arrive as convolutions of one pixel.
    linear = {*layer.x.shape[1:-1], *kernel, groups} == {1} and not any(pad)

    def gemm(x: Value, weights: Value, bias: Value) -> Value:
        matrix = op.Transpose(weights.reshape([outputs, inputs]), perm=[1, 0])
        y: Value = op.Gemm(x.reshape([-1, inputs]), matrix, bias)
        return y.reshape([size_of(x, 0), *kernel, outputs])

    return layer.in_floats(gemm if linear else slide)


@RULES.add("TRANSPOSE_CONV2D")
def transpose_conv2d(
    context: Context, *operands: Value, out_pad: Sizes, stride: Sizes, acc_type: str
) -> Value:
    layer = _Layer.of(context, operands, acc_type)
    kernel, added = layer.weights.static_shape[1:3], pairs(out_pad, 2, "out_pad")
    if len(stride) != 2 or any(min(pair) <= -n for pair, n in zip(added, kernel, strict=True)):
        raise FerryError(
            f"needs two strides, and an out_pad that cuts off less than the kernel {list(kernel)}; "
            f"got {list(stride)} and {list(out_pad)}"
        )
    for size, step, span, pair in zip(layer.x.shape[1:3], stride, kernel, added, strict=True):
        if isinstance(size, int) and (size - 1) * step + span + sum(pair) < 1:
            raise FerryError(f"out_pad {list(out_pad)} leaves nothing of the result")
    cut = [(-before, -after) for before, after in added]
    if layer.x.dtype not in FLOATS:
        return layer.in_integers(IntegerConvTranspose(strides=tuple(stride), pads=flat_pads(cut)))

    def spread(x: Value, weights: Value, bias: Value) -> Value:
        swapped = context.op.Transpose(weights, perm=[3, 1, 2, 0])
        return nhwc.transposed_convolution(x, swapped, bias, strides=stride, padding=cut)

    return layer.in_floats(spread)
