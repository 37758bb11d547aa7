"""Sums and products of two tensors, and the ways into and out of integers."""

from dataclasses import replace

import numpy as np

from onnx_ferry.converters.common.integer_arithmetic import centred, on_one_scale, widened
from onnx_ferry.converters.common.quantization import dequantize, nearest_int32, requantize, rescale
from onnx_ferry.converters.nnacl.int8.operands import (
    INT8,
    activation_bounds,
    multiply_add,
    require,
    scales_of,
)
from onnx_ferry.converters.nnacl.normalization import lined_up
from onnx_ferry.converters.nnacl.tensor import TYPES, declared, quantization_of
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

RULES = RuleTable()

_UINT8 = np.dtype(np.uint8)


@RULES.add("AddFusion", "BiasAdd")
def add(context: Context, a: Value, b: Value, *, activation_type: str = "none") -> Value:
    first, second, target = scales_of(context, a, b)
    a, b, unit = on_one_scale(a, b, first, second, 20)
    bounds = activation_bounds(target, activation_type)
    return requantize(a + b, unit / target.step, target, bounds)


@RULES.add("SubFusion")
def subtract(context: Context, a: Value, b: Value) -> Value:
    """This kernel holds its scales in float32."""
    first, second, target = (
        replace(x, scales=x.scales.astype(np.float32)) for x in scales_of(context, a, b)
    )
    a, b, unit = on_one_scale(a, b, first, second, 20)
    return requantize(a - b, unit / target.step, target)


@RULES.add("MulFusion")
def multiply(context: Context, a: Value, b: Value) -> Value:
    """The kernel ignores the fused activation."""
    first, second, target = scales_of(context, a, b)
    product = centred(a, first.zero) * centred(b, second.zero)
    return requantize(product, first.scale * second.scale / target.scale, target)


@RULES.add("ScaleFusion")
def scale_fusion(
    context: Context,
    x: Value,
    scale: Value,
    offset: Value | None = None,
    *,
    axis: int,
    activation_type: str,
) -> Value:
    """Without an offset the kernel adds the zero points, and its activations ignore the scale."""
    first, second, target = scales_of(context, x, scale)
    require(activation_type == "none" and (offset is not None or first.zero == second.zero == 0))
    product = centred(x, first.zero) * centred(lined_up(scale, x, scale, axis), second.zero)
    factor = first.step * second.step / target.step
    if offset is None:
        return requantize(product, factor, target)
    third = scales_of(context, x, scale, offset)[2]
    shift = widened(lined_up(offset, x, scale, axis), third.zero, 0, third.step / target.step)
    return requantize(rescale(product, *fixed_point(factor), double_round=1) + shift, 1, target)


@RULES.add("QuantDTypeCast")
def quant_dtype_cast(context: Context, x: Value) -> Value:
    """Weights keep their DequantizeLinear, which is exact and doesn't fold."""
    result = declared(context.declared_output())
    require(x.constant is None and {x.dtype, result.dtype} != {INT8, _UINT8})
    if x.dtype in (INT8, _UINT8):
        source = quantization_of(context.declared_input(), x.dtype)
        require(source.scales.size == 1)
        x = dequantize(x, source)
    require(x.dtype.kind == "f")
    if result.dtype not in (INT8, _UINT8):
        return x.astype(np.float32)
    target = quantization_of(result, result.dtype)
    require(target.scales.size == 1)
    assert result.quantization is not None
    lift = 0
    if result.dtype == _UINT8:
        steps = x.astype(np.float64) / float(target.scale) + target.zero
    else:  # Ties round away from the zero of the type that the model was made for.
        lift = 128 * (TYPES.get(result.quantization.original_type, INT8) == _UINT8)
        steps = multiply_add(x, 1 / target.scale, target.zero + lift)
    y = nearest_int32(context.op.Clip(steps, *(limit + lift for limit in target.limits)))
    return (y - lift if lift else y).astype(target.dtype)
