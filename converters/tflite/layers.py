"""Rules for convolutions, matrix products and pools."""

from functools import partial

import numpy as np

from onnx_ferry.converters.common import dense, integer_layers, nhwc
from onnx_ferry.converters.common.operands import entries, sizes_of
from onnx_ferry.converters.common.quantization import Rounding
from onnx_ferry.converters.common.shaping import as_vector
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tflite import hybrid
from onnx_ferry.converters.tflite.operands import activated, as_output, clamped
from onnx_ferry.converters.tflite.schema import Geometry
from onnx_ferry.converters.tflite.tensors import Tensor, block_scales
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import transposed
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(
    context: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    geometry: Geometry,
    activation: str,
    sum_type: str = "int64",
) -> Value:
    depthwise, stored = context.node.op != "CONV_2D", context.declared_input().stored_shape
    if x.ndim == len(stored) == 4 and not isinstance(x.shape[3], int):  # They decide the groups.
        x = x.reshape([*sizes_of(x)[:3], stored[3]])
    if depthwise:
        weights = transposed(weights, [3, 1, 2, 0])
    if _is_hybrid(x, weights):
        scales, layer = (
            context.input_quantization(1),
            partial(integer_layers.convolution, **geometry),
        )
        grouped = depthwise or nhwc.group_count(x, weights, None) > 1
        y = hybrid.convolution(layer, x, weights, scales, grouped or bool(np.ptp(scales.scales)))
        return activated(y if bias is None else y + as_vector(bias), activation)
    if not context.is_quantized():
        return activated(nhwc.convolution(x, weights, bias, **geometry), activation)
    sums = integer_layers.convolution(x, weights, _zero_points(context, 0), **geometry)
    return _requantized(context, sums, bias, activation, _rounding(x, sum_type, bias))


@RULES.add("TRANSPOSE_CONV")
def transposed_convolution(
    context: Context,
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    geometry: Geometry,
    activation: str,
    sum_type: str,
) -> Value:
    geometry = {**geometry, "size": entries(shape, "the output's shape", 4)[1:3]}
    if context.is_quantized(2):
        zeros, rounding = _zero_points(context, 2), _rounding(x, sum_type, bias)
        sums = integer_layers.transposed_convolution(x, weights, zeros, **geometry)
        return _requantized(context, sums, bias, activation, rounding, source=2)
    if _is_hybrid(x, weights):
        layer = partial(integer_layers.transposed_convolution, **geometry)
        y = hybrid.convolution(layer, x, weights, context.input_quantization(1), asymmetric=True)
        return activated(y if bias is None else y + as_vector(bias), activation)
    weights = transposed(weights, [3, 1, 2, 0])
    return activated(nhwc.transposed_convolution(x, weights, bias, **geometry), activation)


@RULES.add("CONV_3D")
def convolution_3d(
    x: Value, weights: Value, bias: Value | None = None, *, geometry: Geometry, activation: str
) -> Value:
    weights = transposed(weights, [4, 0, 1, 2, 3])
    return activated(nhwc.convolution(x, weights, bias, **geometry), activation)


@RULES.add("CONV_3D_TRANSPOSE")
def transposed_convolution_3d(
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    geometry: Geometry,
    activation: str,
) -> Value:
    size = entries(shape, "the output's shape", 5)[1:4]
    weights = transposed(weights, [4, 0, 1, 2, 3])
    y = nhwc.transposed_convolution(x, weights, bias, size=size, **geometry)
    return activated(y, activation)


@RULES.add("FULLY_CONNECTED")
def fully_connected(
    context: Context,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    activation: str,
    shuffled: bool,
    keep_dims: bool,
    asymmetric: bool,
    standard: bool = False,
) -> Value:
    if shuffled or weights.ndim != 2:
        raise FerryError(f"the weights must be a matrix that isn't shuffled, got {weights.type}")
    if not keep_dims and (x.ndim != 2 or x.shape[1] != weights.shape[1]):
        x = x.reshape([-1, sizes_of(weights)[1]])
    if (blocks := block_scales(context.declared_input(1))) is not None:
        if x.dtype != np.float32:
            raise FerryError(f"weights in blocks need a float32 input, got {x.type}")
        y = hybrid.matmul_in_blocks(x, weights, blocks)
        return activated(y if bias is None else y + as_vector(bias), activation)
    if standard:  # Of the ways to write it, runtimes take only Gemm for one quantized layer.
        rows = x if x.ndim == 2 else x.reshape([-1, sizes_of(weights)[1]])
        y = activated(context.op.Gemm(rows, weights, bias, transB=1), activation)
        return y if x.ndim == 2 else y.reshape([*sizes_of(x)[:-1], sizes_of(weights)[0]])
    weights = dense.swapped(weights)
    if context.is_quantized():
        stored = context.declared_input(1)
        usual: Rounding = "twice" if isinstance(stored, Tensor) and stored.sparse else "doubles"
        rounding = "short" if weights.dtype == np.int16 else usual
        sums = integer_layers.matmul(x, weights, _zero_points(context, 0))
        return _requantized(context, sums, bias, activation, rounding)
    if _is_hybrid(x, weights):
        y = hybrid.matmul(x, weights, context.input_quantization(1), asymmetric)
    else:
        y = dense.matmul(x, weights)
    return activated(y if bias is None else y + as_vector(bias), activation)


@RULES.add("BATCH_MATMUL")
def batch_matmul(
    context: Context, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool, asymmetric: bool
) -> Value:
    a, b = dense.swapped(a) if transpose_a else a, dense.swapped(b) if transpose_b else b
    if _is_hybrid(a, b):
        return hybrid.matmul(a, b, context.input_quantization(1), asymmetric)
    if a.dtype == np.int8 and context.output_dtype() == np.int32:
        return integer_layers.matmul(a, b)
    if not context.is_quantized():
        return dense.matmul(a, b)
    sums = integer_layers.matmul(a, b, _zero_points(context, 0))
    return _requantized(context, sums, None, "none", _rounding(a, "int64", None))


@RULES.add("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def pool(context: Context, x: Value, *, geometry: Geometry, activation: str) -> Value:
    """A quantized pool works on the raw integers."""
    layers = integer_layers if context.is_quantized() else nhwc
    function = layers.max_pool if context.node.op == "MAX_POOL_2D" else layers.average_pool
    squares = context.node.op == "L2_POOL_2D"
    y: Value = function(x * x if squares else x, **geometry)
    y = context.op.Sqrt(y) if squares else y
    if context.is_quantized():
        return clamped(y, context.output_quantization(), activation)
    return activated(y, activation)


def _is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype == np.float32 and weights.dtype.kind in "iu"


def _zero_points(context: Context, source: int) -> tuple[int, int]:
    return context.input_quantization(source).zero, context.input_quantization(1).zero


def _rounding(x: Value, sum_type: str, bias: Value | None) -> Rounding:
    """An int16 layer's sums have the type of its bias, if it has one."""
    narrow = sum_type == "int32" if bias is None else bias.dtype == np.int32
    return "short" if x.dtype == np.int16 and not narrow else "twice"


def _requantized(
    context: Context,
    sums: Value,
    bias: Value | None,
    activation: str,
    rounding: Rounding,
    source: int = 0,
) -> Value:
    scales = context.input_quantization(1).scales.astype(np.float64)
    steps = context.input_quantization(source).step * scales
    if bias is not None:
        if bias.dtype.kind != "i" or bias.type.size != sums.shape[-1]:
            raise FerryError(f"the bias must be {sums.shape[-1]} integers, got {bias.type}")
        sums = sums + as_vector(bias).astype(sums.dtype)
    return as_output(context, sums, steps, activation, rounding=rounding)
