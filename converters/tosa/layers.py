"""MATMUL, the convolutions and the pools."""

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from onnx_ferry.converters.common import integer_layers, nhwc
from onnx_ferry.converters.common.nhwc_window import Window
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.operands import element_of, nan_meaning, pairs, zero_point
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import FLOATS, intersect_shapes
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool, has_short_sums

RULES = RuleTable()

Sizes = Sequence[int]
_Pairs = list[tuple[int, int]]
_ACCUMULATORS: Final = {"INT8": ["INT32"], "FP16": ["FP16", "FP32"], "BF16": ["FP32"]}


@RULES.add("MATMUL")
def matmul(context: Context, a: Value, b: Value, a_zp: Value, b_zp: Value) -> Value:
    zeros = zero_point(context, a_zp, 2, "a_zp"), zero_point(context, b_zp, 3, "b_zp")
    with located(f"the batch sizes of {a.type} and {b.type} must be equal"):
        intersect_shapes(a.shape[:1], b.shape[:1])
    if a.dtype not in FLOATS:
        return integer_layers.matmul(a, b, zeros)
    return context.op.MatMul(*(x.astype(context.output_dtype()) for x in (a, b)))


@RULES.add("CONV2D", "CONV3D", "DEPTHWISE_CONV2D")
def convolution(
    context: Context, *operands: Value, pad: Sizes, stride: Sizes, dilation: Sizes, acc_type: str
) -> Value:
    op, (x, weights, bias, *zeros) = context.op, _checked(context, operands, acc_type)
    outputs, *kernel, inputs = weights.static_shape
    padding = _window_padding(x, kernel, stride, dilation, pad)
    groups = operands[1].static_shape[2] if context.node.op == "DEPTHWISE_CONV2D" else 1
    window: dict[str, Any] = {"strides": stride, "dilations": dilation, "padding": padding}
    summed = [axis for axis, size in enumerate(kernel, 1) if size > 1]
    is_whole = all(x.shape[axis] == kernel[axis - 1] for axis in summed) and not any(pad)
    is_plain = x.dtype == np.int8 and (groups, inputs, {*stride}) == (outputs, 1, {1})
    if summed and is_whole and is_plain and _are_ones(weights, zeros[1]):  # A sum, for an NPU.
        total = op.ReduceSum(x.astype(np.int32), summed)
        return total + (bias - zeros[0].astype(np.int32) * math.prod(kernel))
    if x.dtype not in FLOATS:
        return integer_layers.convolution(x, weights, zeros, **window, groups=groups) + bias
    if {*x.shape[1:-1], *kernel, groups} == {1} and not any(pad):  # As linear layers arrive.
        matrix = op.Transpose(weights.reshape([outputs, inputs]), perm=[1, 0])
        y = op.Gemm(x.reshape([-1, inputs]), matrix, bias)
        return y.reshape([size_of(x, 0), *kernel, outputs])
    return nhwc.convolution(x, weights, bias, **window, groups=groups, skip_padding=True)


@RULES.add("TRANSPOSE_CONV2D")
def transpose_conv2d(
    context: Context, *operands: Value, out_pad: Sizes, stride: Sizes, acc_type: str
) -> Value:
    x, weights, bias, *zeros = _checked(context, operands, acc_type)
    kernel, added = weights.static_shape[1:3], pairs(out_pad, 2, "out_pad")
    if len(stride) != 2 or any(min(pair) <= -n for pair, n in zip(added, kernel, strict=True)):
        raise FerryError(
            f"needs two strides, and an out_pad that cuts off less than the kernel {list(kernel)}; "
            f"got {list(stride)} and {list(out_pad)}"
        )
    for size, step, span, pair in zip(x.shape[1:3], stride, kernel, added, strict=True):
        if isinstance(size, int) and (size - 1) * step + span + sum(pair) < 1:
            raise FerryError(f"out_pad {list(out_pad)} leaves nothing of the result")
    cut = [(-before, -after) for before, after in added]
    if x.dtype not in FLOATS:
        sums = integer_layers.transposed_convolution(x, weights, zeros, strides=stride, padding=cut)
        return sums + bias
    swapped = context.op.Transpose(weights, perm=[3, 1, 2, 0])
    return nhwc.transposed_convolution(x, swapped, bias, strides=stride, padding=cut)


@RULES.add("MAX_POOL2D")
def max_pool2d(x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes, nan_mode: str) -> Value:
    padding = _pool_padding(x, kernel, stride, pad)
    if x.dtype not in FLOATS:
        return integer_layers.max_pool(x, kernel, strides=stride, padding=padding)
    return nhwc.max_pool(x, kernel, strides=stride, padding=padding, nan=nan_meaning(nan_mode, x))


@RULES.add("AVG_POOL2D")
def avg_pool2d(
    context: Context,
    x: Value,
    input_zp: Value,
    output_zp: Value,
    *,
    kernel: Sizes,
    stride: Sizes,
    pad: Sizes,
    acc_type: str,
) -> Value:
    _check_accumulator(context, acc_type, for_int16="INT32")
    padding = _pool_padding(x, kernel, stride, pad)
    before = zero_point(context, input_zp, 1, "input_zp")
    after = zero_point(context, output_zp, 2, "output_zp")
    if x.dtype in FLOATS:
        return nhwc.average_pool(x, kernel, strides=stride, padding=padding)
    window = integer_layers.pooling(x, kernel, stride, padding)
    operator = IntegerAveragePool(**window, reciprocal=int(not has_short_sums(kernel, x.dtype)))
    return context.builder.apply(operator, [x, before, after])[0]


def _checked(context: Context, operands: Sequence[Value], acc_type: str) -> list[Value]:
    """A convolution's operands, with weights of [outputs, *kernel, inputs / groups]."""
    x, weights, bias, input_zp, weight_zp = operands
    _check_accumulator(context, acc_type, for_int16="INT48")
    depthwise = context.node.op == "DEPTHWISE_CONV2D"
    with located(f"the channels of input {x.type} and weight {weights.type} must be equal"):
        intersect_shapes(x.shape[-1:], (weights.shape[2 if depthwise else -1],))
    weights = nhwc.depthwise_weights(weights) if depthwise else weights
    outputs = weights.static_shape[0]
    if bias.shape not in ((1,), (outputs,)):
        raise FerryError(f"bias must have 1 or {outputs} entries, got {bias.type}")
    if x.dtype in FLOATS and bias.shape != (outputs,):
        bias = context.op.Expand(bias, [outputs])
    x_zero = zero_point(context, input_zp, 3, "input_zp")
    return [x, weights, bias, x_zero, zero_point(context, weight_zp, 4, "weight_zp")]


def _are_ones(weights: Value, zero: Value) -> bool:
    return bool(zero.constant == 0 and np.all(weights.constant == 1))


def _check_accumulator(context: Context, acc_type: str, for_int16: str) -> None:
    """Beyond this check it doesn't matter: sums are exact, or in float32, which is never worse."""
    element = element_of(context.declared_input())
    allowed = [for_int16] if element == "INT16" else _ACCUMULATORS.get(element, [element])
    if acc_type not in allowed:
        raise FerryError(f"acc_type must be {' or '.join(allowed)} for {element}, got {acc_type}")


def _pool_padding(x: Value, kernel: Sizes, stride: Sizes, pad: Sizes) -> _Pairs:
    padding = _window_padding(x, kernel, stride, [1, 1], pad)
    if any(max(amounts) >= size for amounts, size in zip(padding, kernel, strict=True)):
        raise FerryError(f"pad {list(pad)} must be less than the kernel {list(kernel)}")
    return padding


def _window_padding(x: Value, kernel: Sizes, stride: Sizes, dilation: Sizes, pad: Sizes) -> _Pairs:
    """`pad` as pairs. The last window must end where the padded image does."""
    padding = pairs(pad, x.ndim - 2, "pad")
    if not stride or not dilation or min(pad) < 0:
        raise FerryError(f"needs a stride, a dilation and no negative pad, got pad {list(pad)}")
    spans = Window.of(x, kernel, stride, dilation).span.tolist()
    for size, span, step, amounts in zip(x.shape[1:-1], spans, stride, padding, strict=True):
        room = size + sum(amounts) - span if isinstance(size, int) else 0
        if room < 0 or room % step:
            raise FerryError(
                f"windows of {spans} at the stride {list(stride)} must exactly cover "
                f"{x.type} with pad {list(pad)}"
            )
    return padding
