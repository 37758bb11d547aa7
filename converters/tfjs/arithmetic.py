"""Rules for element-wise operators, beyond those that dialects have in common."""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnx_ferry.converters.common import activations
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.elementwise import atan2, binary, extremum, promote, select, unary
from onnx_ferry.converters.common.operands import is_finite_constant
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tfjs.element_types import FLOAT32, INT32, cast
from onnx_ferry.graphs.building.arithmetic import floor_div, floor_mod
from onnx_ferry.graphs.value import Value


def _floor_div(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":  # The cpu backend gives int32 even so.
        return cast(floor_div(a.astype(np.float64), b.astype(np.float64)), INT32)
    return a // b


def _floor_mod(a: Value, b: Value) -> Value:
    if b.dtype.kind != "f":
        return a % b
    y = floor_mod(a, b)
    return y if is_finite_constant(b) else y.builder.op.Where(y.builder.op.IsInf(y), np.nan, y)


def _div(a: Value, b: Value) -> Value:
    return a / b if a.dtype.kind == "f" else _floor_div(a, b)


def _pow(a: Value, b: Value) -> Value:
    op = a.builder.op
    if a.dtype.kind == "f":
        if is_finite_constant(b):
            return op.Pow(a, b)
        # Unlike C's, JavaScript's power of ±1 is NaN where the exponent isn't finite.
        return op.Where(op.Equal(op.Abs(a), 1) & ~(op.Abs(b) < np.inf), np.nan, op.Pow(a, b))
    return cast(op.Pow(a.astype(np.float64), b.astype(np.float64)), a.dtype)


def _sign(x: Value) -> Value:
    """0 for NaN."""
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _near_identity(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """A function that is x itself near 0, where its formula loses digits even as a double."""
    return lambda x: select(
        x.builder.op.Abs(x) < 1e-8, x, function(x.astype(np.float64)).astype(x.dtype)
    )


_STANDARD = (
    "Acos Acosh Asin Asinh Atan Atanh Cosh Elu LogSoftmax Selu Sinh Softmax Softplus Tan Tanh"
)

_SHORT_RULES: dict[str, Lowering] = {
    **{op: unary(op) for op in _STANDARD.split()},
    "Add AddV2": binary("Add"),
    "Atan2": binary(atan2),
    "BitwiseAnd": binary("BitwiseAnd"),
    "Div RealDiv": binary(_div),
    "DivNoNan": binary(lambda a, b: a.builder.op.Where(b == 0, 0, _div(a, b))),
    "Exp": lambda x: x.builder.op.Exp(x.astype(FLOAT32)),
    "Expm1": _near_identity(lambda x: x.builder.op.Exp(x) - 1),
    "FloorDiv": binary(_floor_div),
    "FloorMod Mod": binary(_floor_mod),
    "IsFinite": lambda x: x.builder.op.Abs(x.astype(FLOAT32)) < np.inf,
    "IsInf": lambda x: x.builder.op.IsInf(x.astype(FLOAT32)),
    "IsNan": lambda x: x.builder.op.IsNaN(x.astype(FLOAT32)),
    "Log1p": _near_identity(lambda x: x.builder.op.Log(x + 1)),
    "Maximum": binary(partial(extremum, "Max")),
    "Minimum": binary(partial(extremum, "Min")),
    "Mul": binary("Mul"),
    "Pow": binary(_pow),
    "Prelu": binary(lambda x, slope: activations.prelu(x.astype(FLOAT32), slope)),
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Sigmoid": activations.sigmoid,
    "Sign": _sign,
    "Sub": binary("Sub"),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("LeakyRelu")
def leaky_relu(context: Context, x: Value, *, alpha: float = 0.2) -> Value:
    return context.op.LeakyRelu(x.astype(FLOAT32), alpha=alpha)


@RULES.add("ClipByValue")
def clip(context: Context, x: Value, lowest: Value, highest: Value) -> Value:
    return context.op.Clip(x, cast(scalar(lowest), x.dtype), cast(scalar(highest), x.dtype))


@RULES.add("Select", "SelectV2")
def choose(condition: Value, a: Value, b: Value) -> Value:
    """TensorFlow.js broadcasts for both, where TensorFlow's Select takes a vector for the rows."""
    return select(condition, *promote(a, b))
