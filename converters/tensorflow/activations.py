"""The activations that a Keras layer or a fused operator names."""

from collections.abc import Callable, Sequence

from onnx_ferry.converters.common import activations
from onnx_ferry.converters.common.elementwise import unary
from onnx_ferry.converters.rules import by_name
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

ACTIVATIONS: dict[str, Callable[[Value], Value]] = by_name(
    {
        **{op.lower(): unary(op) for op in "Elu Gelu Mish Selu Softplus Softsign Tanh".split()},
        "exponential": unary("Exp"),
        "gelu_new": unary("Gelu", approximate="tanh"),
        "hard_sigmoid": unary("HardSigmoid", alpha=0.2, beta=0.5),
        "hard_sigmoid_of_keras_3": activations.hard_sigmoid,
        "hard_silu hard_swish": unary("HardSwish"),
        "leaky_relu": unary("LeakyRelu", alpha=0.2),
        "linear": lambda x: x,
        "log_softmax": unary("LogSoftmax"),
        "relu": activations.relu,
        "relu6": activations.relu6,
        "sigmoid": activations.sigmoid,
        "silu swish": activations.swish,
        "softmax softmax_v2": unary("Softmax"),  # The second is Keras 2's for tf.nn.softmax.
    }
)
_FUSED = {name: ACTIVATIONS[name] for name in "elu linear relu relu6 sigmoid tanh".split()}


def fused(
    extras: Sequence[Value], fused_ops: Sequence[str], alpha: float, channels_first: bool = False
) -> tuple[Value | None, Callable[[Value], Value]]:
    """The bias and the activation that `fused_ops` names, which take their inputs from `extras`."""

    def prelu(y: Value) -> Value:
        slope = extras[-1]
        along_channels = channels_first and slope.ndim == 1
        return activations.prelu(y, slope.reshape([-1, 1, 1]) if along_channels else slope)

    functions = {**_FUSED, "leakyrelu": unary("LeakyRelu", alpha=alpha), "prelu": prelu}
    first, activation, *_ = *(fused_ops or ["noop"]), "linear"
    if first not in ("biasadd", "noop") or activation not in functions or len(fused_ops) > 2:
        raise FerryError(f"unsupported fused_ops {list(fused_ops)}")
    expected = (first == "biasadd") + (activation == "prelu")
    if len(extras) != expected:
        raise FerryError(f"{list(fused_ops)} takes {expected} extra inputs, got {len(extras)}")
    return extras[0] if first == "biasadd" else None, functions[activation]
