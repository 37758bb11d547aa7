"""Rules for functions of two tensors."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from onnx_ferry.converters.common import elementwise, fourier, gemmlowp
from onnx_ferry.converters.common.integer_arithmetic import (
    centred,
    on_one_scale,
    rounding_alike,
    widened,
)
from onnx_ferry.converters.common.lookups import tabulated
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.converters.tflite.lookups import power_of_two
from onnx_ferry.converters.tflite.operands import activated, as_output
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import floor_div, floor_mod
from onnx_ferry.graphs.building.idioms import flatten
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

_INT32 = np.dtype(np.int32)


def _scales(context: Context) -> tuple[Quantization, Quantization]:
    return context.input_quantization(0), context.input_quantization(1)


def _raw(op_type: str) -> Lowering:
    """For operators whose kernels don't look at scales."""
    return lambda context, a, b: context.op[op_type](a, b)


def _comparison(function: Callable[[Value, Value], Value]) -> Lowering:
    def rule(context: Context, a: Value, b: Value) -> Value:
        if a.dtype != b.dtype:
            raise FerryError(f"needs inputs of one type, got {a.type} and {b.type}")
        raw = a.dtype == np.int16 and context.node.op not in ("EQUAL", "NOT_EQUAL")
        if context.is_quantized() and not raw:
            first, second = _scales(context)
            a, b = widened(a, first.zero, 8, first.scale), widened(b, second.zero, 8, second.scale)
        return function(a, b)

    return rule


def _right_shift(a: Value, b: Value) -> Value:
    op, bits = a.builder.op, 8 * a.dtype.itemsize
    if a.dtype.kind not in "iu" or bits > 32:
        raise FerryError(f"needs integers of at most 32 bits, got {a.type}")
    divisor = op.Gather(2 ** np.arange(bits), op.Clip(b.astype(np.int64), 0, bits - 1))
    return floor_div(a.astype(np.int64), divisor).astype(a.dtype)


_SHORT_RULES: dict[str, Lowering] = {
    "ADD_N": lambda context, first, *others: functools.reduce(context.op.Add, others, first),
    "ATAN2": elementwise.atan2,
    "BITWISE_XOR": _raw("BitwiseXor"),
    "EQUAL": _comparison(lambda a, b: a == b),
    "FLOOR_DIV": floor_div,
    "FLOOR_MOD": floor_mod,
    "GREATER": _comparison(lambda a, b: a > b),
    "GREATER_EQUAL": _comparison(lambda a, b: a >= b),
    "LESS": _comparison(lambda a, b: a < b),
    "LESS_EQUAL": _comparison(lambda a, b: a <= b),
    "LOGICAL_AND": _raw("And"),
    "LOGICAL_OR": _raw("Or"),
    "MAXIMUM STABLEHLO_MAXIMUM": _raw("Max"),
    "MINIMUM STABLEHLO_MINIMUM": _raw("Min"),
    "NOT_EQUAL": _comparison(lambda a, b: a != b),
    "POW": _raw("Pow"),
    "RIGHT_SHIFT": _right_shift,
    "STABLEHLO_ADD": _raw("Add"),
    "STABLEHLO_MULTIPLY": _raw("Mul"),
}
RULES = RuleTable(_SHORT_RULES)


@RULES.add("ADD", "SUB")
def add(context: Context, a: Value, b: Value, *, activation: str, powers_of_two: bool) -> Value:
    combine = operator.add if context.node.op == "ADD" else operator.sub
    if not context.is_quantized():
        return activated(combine(a, b), activation)
    sources, target = _scales(context), context.output_quantization()
    exponents = [n for x in (*sources, target) if (n := power_of_two(x.scale)) is not None]
    if a.dtype == np.int16 and powers_of_two and len(exponents) == 3:
        lefts = [exponent - exponents[2] for exponent in exponents[:2]]
        if max(lefts) != 0 or min(lefts) < -31:
            raise FerryError("one input must have the output's scale, and the other no larger one")
        total = combine(*map(gemmlowp.shifted, (a, b), lefts))
        return as_output(context, total, target.step, activation)
    return as_output(context, *rounding_alike(combine, a, b, sources, target), activation)


@RULES.add("SQUARED_DIFFERENCE")
def squared_difference(context: Context, a: Value, b: Value) -> Value:
    if not context.is_quantized():
        return elementwise.square(a - b)
    if a.dtype != np.int8:
        raise FerryError(f"the runtime has no quantized kernel for {a.dtype}")
    a, b, step = on_one_scale(a, b, *_scales(context), 7)
    return as_output(context, elementwise.square(a - b), step * step)


@RULES.add("MUL")
def multiply(context: Context, a: Value, b: Value, *parts: Value, activation: str) -> list[Value]:
    if len(parts) == 2:  # Two complex numbers.
        return list(fourier.product((a, b), (parts[0], parts[1])))
    if parts:
        raise FerryError(f"takes two inputs, got {2 + len(parts)}")
    if not context.is_quantized():
        return [activated(a * b, activation)]
    (first, second), target = _scales(context), context.output_quantization()
    product, step = centred(a, first.zero) * centred(b, second.zero), first.step * second.step
    if a.dtype != target.dtype:  # From two int16 of the range -1..1, whatever their scales say.
        product, step = gemmlowp.shifted(gemmlowp.product(product, 2**16), -8), target.step
    return [as_output(context, product, step, activation)]


@RULES.add("DIV")
def divide(context: Context, a: Value, b: Value, *, activation: str) -> Value:
    """On quantized numbers, the dividend is raised to fill 32 bits and meets a reciprocal."""
    if not context.is_quantized():
        return activated(a / b, activation)
    op, (first, second), target = context.op, _scales(context), context.output_quantization()
    multiplier, last = fixed_point(first.step / (second.step * target.step))
    dividend = centred(a, first.zero) * op.Sign(centred(b, second.zero))
    inverse, inverse_shift = (
        flatten(op.Expand(tabulated(b, part, _INT32), op.Shape(dividend)))
        for part in (
            lambda q: gemmlowp.reciprocal(np.maximum(abs(q - second.zero), 1))[0],
            lambda q: gemmlowp.reciprocal(np.maximum(abs(q - second.zero), 1))[1],
        )
    )
    flat = flatten(dividend)
    length = gemmlowp.bit_length(op.Max(flat, -1 - flat))
    quotient, shift = gemmlowp.scaled(flat, inverse, length), inverse_shift - length + int(last)
    # For a tiny quotient, the kernel shifts by more than 31 bits, and processors count modulo 32.
    high = gemmlowp.product(quotient, multiplier).astype(np.int64)
    wrapped = floor_div(high, op.Gather(2 ** np.arange(32), op.Mod(shift - 31, 32)))
    wrapped = (wrapped + (high >= 0).astype(np.int64)).astype(np.int32)
    y = op.Where(shift > 62, wrapped, gemmlowp.scaled(quotient, multiplier, shift))
    y = as_output(context, y, target.step, activation)
    return context.builder.refine(y.reshape(op.Shape(dividend)), dividend.type.shape)


@RULES.add("SELECT", "SELECT_V2")
def select(context: Context, condition: Value, a: Value, b: Value) -> Value:
    """SELECT takes a vector to choose whole rows."""
    if context.node.op == "SELECT" and condition.ndim == 1 and a.ndim:
        condition = along(condition, 0, a.ndim)
    return elementwise.select(condition, a, b)
