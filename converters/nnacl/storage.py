"""Between the types in which tensors are stored and the float32 in which rules compute.

A float16 tensor is widened, as the runtime does on x86. A node on quantized int8 that `int8` does
not take becomes DequantizeLinear, the float operator and QuantizeLinear.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_ferry.converters.common.quantization import standard_node
from onnx_ferry.converters.nnacl.activations import fused
from onnx_ferry.converters.nnacl.constants import real_weights
from onnx_ferry.converters.nnacl.tensor import declared, quantization_of
from onnx_ferry.converters.rules import Context, Rule, RuleTable
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_WITH_BIAS = {"Conv2DFusion", "Conv2dTransposeFusion", "FullConnection", "MatMulFusion"}


def on_real_numbers(rule: Rule, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    """Apply `rule` and the fused activation, between conversions from and to the stored types."""
    if context.node.op in RULES:
        return rule(context, inputs)
    results = rule(context, [_real(context, position, x) for position, x in enumerate(inputs)])
    listed = results[: len(context.node.outputs)]
    return [_stored(context, position, fused(context.node, y)) for position, y in enumerate(listed)]


def as_declared(y: Value, tensor: SourceTensor) -> Value:
    """A model's output in the type that the file gives it."""
    return y.astype(np.float16) if tensor.dtype == np.float16 and y.dtype == np.float32 else y


@RULES.add("QuantDTypeCast")
def quant_dtype_cast(context: Context, x: Value, *, axis: int) -> Value:
    source, target = context.declared_input(), context.declared_output()
    if {source.dtype, target.dtype} == {_INT8, _UINT8}:  # The runtime only shifts these by 128.
        shifted = context.op.BitwiseXor(x.astype(_UINT8), 128)
        return shifted.astype(_INT8) if target.dtype == _INT8 else shifted
    real = x.astype(np.float32) if x.dtype.kind == "f" else _dequantize(x, source, axis)
    return _quantize(real, target) if target.dtype in (_INT8, _UINT8) else real


def _real(context: Context, position: int, x: Value) -> Value:
    tensor, node = context.declared_input(position), context.node
    if x.dtype == np.float16:
        return x.astype(np.float32)
    if node.op in _WITH_BIAS and position == 2 and x.dtype == np.int32:
        # The runtime adds a bias to the integer products, whatever scale the file gives it.
        first, second = (quantization_of(context.declared_input(i), _INT8) for i in (0, 1))
        zeros = np.zeros_like(second.zero_points)
        products = Quantization(x.dtype, first.scales[0] * second.scales, zeros)
        return _dequantize(x, replace(tensor, quantization=products), 0)
    if x.dtype.kind == "f" or tensor.dtype != _INT8 or tensor.quantization is None:
        return x
    return _dequantize(x, tensor, tensor.quantization.axis)


def _stored(context: Context, position: int, y: Value) -> Value:
    tensor = context.declared_output(position)
    if y.dtype != np.float32 or tensor.dtype != _INT8:
        return y
    # Without a quantized input the runtime computes floats, whatever type the file states.
    sources = map(context.declared_input, range(len(context.node.inputs)))
    source = next((x for x in sources if x.dtype == _INT8 and x.quantization), None)
    return y if source is None else _quantize(y, tensor if tensor.quantization else source)


def _dequantize(x: Value, tensor: SourceTensor, axis: int) -> Value:
    if tensor.data is not None and tensor.quantization and np.ptp(tensor.quantization.zero_points):
        label = f"real_along_{axis}"  # The fused kernels reject zero points that differ.
        return x.builder.derived(x, label, lambda: real_weights(declared(tensor), axis))
    stored = replace(quantization_of(tensor, x.dtype), axis=axis)
    with located(f"tensor {tensor.name!r}"):
        return standard_node("DequantizeLinear", x, stored)


def _quantize(y: Value, tensor: SourceTensor) -> Value:
    stored = quantization_of(tensor, _INT8 if tensor.dtype == _INT8 else _UINT8)
    if stored.channels > 1:
        raise FerryError(f"{tensor.name!r} is computed, so it must have just one scale")
    return standard_node("QuantizeLinear", y, stored)
