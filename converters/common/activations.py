"""Activations that several dialects have."""

from onnx_ferry.graphs.decompositions.formulas import FORMULAS
from onnx_ferry.graphs.value import Value


def relu(x: Value) -> Value:
    return x if x.dtype.kind == "u" else x.builder.op.Relu(x)


def relu6(x: Value) -> Value:
    return x.builder.op.Clip(x, 0, 6)


def prelu(x: Value, slope: Value) -> Value:
    """`slope` broadcasts against the last axes of `x`."""
    return x.builder.op.PRelu(x, slope.astype(x.dtype))


def sigmoid(x: Value) -> Value:
    """Right to rounding even where it is tiny, as a small probability must be."""
    return x.builder.op.Sigmoid(x, tail="precise")


def swish(x: Value, alpha: float = 1) -> Value:
    """The operator itself is newer than our opset."""
    return FORMULAS["Swish"](x.builder.op, x, alpha=alpha)


def hard_sigmoid(x: Value) -> Value:
    """relu6(x + 3) / 6."""
    return x.builder.op.HardSigmoid(x, alpha=1 / 6, beta=0.5)
