"""Activations, as functions that a layer names and as layers of their own."""

from collections.abc import Sequence
from dataclasses import replace

from onnx_ferry.converters.common import activations
from onnx_ferry.converters.common.operands import distinct_axes
from onnx_ferry.converters.rules import Context, Lowering, Rule, RuleTable
from onnx_ferry.converters.tensorflow.activations import ACTIVATIONS
from onnx_ferry.converters.tfjs.keras.config import ACTIVATION_LAYERS, Activation
from onnx_ferry.converters.tfjs.keras.rules.operands import check_weight
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.normalizations import softmax_over
from onnx_ferry.graphs.value import Value

RULES = RuleTable()
_LINEAR = Activation("linear")


@RULES.add("Activation")
def activate(context: Context, x: Value, *, activation: Activation = _LINEAR) -> Value:
    name = activation.name
    if name in ACTIVATION_LAYERS:
        node = replace(context.node, attributes=activation.options)
        return RULES[name](replace(context, node=node), [x])[0]
    if name not in ACTIVATIONS:
        raise FerryError(f"unsupported activation {name!r:.80}")
    return ACTIVATIONS[name](x)


def activated(lowering: Lowering) -> Lowering:
    """Make a rule apply the layer's `activation` to its result."""
    rule = Rule(lowering)
    return lambda context, *inputs: RULES["Activation"](context, rule(context, inputs))


@RULES.add("ReLU")
def relu(
    context: Context,
    x: Value,
    *,
    max_value: float | None = None,
    negative_slope: float = 0,
    threshold: float = 0,
) -> Value:
    op = context.op
    if max_value is not None and not max_value >= 0:
        raise FerryError(f"max_value must not be negative, got {max_value}")
    if not negative_slope and not threshold:
        return op.Relu(x) if max_value is None else op.Clip(x, 0, max_value)
    above = x if max_value is None else op.Min(x, max_value)
    return op.Where(x > threshold, above, (x - threshold) * negative_slope)


@RULES.add("LeakyReLU")
def leaky_relu(
    context: Context, x: Value, *, alpha: float = 0.3, negative_slope: float | None = None
) -> Value:
    return context.op.LeakyRelu(x, alpha=alpha if negative_slope is None else negative_slope)


@RULES.add("PReLU")
def prelu(x: Value, alpha: Value) -> Value:
    shared = (1 if n == 1 else size for size, n in zip(x.shape[1:], alpha.shape, strict=False))
    check_weight(alpha, "alpha", *shared, *x.shape[1 + alpha.ndim :])
    return activations.prelu(x, alpha)


@RULES.add("ELU")
def elu(context: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return context.op.Elu(x, alpha=alpha)


@RULES.add("ThresholdedReLU")
def thresholded_relu(x: Value, *, theta: float = 1.0) -> Value:
    return x * (x > theta).astype(x.dtype)  # Unlike ThresholdedRelu, this keeps a NaN.


@RULES.add("Softmax")
def softmax(
    context: Context, x: Value, mask: Value | None = None, *, axis: Sequence[int] = (1,)
) -> Value:
    if mask is not None:
        x = x + (~mask).astype(x.dtype) * -1e9
    axes = distinct_axes(axis, x.ndim)
    if len(axes) == 1:
        return context.op.Softmax(x, axis=axes[0])
    return softmax_over(context.op, x, axes)
