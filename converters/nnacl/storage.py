"""Between the types in which tensors are stored and the float32 in which rules compute.

A float16 tensor is widened, as the runtime does on x86. A node on quantized int8 becomes
DequantizeLinear, the float operator and QuantizeLinear.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_ferry.converters.nnacl.constants import channel_axis, checked_channel_axis, dequantized
from onnx_ferry.converters.nnacl.tensor import Quantization, Tensor
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_WITH_BIAS = {"Conv2DFusion", "Conv2dTransposeFusion", "FullConnection", "MatMulFusion"}


def on_real_numbers(rules: RuleTable) -> RuleTable:
    """`rules`, with their inputs and results converted from and to the stored types."""
    table = RuleTable()
    for op, rule in rules.items():
        table.add(op)(_converting(rule.lowering))
    return table


def declared(tensor: SourceTensor) -> Tensor:
    assert isinstance(tensor, Tensor)
    return tensor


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


def _converting(lowering: Lowering) -> Lowering:
    @functools.wraps(lowering)
    def rule(context: Context, *inputs: Value, **attributes: Any) -> Sequence[Value]:
        reals = [_real(context, position, x) for position, x in enumerate(inputs)]
        results = lowering(context, *reals, **attributes)
        listed = ([results] if isinstance(results, Value) else results)[: len(context.node.outputs)]
        return [_stored(context, position, y) for position, y in enumerate(listed)]

    return rule


def _real(context: Context, position: int, x: Value) -> Value:
    tensor, node = declared(context.declared_input(position)), context.node
    if x.dtype == np.float16:
        return x.astype(np.float32)
    if node.op in _WITH_BIAS and position == 2 and x.dtype == np.int32:
        return _dequantize(x, replace(tensor, quantization=_product_quantization(context)), 0)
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


def _product_quantization(context: Context) -> Quantization:
    """The runtime adds a bias to the integer products, whatever scale the file gives it."""
    first, second = (_quantization_of(declared(context.declared_input(i))) for i in (0, 1))
    scale = first.scale[0] * second.scale
    zeros = np.zeros(len(scale), np.int64)
    return Quantization(scale, zeros, zeros + 1, zeros)


def _quantization_of(tensor: Tensor) -> Quantization:
    if tensor.quantization is None:
        raise FerryError(f"{tensor.name!r} has no scale and zero point")
    return tensor.quantization


def _dequantize(x: Value, tensor: Tensor, axis: int) -> Value:
    stored = _quantization_of(tensor)
    if tensor.data is not None and np.ptp(stored.zero_point):  # The fused kernels reject these.
        label = f"real_along_{axis}"
        return x.builder.derived(x, label, lambda: np.asarray(dequantized(tensor, axis).data))
    per_channel = checked_channel_axis(tensor, axis) if len(stored.scale) > 1 else None
    scale, zero = _parameters(tensor, x.dtype)
    return x.builder.op.DequantizeLinear(x, scale, zero, axis=per_channel, products="exact")


def _quantize(y: Value, tensor: Tensor) -> Value:
    if len(_quantization_of(tensor).scale) > 1:
        raise FerryError(f"{tensor.name!r} is computed, so it must have just one scale")
    held = _INT8 if tensor.dtype == _INT8 else _UINT8
    return y.builder.op.QuantizeLinear(y, *_parameters(tensor, held), products="exact")


def _parameters(tensor: Tensor, held: DType) -> tuple[Array, Array]:
    stored = _quantization_of(tensor)
    zero_point = stored.zero_point
    if not np.array_equal(zero_point.astype(held), zero_point):
        raise FerryError(f"a zero point of {tensor.name!r} does not fit {tensor.dtype}")
    if not np.all((stored.scale > 0) & (stored.scale <= np.finfo(np.float32).max)):
        raise FerryError(f"the scales of {tensor.name!r} must be positive and finite")
    return stored.scale.astype(np.float32).squeeze(), zero_point.astype(held).squeeze()
