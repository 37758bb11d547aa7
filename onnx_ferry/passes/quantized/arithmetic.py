"""Element-wise arithmetic, sums, Softmax and the normalizations, in integers."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.fixed import WIDE, Fixed
from onnx_ferry.passes.quantized.movement import movable
from onnx_ferry.passes.quantized.tracing import Rule, Tracer, interpolated

_ONE: Final = 2**15
_EXP_RANGE: Final = 22
"""Below the negative of this, the exponential is less than half of `_ONE**-2`."""


def add(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    combine = operator.sub if node.op_type == "Sub" else operator.add
    total: Fixed = functools.reduce(combine, map(tracer.fixed, node.operands))
    return total


def multiply(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    a, b = sorted(map(tracer.fixed, node.operands), key=lambda x: x.real is not None)
    return a * b if (factor := b.real) is None else _times(a, factor)


def square(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    if (tracer.real(node.operands[1]) != 2).any():
        raise FerryError("only a square has an integer form")
    x = tracer.fixed(node.operands[0]).within(_ONE)
    return x * x


def divide(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    a, b = map(tracer.fixed, node.operands)
    if (divisor := b.real) is not None and divisor.all():
        return _times(a, 1 / divisor)
    column = tracer.column(node.operands[1])
    if column is None or np.abs(column[1][column[1] != 0]).min(initial=b.limit) < b.limit / 512:
        raise FerryError("the divisor may be too small for fixed point")
    a, b = a.filling(2 * WIDE), b.within(_ONE)
    is_zero = b.values == 0
    infinite = node.op.Clip(a.values, -1, 1) * 2**30
    quotient = node.op.Where(is_zero, infinite, a.values / node.op.Where(is_zero, 1, b.values))
    scale = a.grid.step / b.grid.step
    return Fixed.centred(quotient, scale, a.error / b.grid.step + scale)


def _times(x: Fixed, factor: Array) -> Fixed:
    """Positive factors along one axis only change the scale."""
    if (factor > 0).all() and x.is_by_channel(factor):
        return x.scaled(factor)
    return x * Fixed.constant(x.values.builder, factor)


def prelu(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    x = tracer.fixed(node.operands[0]).within(WIDE)
    slope = (
        tracer.real(node.operands[1]) if node.operands[1:] else np.array(node.attributes["alpha"])
    )
    positive, negative = (x.holding(node.op[name](x.values, 0)) for name in ("Max", "Min"))
    return positive + negative * Fixed.constant(y.builder, slope)


def reduction(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    operand, *given = node.operands
    axes = range(2, operand.ndim) if "Pool" in node.ir.op_type else range(operand.ndim)
    stated = [int(axis) for item in given for axis in tracer.real(item)]
    if not stated and node.attributes.get("noop_with_empty_axes"):
        return tracer.fixed(operand, grid)
    if node.op_type == "GlobalMaxPool":
        x = movable(tracer, operand, grid)
        return x.holding(node.op.ReduceMax(x.values, axes))
    total = _sum(tracer.fixed(operand), stated or axes)
    total = total.holding(total.values.reshape(y.static_shape))
    count = math.prod(operand.static_shape[axis] for axis in stated or axes)
    return total if node.op_type == "ReduceSum" else total.scaled(1 / count)


def _sum(x: Fixed, axes: Sequence[int]) -> Fixed:
    count = math.prod(x.values.static_shape[axis] for axis in axes)
    x = x.within(2**30 // count)
    total = x.values.builder.op.ReduceSum(x.values, axes)
    return x.holding(total, error=x.error * count)


def softmax(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    op, axes = node.op, [node.attributes["axis"]]
    x = tracer.fixed(node.operands[0]).within(WIDE)
    half = math.ceil(min(_EXP_RANGE / x.grid.step / 2, WIDE))
    below = op.Max(x.values - op.ReduceMax(x.values, axes), -2 * half)
    # The table spans the differences that matter, from -2 * half to 0.
    span = Quantization.of(np.int16, half * x.grid.step / (_ONE - 1))
    places = x.holding(below, zero=-half).on(span)
    exponents = (np.linspace(-_ONE, _ONE, 513) - (_ONE - 1)) * span.step
    # Its root is tabulated, because a long tail of small powers adds up.
    roots = interpolated(places.values, np.exp(exponents.clip(max=1) / 2)).within(_ONE)
    powers = roots * roots
    # The coarser the total, the more bits the quotient has, which a flat distribution needs.
    step = min(grid.step, 2**-8) if grid else 2**-8
    unit = min(max(2**-23 / step, y.static_shape[axes[0]] / WIDE), 2**-6)
    shares = powers.values / _sum(powers, axes).on(Quantization.of(np.int32, unit)).values
    scale = powers.grid.step / unit
    return Fixed.centred(shares, scale, x.error * step * 2**8 + scale).bounded(1)


def _standardized(x: Fixed, axes: Sequence[int], epsilon: float) -> Fixed:
    """Each group is first divided by its largest deviation, so that any variance keeps its bits."""
    op, count = x.values.builder.op, math.prod(x.values.static_shape[axis] for axis in axes)
    mean = _sum(x, axes).scaled(1 / count)
    is_coarse = x.is_uniform and x.limit / x.grid.step <= _ONE // 2
    x = x.filling(_ONE // 2 if is_coarse else WIDE)
    centred = x.values - mean.on(x.grid).values
    noise = math.sqrt(epsilon) / x.grid.step
    if noise > (_ONE if is_coarse else 2 * WIDE):
        raise FerryError("its epsilon outweighs every variance")
    largest = op.Max(op.ReduceMax(op.Abs(centred), axes), max(math.ceil(noise), 1))
    if is_coarse:
        unit, floor = centred * _ONE / largest, round(noise * _ONE) / largest
    else:  # Only the bits that a group's deviations don't need are dropped.
        step = largest / _ONE + 1
        largest /= step
        unit, floor = centred / step * _ONE / largest, round(noise) / step * _ONE / largest
    unit, floor = (assume(item, Range(-_ONE, _ONE)) for item in (unit, floor))
    squares = Fixed.centred(unit * unit, 1).on(Quantization.of(np.int32, 2 * count))
    variance = op.ReduceSum(squares.values, axes) + floor * floor / 2  # Half of it, to fit.
    root = variance / _ONE + _ONE // 2
    for _ in range(min(count.bit_length() // 2 + 3, 13)):  # Newton's steps, which stay above 0.
        root = (root + variance / root) / 2
    limit = math.sqrt(count)
    return Fixed.centred(unit * _ONE / root, math.sqrt(0.5) / _ONE, limit / _ONE).bounded(limit)


def normalization(tracer: Tracer, node: Node, y: Value, grid: Quantization | None) -> Fixed:
    (operand, *parameters), settings = node.operands, node.attributes
    if y is not node.output or settings.get("training_mode"):
        raise FerryError("its statistics have no integer form")
    x, (scale, *bias) = tracer.fixed(operand), map(tracer.fixed, parameters[:2])
    if node.op_type == "LayerNormalization":
        x = _standardized(x, range(settings["axis"] % y.ndim, y.ndim), settings["epsilon"])
        return sum(bias, x * scale)
    if node.op_type == "BatchNormalization":
        gain, offset, mean, variance = map(tracer.real, parameters)
        gain = gain / np.sqrt(variance + settings["epsilon"])
        scale, *bias = (Fixed.constant(y.builder, item) for item in (gain, offset - mean * gain))
    elif node.op_type == "InstanceNormalization":
        x = _standardized(x, range(2, y.ndim), settings["epsilon"])
    else:
        x = x.within(WIDE)
        groups = x.values.reshape([y.static_shape[0], settings["num_groups"], -1])
        x = _standardized(x.holding(groups), [2], settings["epsilon"])
        x = x.holding(x.values.reshape(y.static_shape))
    scale, *bias = (item.within(WIDE) for item in (scale, *bias))
    scale, *bias = (v.holding(v.values.reshape([-1, *[1] * (y.ndim - 2)])) for v in (scale, *bias))
    return sum(bias, x * scale)


RULES: Final[dict[str | None, Rule]] = {
    **dict.fromkeys(("Add", "Sub", "Sum"), add),
    **dict.fromkeys(("LeakyRelu", "PRelu"), prelu),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceSum"), reduction),
    **{f"{kind}Normalization": normalization for kind in ("Batch", "Group", "Instance", "Layer")},
    "Div": divide,
    "Mul": multiply,
    "Pow": square,
    "Softmax": softmax,
}
