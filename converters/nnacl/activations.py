"""Rules for activations, which other primitives may also have fused behind them."""

from collections.abc import Callable

import numpy as np

from onnx_ferry.converters.common import activations, creation
from onnx_ferry.converters.common.shaping import as_vector
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.source import SourceNode
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_FUSABLE: dict[str, Callable[[Value], Value]] = {
    "none": lambda x: x,
    "relu": activations.relu,
    "relu6": activations.relu6,
}
_PLAIN = _FUSABLE | {
    "fast_gelu": lambda x: activations.swish(x, 1.702),
    "hsigmoid": activations.hard_sigmoid,
    "hswish": lambda x: x.builder.op.HardSwish(x),
    "linear": lambda x: x,
    "relu1": lambda x: x.builder.op.Clip(x, -1, 1),
    "swish": activations.swish,
}
_WITH_ALPHA = {"elu": "Elu", "leaky_relu": "LeakyRelu", "threshold_relu": "ThresholdedRelu"}


def fused(node: SourceNode, y: Value) -> Value:
    """The result of any primitive, behind the activation that it may have fused."""
    activation_type = node.attributes.get("activation_type")
    if activation_type is None or node.op == "Activation":
        return y
    check_fusable(activation_type)
    return _FUSABLE[activation_type](y)


def check_fusable(activation_type: str) -> None:
    if activation_type not in _FUSABLE:
        raise FerryError(f"the runtime fuses only relu and relu6, not {activation_type}")


@RULES.add("Activation")
def activation(
    context: Context,
    x: Value,
    *,
    activation_type: str,
    alpha: float,
    min_val: float,
    max_val: float,
    approximate: bool,
) -> Value:
    op = context.op
    if activation_type in _PLAIN:
        return _PLAIN[activation_type](x)
    if activation_type in _WITH_ALPHA:
        return op[_WITH_ALPHA[activation_type]](x, alpha=alpha)
    if activation_type == "gelu":
        return op.Gelu(x, approximate="tanh" if approximate else "none")
    if activation_type == "hard_tanh":  # The runtime takes C's FLT_MIN for "no lower limit".
        lowest = -np.inf if min_val == np.finfo(np.float32).tiny else min_val
        return clip(context, x, min_val=lowest, max_val=max_val)
    return op[activation_type.capitalize()](x)


@RULES.add("Clip")
def clip(
    context: Context,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min_val: float,
    max_val: float,
) -> Value:
    def limit(given: Value | None, default: float) -> Value:
        bound = context.builder.constant(default) if given is None else creation.scalar(given)
        if x.dtype.kind == "i" and bound.dtype.kind == "f":  # "No limit" is the largest float.
            info = np.iinfo(x.dtype)
            bound = context.op.Clip(bound.astype(np.float64), info.min, info.max)
        return bound.astype(x.dtype)

    return context.op.Clip(x, limit(low, min_val), limit(high, max_val))


@RULES.add("PReLUFusion")
def prelu(x: Value, slope: Value) -> Value:
    """The channels are the last axis, whatever the shape of `slope`."""
    slopes = as_vector(slope)
    channels = x.shape[normalize_axis(-1, x.ndim)]
    if isinstance(channels, int) and slopes.shape[0] not in (1, channels):
        raise FerryError(f"needs one slope, or one a channel of {x.type}; got {slope.type}")
    return activations.prelu(x, slopes)


@RULES.add("Softmax")
def softmax(context: Context, x: Value, *, axes: list[int]) -> Value:
    if len(axes) != 1:
        raise FerryError(f"needs one axis, got {axes}")
    return context.op.Softmax(x, axis=normalize_axis(axes[0], x.ndim))


@RULES.add("LogSoftmax")
def log_softmax(context: Context, x: Value, *, axis: int) -> Value:
    return context.op.LogSoftmax(x, axis=normalize_axis(axis, x.ndim))
