"""Element-wise arithmetic that PyTorch's exporter lacks, or gets wrong at the edges of a type."""

import math
from collections.abc import Callable

import numpy as np

from onnx_ferry.converters.common import elementwise
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.graphs.building.arithmetic import (
    atan2,
    expm1,
    frexp,
    next_after,
    select,
)
from onnx_ferry.graphs.decompositions.formulas import log1p, truncated
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value


def widened(x: Value) -> Value:
    """PyTorch computes 16-bit floats in 32 bits."""
    return x.astype(np.float32) if x.dtype in FLOATS and x.dtype.itemsize < 4 else x


def _promoting(function: Callable[..., Value]) -> Lowering:
    """The rule that applies `function` to operands of the result's type."""
    return lambda context, *operands: function(
        *(widened(x.astype(context.output_dtype())) for x in operands)
    )


def _as_it_is(function: Callable[..., Value]) -> Lowering:
    return lambda *operands: function(*operands)


def _log_sigmoid(x: Value) -> Value:
    op = x.builder.op
    return op.Min(x, 0) - log1p(op, op.Exp(-abs(x)))


def _xlogy(x: Value, y: Value) -> Value:
    return x.builder.op.Where((x == 0) & (y == y), 0, x * x.builder.op.Log(y))


def _heaviside(x: Value, at_zero: Value) -> Value:
    return select(x == 0, at_zero, (x > 0).astype(x.dtype))


def _sign(x: Value) -> Value:
    """0 for NaN."""
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


_AS_IN_NUMPY = """
    ceil copysign deg2rad floor floor_divide fmax fmin hypot log10 log1p log2 logaddexp logaddexp2
    rad2deg remainder trunc
""".split()
_TESTS = "isfinite isinf isnan isneginf isposinf logical_and logical_or logical_xor signbit".split()

RULES = RuleTable({name: _promoting(getattr(np, name)) for name in _AS_IN_NUMPY})
RULES.add_all({name: _as_it_is(getattr(np, name)) for name in _TESTS})
RULES.add_all(
    {
        "angle": _promoting(lambda x: select(x == x, (x < 0).astype(x.dtype) * math.pi, x)),
        "atan2": _promoting(atan2),
        "expm1 special_expm1": _promoting(expm1),
        "heaviside": _heaviside,
        "_neg_view": elementwise.unary("Neg"),
        "round.default": lambda x: x.builder.op.Round(x) if x.dtype in FLOATS else x,
        "frexp.Tensor": frexp,
        "nextafter": lambda context, x, towards: next_after(x, towards, context.output_dtype()),
        "log_sigmoid": _promoting(_log_sigmoid),
        "sign": _sign,
        "xlogy": _promoting(_xlogy),
    }
)


@RULES.add("div.Tensor_mode", "div.Scalar_mode")
def divide(context: Context, a: Value, b: Value, *, rounding_mode: str | None) -> Value:
    a, b = (widened(x.astype(context.output_dtype())) for x in (a, b))
    if rounding_mode == "floor":
        return a // b
    return truncated(context.op, a / b) if rounding_mode and a.dtype in FLOATS else a / b


@RULES.add("elu")
def elu(x: Value, *, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale != 1:
        return x.builder.op.Where(x > 0, x, expm1(x * input_scale) * alpha) * scale
    y = x.builder.op.Elu(x, alpha=alpha)
    return y if scale == 1 else y * scale


@RULES.add("logit")
def logit(context: Context, x: Value, *, eps: float | None) -> Value:
    op, x = context.op, widened(x.astype(context.output_dtype()))
    if eps is not None and eps >= 0:
        high = 1 - x.dtype.type(eps)
        x = op.Where(x < eps, eps, op.Where(x > high, high, x))
    return op.Log(x / (1 - x))
