"""Rules for functions of one tensor."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from onnx_ferry.converters.common import activations, gemmlowp
from onnx_ferry.converters.common.elementwise import rsqrt, square, unary
from onnx_ferry.converters.common.integer_arithmetic import centred
from onnx_ferry.converters.common.lookups import from_c_library, hard_swish, looked_up, tabulated
from onnx_ferry.converters.common.quantization import requantize, rescale
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tflite import lookups
from onnx_ferry.converters.tflite.lookups import sampled
from onnx_ferry.converters.tflite.operands import activated, as_output, clamped
from onnx_ferry.graphs.decompositions.formulas import GELU_CUBIC
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

_erfc, _exp, _expm1, _log, _tanh = map(from_c_library, ("erfcf", "expf", "expm1f", "logf", "tanhf"))


def _either(on_floats: Callable[[Value], Value], on_integers: Callable[..., Value]) -> Lowering:
    """`on_integers` also gets the quantization of the input and of the output."""

    def rule(context: Context, x: Value) -> Value:
        if context.is_quantized():
            return on_integers(x, context.input_quantization(), context.output_quantization())
        return on_floats(x)

    return rule


def _abs(x: Value, source: Quantization, target: Quantization) -> Value:
    return requantize(abs(centred(x, source.zero)), source.step / target.step, target)


def _hard_swish(q: Array, source: Quantization, target: Quantization) -> Array:
    return hard_swish(q - source.zero, source.scale, target.scale, np.trunc) + target.zero


def _logarithm(x: Value, source: Quantization, target: Quantization) -> Value:
    least = (target.limits[0] - target.zero) * target.scale
    return sampled(lambda real: np.where(real > 0, _log(real), least), x, source, target)


def _logistic(x: Value, source: Quantization, target: Quantization) -> Value:
    if x.dtype == np.int16:
        return tabulated(x, lambda q: lookups.logistic_int16(q, source.scale), x.dtype)
    return sampled(lambda real: 1 / (1 + _exp(-real)), x, source, target)


def _hyperbolic_tangent(x: Value, source: Quantization, target: Quantization) -> Value:
    if x.dtype == np.int16:
        return tabulated(x, lambda q: lookups.tanh_int16(q, source.scale), x.dtype)
    return sampled(_tanh, x, source, target)


def _sqrt(q: Array, source: Quantization, target: Quantization) -> Array:
    real = source.scale * np.maximum(q - source.zero, 0).astype(np.float32)
    return np.asarray(np.trunc(np.sqrt(real) / target.scale) + target.zero)


def _rsqrt(x: Value, source: Quantization, target: Quantization) -> Value:
    if x.dtype == np.int16:
        most = 32767 * target.scale
        return sampled(lambda real: np.where(real > 0, 1 / np.sqrt(real), most), x, source, target)

    def entries(q: Array) -> Array:
        root, shift = gemmlowp.inverse_sqrt(np.maximum(q - source.zero, 0))
        factor = 1 / float(np.sqrt(source.scale) * target.scale)
        multiplier, last_shift = fixed_point(factor)
        fine = gemmlowp.scaled(np.ones_like(q), root, shift - 20)
        y = gemmlowp.scaled(fine, multiplier, min(last_shift + 20, 62)) + target.zero
        return np.where(q > source.zero, y, target.limits[1])

    return tabulated(x, entries, target.dtype)


_SHORT_RULES: dict[str, Lowering] = {
    **{op.upper(): unary(op) for op in ("Ceil", "Cos", "Floor", "Neg", "Round", "Sign", "Sin")},
    "ABS": _either(unary("Abs"), _abs),
    "ELU": _either(unary("Elu"), partial(sampled, lambda x: np.where(x < 0, _expm1(x), x))),
    "EXP": _either(unary("Exp"), partial(sampled, _exp)),
    "HARD_SWISH": _either(unary("HardSwish"), partial(looked_up, _hard_swish)),
    "LOG": _either(unary("Log"), _logarithm),
    "LOGICAL_NOT": unary("Not"),
    "LOGISTIC": _either(activations.sigmoid, _logistic),
    "RSQRT": _either(rsqrt, _rsqrt),
    "SQRT": _either(unary("Sqrt"), partial(looked_up, _sqrt)),
    "SQUARE": square,
    "TANH": _either(unary("Tanh"), _hyperbolic_tangent),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def clamp(context: Context, x: Value) -> Value:
    activation = context.node.op.lower()
    if not context.is_quantized():
        return activated(x, activation)
    source, target = context.input_quantization(), context.output_quantization()
    if (source.scale, source.zero) == (target.scale, target.zero):
        return clamped(x, target, activation)
    return as_output(context, x, source.step, activation, zero=source.zero)


@RULES.add("GELU")
def gelu(context: Context, x: Value, *, approximate: bool) -> Value:
    if not context.is_quantized():
        return context.op.Gelu(x, approximate="tanh" if approximate else "none")

    def function(x: Array) -> Array:
        """In LiteRT's order of operations, on which a rare entry of the table depends."""
        if approximate:
            inner = math.sqrt(2 / math.pi) * (x + GELU_CUBIC * x * x * x)
            return np.asarray(0.5 * x * (1 + _tanh(inner)))
        return np.asarray(0.5 * x * _erfc(x * -math.sqrt(0.5)))

    return sampled(function, x, context.input_quantization(), context.output_quantization())


@RULES.add("LEAKY_RELU")
def leaky_relu(context: Context, x: Value, *, alpha: float) -> Value:
    if not context.is_quantized():
        return context.op.LeakyRelu(x, alpha=alpha)
    source, target = context.input_quantization(), context.output_quantization()
    rising = as_output(context, x, source.step, zero=source.zero)
    factor = source.step * abs(alpha) / target.step
    if alpha >= 0:
        leaking = requantize(x, factor, target, zero=source.zero)
    else:  # The sign comes after the rounding.
        magnitude = gemmlowp.scaled(centred(x, source.zero), *fixed_point(factor))
        leaking = requantize(-magnitude, 1, target)
    return context.op.Where(x >= source.zero, rising, leaking)


@RULES.add("PRELU")
def prelu(context: Context, x: Value, slope: Value) -> Value:
    if not context.is_quantized():
        return activations.prelu(x, slope)
    source, slopes = context.input_quantization(), context.input_quantization(1)
    op, target = context.op, context.output_quantization()
    above, below = op.Clip(x, source.zero), op.Clip(x, None, source.zero)
    rising = as_output(context, above, source.step, zero=source.zero)
    product = centred(below, source.zero) * centred(slope, slopes.zero)
    leaking = as_output(context, product, source.step * slopes.step)
    # One of the two stands for 0. A small NPU can add them, but not choose.
    total = centred(rising, target.zero) + centred(leaking, target.zero)
    return rescale(total, 1, 0, target.dtype, output_zero_point=target.zero)
