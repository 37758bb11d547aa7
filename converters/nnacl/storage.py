"""Between the types in which tensors are stored and the float32 in which rules compute.

A float16 tensor is widened, as the runtime does on x86. A node on quantized int8 that `int8` does
not take becomes DequantizeLinear, the float operator and QuantizeLinear.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_ferry.converters.nnacl.activations import fused
from onnx_ferry.converters.nnacl.constants import channel_axis, checked_channel_axis, dequantized
from onnx_ferry.converters.nnacl.tensor import Encoding, Tensor, declared, quantization_of
from onnx_ferry.converters.rules import Context, Rule, RuleTable
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType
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
    source, target = declared(context.declared_input()), declared(context.declared_output())
    if {source.dtype, target.dtype} == {_INT8, _UINT8}:  # The runtime only shifts these by 128.
        shifted = context.op.BitwiseXor(x.astype(_UINT8), 128)
        return shifted.astype(_INT8) if target.dtype == _INT8 else shifted
    real = x.astype(np.float32) if x.dtype.kind == "f" else _dequantize(x, source, axis)
    return _quantize(real, target) if target.dtype in (_INT8, _UINT8) else real


def _real(context: Context, position: int, x: Value) -> Value:
    tensor, node = declared(context.declared_input(position)), context.node
    if x.dtype == np.float16:
        return x.astype(np.float32)
    if node.op in _WITH_BIAS and position == 2 and x.dtype == np.int32:
        scales = _product_scales(context)
        zeros = np.zeros(len(scales), np.int64)
        products = Encoding(
            x.dtype, scales, zeros, variance=zeros + 1, mean=zeros, original_type=zeros
        )
        return _dequantize(x, replace(tensor, quantization=products), 0)
    if x.dtype.kind == "f" or tensor.dtype != _INT8 or tensor.quantization is None:
        return x
    last_input = context.declared_input(-1).data
    return _dequantize(x, tensor, channel_axis(node, position, last_input))


def _stored(context: Context, position: int, y: Value) -> Value:
    tensor = declared(context.declared_output(position))
    if y.dtype != np.float32 or tensor.dtype != _INT8:
        return y
    # Without a quantized input the runtime computes floats, whatever type the file states.
    sources = (declared(context.declared_input(i)) for i in range(len(context.node.inputs)))
    source = next((x for x in sources if x.dtype == _INT8 and x.quantization), None)
    return y if source is None else _quantize(y, tensor if tensor.quantization else source)


def _product_scales(context: Context) -> Array:
    """The runtime adds a bias to the integer products, whatever scale the file gives it."""
    first, second = (quantization_of(context.declared_input(i), _INT8) for i in (0, 1))
    return np.asarray(first.scales[0] * second.scales)


def _dequantize(x: Value, tensor: Tensor, axis: int) -> Value:
    if tensor.data is not None and tensor.quantization and np.ptp(tensor.quantization.zero_points):
        label = f"real_along_{axis}"  # The fused kernels reject zero points that differ.
        return x.builder.derived(x, label, lambda: np.asarray(dequantized(tensor, axis).data))
    scale, zero = _parameters(tensor, x.dtype)
    per_channel = checked_channel_axis(tensor, axis) if scale.ndim else None
    return x.builder.op.DequantizeLinear(x, scale, zero, axis=per_channel, products="exact")


def _quantize(y: Value, tensor: Tensor) -> Value:
    scale, zero = _parameters(tensor, _INT8 if tensor.dtype == _INT8 else _UINT8)
    if scale.ndim:
        raise FerryError(f"{tensor.name!r} is computed, so it must have just one scale")
    return y.builder.op.QuantizeLinear(y, scale, zero, products="exact")


def _parameters(tensor: Tensor, held: DType) -> tuple[Array, Array]:
    stored = quantization_of(tensor, held)
    return stored.scales.astype(np.float32).squeeze(), stored.zero_points.astype(held).squeeze()
