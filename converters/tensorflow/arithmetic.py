"""Rules for element-wise operators, beyond those that dialects have in common."""

from collections.abc import Callable
from functools import partial

import numpy as np

from onnx_ferry.converters.common import activations
from onnx_ferry.converters.common.elementwise import atan2, binary, extremum, promote, select, unary
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tensorflow.element_types import as_float
from onnx_ferry.graphs.value import Value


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
    "Exp": lambda x: x.builder.op.Exp(as_float(x)),
    "Expm1": _near_identity(lambda x: x.builder.op.Exp(x) - 1),
    "IsFinite": lambda x: x.builder.op.Abs(as_float(x)) < np.inf,
    "IsInf": lambda x: x.builder.op.IsInf(as_float(x)),
    "IsNan": lambda x: x.builder.op.IsNaN(as_float(x)),
    "Log1p": _near_identity(lambda x: x.builder.op.Log(x + 1)),
    "Maximum": binary(partial(extremum, "Max")),
    "Minimum": binary(partial(extremum, "Min")),
    "Mul": binary("Mul"),
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Sigmoid": activations.sigmoid,
    "SelectV2": lambda condition, a, b: select(condition, *promote(a, b)),
    "Sub": binary("Sub"),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("LeakyRelu")
def leaky_relu(context: Context, x: Value, *, alpha: float = 0.2) -> Value:
    return context.op.LeakyRelu(as_float(x), alpha=alpha)
