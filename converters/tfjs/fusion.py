"""What a fused convolution or matrix product applies to its result."""

from collections.abc import Callable, Sequence

from onnx_ferry.converters.common import activations
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value


def fused(
    extras: Sequence[Value],
    fused_ops: Sequence[str],
    alpha: float,
    channels_first: bool = False,
) -> tuple[Value | None, Callable[[Value], Value]]:
    """The bias and the activation that `fused_ops` names, which take their inputs from `extras`."""

    def prelu(y: Value) -> Value:
        slope = extras[-1]
        along_channels = channels_first and slope.ndim == 1
        return activations.prelu(y, slope.reshape([-1, 1, 1]) if along_channels else slope)

    functions: dict[str, Callable[[Value], Value]] = {
        "elu": lambda y: y.builder.op.Elu(y),
        "leakyrelu": lambda y: y.builder.op.LeakyRelu(y, alpha=alpha),
        "linear": lambda y: y,
        "prelu": prelu,
        "relu": activations.relu,
        "relu6": activations.relu6,
        "sigmoid": activations.sigmoid,
        "tanh": lambda y: y.builder.op.Tanh(y),
    }
    first, activation, *_ = *(fused_ops or ["noop"]), "linear"
    if first not in ("biasadd", "noop") or activation not in functions or len(fused_ops) > 2:
        raise FerryError(f"unsupported fused_ops {list(fused_ops)}")
    expected = (first == "biasadd") + (activation == "prelu")
    if len(extras) != expected:
        raise FerryError(f"{list(fused_ops)} takes {expected} extra inputs, got {len(extras)}")
    return extras[0] if first == "biasadd" else None, functions[activation]
