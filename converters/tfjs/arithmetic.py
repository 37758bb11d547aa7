"""Element-wise rules in which TensorFlow.js departs from TensorFlow."""

import numpy as np

from onnx_ferry.converters.common import activations, dense
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.elementwise import binary, promote, select
from onnx_ferry.converters.common.operands import is_finite_constant
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tensorflow.element_types import FLOAT32, INT32, cast
from onnx_ferry.converters.tensorflow.layers import require_channels_last
from onnx_ferry.errors import FerryError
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


_SHORT_RULES: dict[str, Lowering] = {
    "Div RealDiv": binary(_div),
    "DivNoNan": binary(lambda a, b: a.builder.op.Where(b == 0, 0, _div(a, b))),
    "FloorDiv": binary(_floor_div),
    "FloorMod Mod": binary(_floor_mod),
    "Pow": binary(_pow),
    "Prelu": binary(lambda x, slope: activations.prelu(x.astype(FLOAT32), slope)),
    "Sign": _sign,
    "Select": lambda condition, a, b: select(condition, *promote(a, b)),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("ClipByValue")
def clip(context: Context, x: Value, lowest: Value, highest: Value) -> Value:
    return context.op.Clip(x, cast(scalar(lowest), x.dtype), cast(scalar(highest), x.dtype))


@RULES.add("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 0.001,
    data_format: str = "nhwc",
) -> Value:
    """TensorFlow.js takes the given statistics even where `is_training` is set."""
    require_channels_last(data_format)
    if mean.type.size == 0:
        raise FerryError("has no mean and variance: it is in training mode")
    return dense.batch_norm(x, scale, offset, mean, variance, epsilon)
