"""Rescale and the table lookups."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common import quantization
from onnx_ferry.converters.common.lookups import tabulated
from onnx_ferry.converters.common.quantization import misrounded, nearest_multipliers, round_away
from onnx_ferry.converters.tosa.quantization import halves_swapped
from onnx_ferry.converters.tosa.writer import multipliers
from onnx_ferry.converters.tosa.writer.convolutions import is_layer, with_bias
from onnx_ferry.converters.tosa.writer.instructions import (
    INT32,
    Lowerings,
    elementwise,
    is_int48,
    made_by,
    marked,
    require_int32,
    tosa,
)
from onnx_ferry.graphs.decompositions.allowance import spend, unrolled
from onnx_ferry.graphs.decompositions.steps import along, known, reshaped, sliced, transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.permutations import inverse, with_last
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.rescale import MAX_SHIFT, Rescale

ARRANGE, FUSE, SELECT = Lowerings(), Lowerings(), Lowerings()

_INT32: Final = np.dtype(np.int32)
_TAKE: Final = BatchGather(axis=0, batch_dims=0)
_PASSING: Final = ("Concat", "Reshape", "Transpose")
_MOVED = [like.Rescale(like[name]().called("step"), ...) for name in _PASSING]


@ARRANGE.add(*_MOVED)
@FUSE.add(*_MOVED)
def join_the_layer(node: Node, step: Node) -> Value | None:
    """Sums are rescaled before they are moved: an NPU fuses that, and TOSA moves no INT48."""
    (y, *vectors), x = node.operands, step.operands[0]
    if not y.ndim or not _comes_from_layer(node, x):
        return None
    axis, per_channel = node.attributes["axis"] % y.ndim, any(v.type.size != 1 for v in vectors)
    if step.op_type == "Transpose":
        return step.again(node.again(x, *vectors, axis=step.attributes["perm"][axis])[0])[0]
    if step.op_type == "Reshape":
        keeps_channels = x.shape[-1] == y.shape[axis] == math.prod(y.static_shape[axis:])
        if per_channel and not keeps_channels:
            return None
        return node.again(x, *vectors, axis=-1)[0].reshape(y.static_shape)
    if step.attributes["axis"] % y.ndim != axis:
        return None
    parts, start = [], 0
    for part in step.operands:
        stop = start + part.static_shape[axis]
        own = (v if v.type.size == 1 else sliced(v, 0, start, stop) for v in vectors)
        parts.append(node.again(part, *own)[0])
        start = stop
    return node.op.Concat(*parts, axis=axis)


def _comes_from_layer(node: Node, x: Value) -> bool:
    while (step := node.producer(x)) is not None and step.op_type in _PASSING:
        x = step.operands[0]
    return is_layer(x)


_PRODUCT = like.Mul(like.Cast("a"), like.Cast("b") | constant("b"))


@FUSE.add(
    like.Rescale(_PRODUCT, 1, constant("shift"), 0, input_zero_point=0, double_round=0), shared=True
)
def shifted_product(node: Node, a: Value, b: Value, shift: Value) -> Value | None:
    """An int64 product of two int32, which TOSA's MUL shifts back into 32 bits."""
    if node.operands[0].dtype != np.int64 or not 0 < (node.number(shift) or 0) < MAX_SHIFT:
        return None
    if not all(x.dtype.kind in "iu" and range_of(x) in INT32 for x in (a, b)):
        return None
    y = multipliers.product(a.astype(np.int32), b.astype(np.int32), _spread(shift), False)
    return node.again(y, node.operands[1], np.zeros(1, np.int8), node.operands[3])[0]


@FUSE.add(like.Rescale("x", *map(constant, ("multiplier", "shift", "bias")), double_round=0))
def bias_of_whole_steps(
    node: Node, x: Value, multiplier: Value, shift: Value, bias: Value
) -> Sequence[Value] | None:
    """It joins the result's zero point, since an NPU's RESIZE can only shift its sums."""
    factor, bits, offset = map(node.number, (multiplier, shift, bias))
    if not made_by(x, "RESIZE") or not isinstance(factor, int) or bits is None or not offset:
        return None
    steps, rest = divmod(factor * int(offset), 2 ** int(np.clip(bits, 0, MAX_SHIFT)))
    if rest or abs(steps) > 255 or node.attributes["input_zero_point"] or abs(offset) > 2**30:
        return None
    zero = node.attributes["output_zero_point"] + steps
    return node.again(x, multiplier, shift, bias * 0, output_zero_point=zero)


@SELECT.add("Rescale")
def rescale(node: Node, x: Value, multiplier: Value, shift: Value, bias: Value) -> Value:
    operator = node.operator
    assert isinstance(operator, Rescale)
    axis = operator.axis % max(x.ndim, 1)
    if multiplier.constant is None and multiplier.dtype == np.int32 and bias.type.size == 1:
        rank = max(x.ndim, 1)  # No RESCALE takes it, and a MUL broadcasts along any axis.
        multiplier, shift = along(multiplier, axis, rank), along(shift.astype(_INT32), axis, rank)
    elif axis < x.ndim - 1 and any(v.type.size != 1 for v in (multiplier, shift, bias)):
        perm = with_last(axis, x.ndim)
        (y,) = node.again(transposed(x, perm), multiplier, shift, bias, axis=-1)
        return transposed(y, inverse(perm))

    if x.dtype == np.int64 and x.ir.is_graph_input() and len(x.ir.uses()) == 1:
        marked(x, "INT48")
    if multiplier.dtype == np.float64:
        return _as_in_doubles(node, operator)
    x, input_zero = _biased(x, bias - operator.input_zero_point)
    dtype, zero = operator.output_dtype, operator.output_zero_point
    is_direct = zero == 0 or (dtype == np.int8 and -128 <= zero <= 127)
    y = _scaled(
        x,
        input_zero,
        multiplier,
        node.op.Clip(shift, 0, MAX_SHIFT),
        bool(operator.double_round),
        *((dtype, zero) if is_direct else (_INT32, 0)),
    )
    low, high = operator.bounds
    if not is_direct:  # Clamped first, so that the sum can't overflow.
        ends = np.clip([low - zero, high - zero], INT32.low, INT32.high).astype(np.int32)
        return (node.op.Clip(y, *ends) + zero).astype(dtype)
    return node.op.Clip(y, low, high)


def _as_in_doubles(node: Node, operator: Rescale) -> Value:
    """By the nearest multipliers, and a choice for each of the few sums that they miss."""
    (x, reals, shift, bias), zero = node.operands, operator.output_zero_point
    factors = known(reals, "a real multiplier") * 0.5 ** known(shift, "its shift").clip(
        0, MAX_SHIFT
    )
    reach = range_of(node.output) - zero
    spend(x, "steps to check", entries=(reach.high - reach.low) * factors.size)
    found = nearest_multipliers(factors, reach.low, reach.high)[:2]
    v, input_zero = _biased(x, bias - operator.input_zero_point)
    misses = [
        misrounded(*numbers, reach.low, reach.high) if numbers[1] else np.zeros(0, np.int64)
        for numbers in zip(factors, *found, strict=True)
    ]
    count = max(map(len, misses))
    v = _in_32_bits(v) if count or v.dtype == np.int64 else v
    (y,) = node.again(v, *found, np.zeros(1, np.int32), input_zero_point=input_zero)
    for index in unrolled(x, count, "near ties", nodes=2):
        sums = np.array([item[index] if index < len(item) else 0 for item in misses])
        right = (round_away(sums * factors) + zero).clip(*operator.bounds).astype(y.dtype)
        places, results = (
            _spread(node.builder.constant(item)) for item in (np.int32(sums + input_zero), right)
        )
        y = node.op.Where(v == places, results, y)
    return y


def _biased(x: Value, bias: Value) -> tuple[Value, int]:
    """`x + bias`, as a tensor and the zero point that RESCALE can take off it."""
    if bias.constant is not None and len({*bias.constant.tolist()}) == 1:
        zero = -int(bias.constant[0])
        if zero == 0 or (x.dtype == np.int8 and -128 <= zero <= 127):
            return x, zero
    if (fused := with_bias(x, bias)) is not None:
        return fused, 0
    if x.dtype == np.int64:
        require_int32(range_of(x) + range_of(bias))
    is_widened = any(item.dtype == np.int8 for item in made_by(x, "RESCALE")[:1])
    if is_widened and bias.constant is not None:
        bias = multipliers.from_bytes(bias, range_of(bias).magnitude / np.arange(1, 256))
    return _in_32_bits(x) + _spread(bias), 0


def _scaled(
    x: Value, x_zero: int, multiplier: Value, shift: Value, twice: bool, dtype: DType, zero: int
) -> Value:
    """RESCALE takes an int32 only below `2**(shift - 1)`, and an INT48 if the result fits int32."""
    op = x.builder.op
    if multiplier.constant is not None and shift.constant is not None:
        factors, bits = multipliers.normalized(multiplier.constant, shift.constant, twice)
        twice &= bool((shift.constant > 31).any())
        is_shift = x.dtype == dtype == _INT32 and factors.tolist() == [2**30] and not twice
        if is_shift and 30 < bits[0] < 62 and len(x.ir.uses()) > 1:  # No NPU could fuse a RESCALE.
            places = x.builder.constant(np.int32(bits[0] - 30))
            return elementwise("ARITHMETIC_RIGHT_SHIFT", x, places, round=True)
        size = (range_of(x) - x_zero).magnitude
        short = multipliers.shortened(factors, bits) if is_int48(x) and not twice else None
        if short is not None and (float(size) * factors * 0.5**bits).max() < INT32.high:
            return multipliers.rescale(x, *short, 0, dtype, zero)
        x = _in_32_bits(x) if x.dtype == np.int64 else x
        if bits.min() >= 2 and (factors >= 0).all():
            limits = np.minimum(1 << bits - 1, 2**31) - 1
            if size <= limits.min() or bits.min() > 31:
                return multipliers.rescale(x, factors, bits, x_zero, dtype, zero, twice)
            if dtype != _INT32 and ((factors >= 2**18) | (bits > 31)).all() and not twice:
                limit = _spread(x.builder.constant(limits.astype(np.int32)))  # The rest saturates.
                v = _in_32_bits(x) - x_zero if x_zero else _in_32_bits(x)
                return multipliers.rescale(
                    op.Min(op.Max(v, -1 - limit), limit), factors, bits, 0, dtype, zero
                )
    x = _in_32_bits(x)
    y = multipliers.product(x - x_zero if x_zero else x, _spread(multiplier), _spread(shift), twice)
    if dtype == _INT32:
        return y
    return quantization.rescale(y, 1, 0, dtype, output_zero_point=zero)


def to_int32(sums: Value) -> Value:
    require_int32(range_of(sums))
    y = multipliers.rescale(sums, np.array([4], np.int16), np.array([2]), 0, _INT32, 0)
    return assume(y, range_of(sums))


def _in_32_bits(x: Value) -> Value:
    require_int32(range_of(x))
    return x.astype(np.int32)


def _spread(vector: Value) -> Value:
    return reshaped(vector, []) if vector.type.size == 1 else vector


@ARRANGE.add(like.TableLookup(constant("entries"), "x"))
def table_of_widened_bytes(node: Node, entries: Value, x: Value) -> Value | None:
    if x.dtype != np.int8 or entries.dtype != _INT32:
        return None
    numbers = known(entries, "the table").astype(np.int64)
    if (zero := multipliers.zero_point_for(numbers)) is None:
        return None
    y = tabulated(x, lambda index: numbers[index] + zero, x.dtype)
    return quantization.rescale(y, 1, 0, input_zero_point=zero)


@SELECT.add("TableLookup")
def table(node: Node, entries: Value, x: Value) -> Value:
    if x.dtype == entries.dtype == np.int8:
        return tosa("TABLE", x, halves_swapped(entries))
    is_wide = entries.dtype in (np.int16, np.int32)
    if x.dtype == np.int8 and is_wide and entries.constant is not None:
        return _by_bytes(node, entries.constant, x)
    places = x.astype(np.int32) + 2 ** (8 * x.dtype.itemsize - 1)
    (y,) = node.builder.apply(_TAKE, [halves_swapped(entries), places])
    return y


def _by_bytes(node: Node, entries: Array, x: Value) -> Value:
    """A TABLE for each byte of the entries. An NPU gathers slowly, or not at all."""

    def byte(place: int) -> Value:
        zero = 0 if place == entries.itemsize - 1 else -128  # Only the highest has a sign.
        (y,) = node.again(((entries >> 8 * place) + zero).astype(np.int8), x)
        return quantization.rescale(y, 256 ** (place % 2), 0, input_zero_point=zero)

    low = byte(1) + byte(0)
    if entries.itemsize == 2:
        return quantization.rescale(low, 1, 0, entries.dtype)
    return (byte(3) + byte(2)) * 2**16 + low


@SELECT.add("InterpolatedLookup")
def interpolated_table(node: Node, entries: Value, x: Value) -> Value:
    """TOSA's TABLE takes only neighbours whose difference fits int16."""
    slopes = range_of(entries) - range_of(entries)
    if entries.constant is not None:
        slopes = Range.of_array(np.diff(entries.constant.astype(np.int32)))
    if not slopes.fits(entries.dtype):
        return InterpolatedLookup().body(node.operands)[0]
    return tosa("TABLE", x, entries, dtype=np.int32)
