"""Element-wise operators, as the formulas that define them."""

import functools
import math
from collections.abc import Callable
from typing import Final

from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.value import Value

GELU_CUBIC: Final = 0.044715
_HUGE: Final = 1e18  # Its square is still finite.


def _gelu(op: StandardOps, x: Value, *, approximate: str) -> Value:
    if approximate == "tanh":
        curve = op.Tanh((x + x * x * x * GELU_CUBIC) * math.sqrt(2 / math.pi))
    else:
        curve = op.Erf(x / math.sqrt(2))
    return x * 0.5 * (curve + 1)


def _is_inf(op: StandardOps, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    low, high = (math.inf if wanted else math.nan for wanted in (detect_negative, detect_positive))
    return op.Equal(x, -low) | op.Equal(x, high)


def _arc_tangent(op: StandardOps, x: Value) -> Value:
    """The angle is halved until ten terms of the series fill the type."""
    t, halvings = op.Clip(x, -_HUGE, _HUGE), 4 if x.dtype.itemsize == 8 else 2
    for _ in range(halvings):
        t = t / (op.Sqrt(t * t + 1) + 1)
    square = t * t
    series = square / -19 + 1 / 17
    for power in range(7, -1, -1):
        series = series * square + (-1) ** power / (2 * power + 1)
    return t * series * (1 << halvings)


def log1p(op: StandardOps, x: Value) -> Value:
    """The factor makes up for the rounding of the sum."""
    total = x + 1
    return op.Where(op.Equal(total, 1), x, op.Log(total) * op.Where(x < 1, x / (total - 1), 1))


def _area_sine(op: StandardOps, x: Value) -> Value:
    size = op.Abs(x)
    near = log1p(op, size + x * x / (op.Sqrt(x * x + 1) + 1))
    return op.Sign(x) * op.Where(size < _HUGE, near, op.Log(size) + math.log(2))


def _area_cosine(op: StandardOps, x: Value) -> Value:
    near = log1p(op, x - 1 + op.Sqrt(x - 1) * op.Sqrt(x + 1))
    return op.Where(x < _HUGE, near, op.Log(x) + math.log(2))


def _hyperbolic_cosine(op: StandardOps, x: Value) -> Value:
    """From a root, since the exponential overflows before its half does."""
    root = op.Exp(op.Abs(x) * 0.5)
    return root * 0.5 * root + op.Exp(-op.Abs(x)) * 0.5


def truncated(op: StandardOps, x: Value) -> Value:
    return op.Where(x < 0, op.Ceil(x), op.Floor(x))


def _shrink(op: StandardOps, x: Value, *, bias: float, lambd: float) -> Value:
    return op.Where(x < -lambd, x + bias, op.Where(x > lambd, x - bias, 0))


FORMULAS: Final[dict[str, Callable[..., Value]]] = {
    "Acos": lambda op, x: op.Atan(op.Sqrt((1 - x) / (1 + x))) * 2,
    "Acosh": _area_cosine,
    "Asin": lambda op, x: op.Atan(x / op.Sqrt((1 - x) * (1 + x))),
    "Asinh": _area_sine,
    "Atan": _arc_tangent,
    "Atanh": lambda op, x: (log1p(op, x) - log1p(op, -x)) * 0.5,
    "Celu": lambda op, x, *, alpha: op.Elu(x / alpha, alpha=1) * alpha,
    "Cosh": _hyperbolic_cosine,
    "Elu": lambda op, x, *, alpha: op.Where(x < 0, (op.Exp(x) - 1) * alpha, x),
    "Gelu": _gelu,
    "GreaterOrEqual": lambda op, a, b: op.Greater(a, b) | op.Equal(a, b),
    "HardSigmoid": lambda op, x, *, alpha, beta: op.Clip(x * alpha + beta, 0, 1),
    "HardSwish": lambda op, x: x * op.HardSigmoid(x, alpha=1 / 6, beta=0.5),
    "IsInf": _is_inf,
    "IsNaN": lambda op, x: ~op.Equal(x, x),
    "LeakyRelu": lambda op, x, *, alpha: op.Where(x < 0, x * alpha, x),
    "Less": lambda op, a, b: op.Greater(b, a),
    "LessOrEqual": lambda op, a, b: op.GreaterOrEqual(b, a),
    "Mean": lambda op, *operands: op.Sum(*operands) / len(operands),
    "Mish": lambda op, x: x * op.Tanh(op.Softplus(x)),
    "PRelu": lambda op, x, slope: op.Where(x < 0, x * slope, x),
    "Selu": lambda op, x, *, alpha, gamma: op.Elu(x, alpha=alpha) * gamma,
    "Shrink": _shrink,
    "Sign": lambda op, x: op.Where(x > 0, 1, op.Where(x < 0, -1, x)),
    "Sinh": lambda op, x: op.Tanh(x) * op.Cosh(x),
    "Softplus": lambda op, x: op.Relu(x) + log1p(op, op.Exp(-op.Abs(x))),
    "Softsign": lambda op, x: x / (op.Abs(x) + 1),
    "Sum": lambda op, *operands: functools.reduce(op.Add, operands),
    "Swish": lambda op, x, *, alpha=1.0: x * op.Sigmoid(x * alpha),
    "Tan": lambda op, x: op.Sin(x) / op.Cos(x),
    "ThresholdedRelu": lambda op, x, *, alpha: op.Where(x > alpha, x, 0),
}
