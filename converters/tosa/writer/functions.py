"""Activations and normalizations, as the formulas that define them."""

import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, known, padded, sliced
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

ARRANGE, SELECT = Lowerings(), Lowerings()

_HUGE: Final = 1e18  # Its square is still finite.


def _gelu(op: StandardOps, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        curve = op.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = op.Erf(x * math.sqrt(0.5))
    return x * 0.5 * (curve + 1)


def _is_inf(op: StandardOps, x: Value, detect_negative: int, detect_positive: int) -> Value:
    low, high = (math.inf if wanted else math.nan for wanted in (detect_negative, detect_positive))
    return (x == -low) | (x == high)


def _arc_tangent(op: StandardOps, x: Value) -> Value:
    """Halving the angle twice brings it below pi / 8, where the series soon ends."""
    t = op.Clip(x, -_HUGE, _HUGE)
    for _ in range(2):
        t /= op.Sqrt(t * t + 1) + 1
    square, series = t * t, t * t / -19 + 1 / 17
    for power in range(7, -1, -1):
        series = series * square + (-1) ** power / (2 * power + 1)
    return t * series * 4


def _log1p(op: StandardOps, x: Value) -> Value:
    """The factor makes up for the rounding of the sum."""
    total = x + 1
    return op.Where(total == 1, x, op.Log(total) * op.Where(x < 1, x / (total - 1), 1))


def _area_sine(op: StandardOps, x: Value) -> Value:
    size = op.Abs(x)
    near = _log1p(op, size + x * x / (op.Sqrt(x * x + 1) + 1))
    return op.Sign(x) * op.Where(size < _HUGE, near, op.Log(size) + math.log(2))


def _area_cosine(op: StandardOps, x: Value) -> Value:
    near = _log1p(op, x - 1 + op.Sqrt(x - 1) * op.Sqrt(x + 1))
    return op.Where(x < _HUGE, near, op.Log(x) + math.log(2))


def _hardmax(op: StandardOps, x: Value, axis: int) -> Value:
    places = np.arange(x.static_shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return op.ArgMax(x, axis=axis) == places


def _softmax(op: StandardOps, x: Value, axis: int) -> Value:
    powers = op.Exp(x - op.ReduceMax(x, [axis]))
    return powers / op.ReduceSum(powers, [axis])


def _log_softmax(op: StandardOps, x: Value, axis: int) -> Value:
    shifted = x - op.ReduceMax(x, [axis])
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), [axis]))


def _lp_normalization(op: StandardOps, x: Value, axis: int, p: int) -> Value:
    norm = op[f"ReduceL{p}"](x, [axis])
    return op.Where(norm == 0, 0, x / norm)


_FORMULAS: Final[dict[str, Callable[..., Value]]] = {
    "Acos": lambda op, x: op.Atan(op.Sqrt((1 - x) / (1 + x))) * 2,
    "Acosh": _area_cosine,
    "Asin": lambda op, x: op.Atan(x / op.Sqrt((1 - x) * (1 + x))),
    "Asinh": _area_sine,
    "Atan": _arc_tangent,
    "Atanh": lambda op, x: (_log1p(op, x) - _log1p(op, -x)) * 0.5,
    "Celu": lambda op, x, alpha: op.Elu(x / alpha) * alpha,
    "Cosh": lambda op, x: (op.Exp(x) + op.Exp(-x)) * 0.5,
    "Elu": lambda op, x, alpha: op.Where(x < 0, (op.Exp(x) - 1) * alpha, x),
    "Gelu": _gelu,
    "HardSigmoid": lambda op, x, alpha, beta: op.Clip(x * alpha + beta, 0, 1),
    "HardSwish": lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    "Hardmax": _hardmax,
    "IsInf": _is_inf,
    "IsNaN": lambda op, x: ~op.Equal(x, x),
    "LeakyRelu": lambda op, x, alpha: op.Where(x < 0, x * alpha, x),
    "LogSoftmax": _log_softmax,
    "LpNormalization": _lp_normalization,
    "Mish": lambda op, x: x * op.Tanh(op.Softplus(x)),
    "PRelu": lambda op, x, slope: op.Where(x < 0, x * slope, x),
    "Selu": lambda op, x, alpha, gamma: op.Elu(x, alpha=alpha) * gamma,
    "Shrink": lambda op, x, bias, lambd: op.Where(op.Abs(x) > lambd, x - op.Sign(x) * bias, 0),
    "Sign": lambda op, x: op.Where(x > 0, 1, op.Where(x < 0, -1, x)),
    "Sinh": lambda op, x: op.Tanh(x) * op.Cosh(x),
    "Softmax": _softmax,
    "Softplus": lambda op, x: op.Relu(x) + op.Log(op.Exp(-op.Abs(x)) + 1),
    "Softsign": lambda op, x: x / (op.Abs(x) + 1),
    "Tan": lambda op, x: op.Sin(x) / op.Cos(x),
    "ThresholdedRelu": lambda op, x, alpha: op.Where(x > alpha, x, 0),
}
"""Of the standard operators, the inputs and the attributes."""


@SELECT.add(*_FORMULAS)
def formula(node: Node) -> Value:
    y = _FORMULAS[node.ir.op_type](node.op, *map(_wide, node.operands), **node.attributes)
    return y.astype(node.output.dtype)


@ARRANGE.add("Dropout")
def dropout(node: Node) -> Sequence[Value]:
    x, _, training = (*node.inputs, None, None)[:3]
    if x is None or (training is not None and known(training, "training_mode")):
        raise FerryError("it is in training mode")
    return [x, node.op.Expand(np.True_, x.static_shape)][: len(node.outputs)]


@ARRANGE.add("BatchNormalization")
def batch_normalization(node: Node) -> Value:
    if node.attributes["training_mode"]:
        raise FerryError("it is in training mode")
    x, scale, bias, mean, variance = map(_wide, node.operands)
    factor = scale / node.op.Sqrt(variance + node.attributes["epsilon"])
    y = x * _by_channel(factor, x) + _by_channel(bias - mean * factor, x)
    return y.astype(node.output.dtype)


@ARRANGE.add("LayerNormalization")
def layer_normalization(node: Node) -> Sequence[Value]:
    x, scale, *bias = map(_wide, node.operands)
    y, *statistics = _standardized(node, x, range(node.attributes["axis"] % x.ndim, x.ndim))
    y = y * scale + bias[0] if bias else y * scale
    return [y.astype(node.output.dtype), *statistics][: len(node.outputs)]


@ARRANGE.add("InstanceNormalization")
def instance_normalization(node: Node) -> Value:
    x, scale, bias = map(_wide, node.operands)
    y = _standardized(node, x, range(2, x.ndim))[0]
    return (y * _by_channel(scale, x) + _by_channel(bias, x)).astype(node.output.dtype)


@ARRANGE.add("GroupNormalization")
def group_normalization(node: Node) -> Value:
    x, scale, bias = map(_wide, node.operands)
    groups = x.reshape([x.static_shape[0], node.attributes["num_groups"], -1])
    y = _standardized(node, groups, [2])[0].reshape(x.static_shape)
    return (y * _by_channel(scale, x) + _by_channel(bias, x)).astype(node.output.dtype)


@ARRANGE.add("LRN")
def local_response_normalization(node: Node) -> Value:
    x, settings = _wide(node.operands[0]), node.attributes
    size, channels = settings["size"], x.static_shape[1]
    squares = padded(x * x, 1, (size - 1) // 2, size // 2)
    total = node.op.Sum(*(sliced(squares, 1, start, start + channels) for start in range(size)))
    y = x * node.op.Pow(total * (settings["alpha"] / size) + settings["bias"], -settings["beta"])
    return y.astype(node.output.dtype)


def _standardized(node: Node, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """`x` with a mean of 0 and a variance of 1; its mean; and one over its deviation."""
    op, mean = node.op, node.op.ReduceMean(x, axes)
    centred = x - mean
    variance = op.ReduceMean(centred * centred, axes)
    inverse = op.Reciprocal(op.Sqrt(variance + node.attributes["epsilon"]))
    return centred * inverse, mean, inverse


def _by_channel(vector: Value, x: Value) -> Value:
    return vector.reshape([-1, *[1] * (x.ndim - 2)])


def _wide(x: Value) -> Value:
    """The steps of a formula would round and overflow too much in 16 bits."""
    return x.astype(np.float32) if x.dtype in FLOATS and x.dtype.itemsize == 2 else x
