"""Element-wise arithmetic that PyTorch's exporter lacks, or gets wrong at the edges of a type."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from onnx_ferry.converters.common import elementwise
from onnx_ferry.converters.common.elementwise import has_minus_sign, select
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import apply_ufunc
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


def _ufunc(name: str) -> Lowering:
    return _promoting(lambda a, b: apply_ufunc(a.builder, name, a, b))


def _of_floats(test: Callable[[Value], Value]) -> Lowering:
    return lambda x: test(widened(x) if x.dtype in FLOATS else x.astype(np.float32))


def _rounding(function: Callable[[Value], Value]) -> Lowering:
    return lambda x: function(x) if x.dtype in FLOATS else x


def _logarithm(x: Value, base: int) -> Value:
    """In float64, so that a float32 power of the base gives a whole number."""
    return x.builder.op.Log(x.astype(np.float64)) / math.log(base)


def _logical(op_type: str) -> Lowering:
    return lambda a, b: a.builder.op[op_type](a.astype(bool), b.astype(bool))


def _expm1(x: Value) -> Value:
    """Near 0, from the exponential's rounded value and its logarithm, whose errors cancel."""
    power = x.builder.op.Exp(x)
    near = select(power == 1, x, (power - 1) * (x / x.builder.op.Log(power)))
    return select(abs(x) < 1, near, power - 1)


def _log_add_exp(a: Value, b: Value, log_base: float = 1) -> Value:
    op = a.builder.op
    gap = op.Where(a == b, 0, abs(a - b))  # Equal infinities have none.
    return op.Max(a, b) + log1p(op, op.Exp(gap * -log_base)) / log_base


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


RULES = RuleTable(
    {
        name: _ufunc(name)
        for name in ("copysign", "hypot", "fmax", "fmin", "floor_divide", "remainder")
    }
)
RULES.add_all(
    {
        "angle": _promoting(lambda x: select(x == x, (x < 0).astype(x.dtype) * math.pi, x)),
        "atan2": _promoting(elementwise.atan2),
        "expm1 special_expm1": _promoting(_expm1),
        "heaviside": _heaviside,
        "_neg_view": elementwise.unary("Neg"),
        "isinf": _of_floats(lambda x: abs(x) == np.inf),
        "isposinf": _of_floats(lambda x: x == np.inf),
        "isneginf": _of_floats(lambda x: x == -np.inf),
        "isfinite": _of_floats(lambda x: abs(x) < np.inf),
        "isnan": _of_floats(lambda x: x != x),
        "floor": _rounding(elementwise.unary("Floor")),
        "ceil": _rounding(elementwise.unary("Ceil")),
        "round.default": _rounding(elementwise.unary("Round")),
        "trunc": _rounding(lambda x: truncated(x.builder.op, x)),
        "deg2rad": _promoting(lambda x: x * math.radians(1)),
        "rad2deg": _promoting(lambda x: x * math.degrees(1)),
        "log2": _promoting(lambda x: _logarithm(x, 2)),
        "log10": _promoting(lambda x: _logarithm(x, 10)),
        "log1p": _promoting(lambda x: log1p(x.builder.op, x)),
        "logaddexp": _promoting(_log_add_exp),
        "logaddexp2": _promoting(lambda a, b: _log_add_exp(a, b, math.log(2))),
        "log_sigmoid": _promoting(_log_sigmoid),
        "logical_and": _logical("And"),
        "logical_or": _logical("Or"),
        "logical_xor": _logical("Xor"),
        "sign": _sign,
        "signbit": _of_floats(has_minus_sign),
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
        return x.builder.op.Where(x > 0, x, _expm1(x * input_scale) * alpha) * scale
    y = x.builder.op.Elu(x, alpha=alpha)
    return y if scale == 1 else y * scale


@RULES.add("logit")
def logit(context: Context, x: Value, *, eps: float | None) -> Value:
    op, x = context.op, widened(x.astype(context.output_dtype()))
    if eps is not None and eps >= 0:
        high = 1 - x.dtype.type(eps)
        x = op.Where(x < eps, eps, op.Where(x > high, high, x))
    return op.Log(x / (1 - x))


@RULES.add("nextafter")
def next_after(context: Context, x: Value, towards: Value) -> Value:
    """A step of just over half the spacing rounds to the neighbour, if it is taken in float64."""
    op, dtype = context.op, context.output_dtype()
    if dtype == np.float64:
        raise FerryError("no type is wider than float64, and standard nodes can't read its bits")
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    epsilon, least, most = (float(n) for n in (limits.eps, limits.smallest_subnormal, limits.max))
    x, towards = x.astype(np.float64), towards.astype(np.float64)
    step = op.Max(abs(x) * (epsilon / 2 * (1 + epsilon)), least) * op.Sign(towards - x)
    moved = op.Where(abs(x) > most, abs(op.Sign(step)) * op.Sign(x) * most, x + step)
    return select(x == towards, towards, select(towards == towards, moved, towards))


@RULES.add("frexp.Tensor")
def frexp(x: Value) -> tuple[Value, Value]:
    op, x = x.builder.op, x.astype(np.float64)
    is_ordinary = (abs(x) > 0) & (abs(x) < np.inf)
    guess = op.Where(is_ordinary, op.Round(op.Log(abs(x)) / math.log(2)), 0)
    half = op.Floor(guess / 2)  # The whole power may overflow.
    fraction = x * op.Pow(np.float64(2), -half) * op.Pow(np.float64(2), half - guess)
    excess = (is_ordinary & (abs(fraction) >= 1)).astype(np.float64)
    return fraction / (excess + 1), guess + excess
