"""Activations that are more than one standard operator, or that onnxruntime has for few types."""

from onnx_ferry.graphs.value import Value


def relu(x: Value) -> Value:
    return x.builder.op.Relu(x) if x.dtype.kind == "f" else x.builder.op.Max(x, 0)


def relu6(x: Value) -> Value:
    return x.builder.op.Clip(x, 0, 6)


def prelu(x: Value, slope: Value) -> Value:
    """`slope` broadcasts against the last axes of `x`."""
    return x.builder.op.PRelu(x, slope.astype(x.dtype))


def sigmoid(x: Value) -> Value:
    """onnxruntime's own is off by up to 1e-7, which leaves no digit of a small probability."""
    op = x.builder.op
    return op.Reciprocal(op.Exp(-x) + 1)


def swish(x: Value) -> Value:
    return x * x.builder.op.Sigmoid(x)


def hard_sigmoid(x: Value) -> Value:
    """relu6(x + 3) / 6."""
    return x.builder.op.HardSigmoid(x, alpha=1 / 6, beta=0.5)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)
