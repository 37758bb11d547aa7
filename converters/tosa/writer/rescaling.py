"""Rescale and the table lookups."""

import math
from typing import Final

import numpy as np

from onnx_ferry.converters.common.quantization import nearest_multipliers
from onnx_ferry.converters.tosa.writer import multipliers
from onnx_ferry.converters.tosa.writer.convolutions import is_layer, with_bias
from onnx_ferry.converters.tosa.writer.instructions import (
    Lowerings,
    elementwise,
    is_int48,
    marked,
    tosa,
)
from onnx_ferry.converters.tosa.writer.unsigned import halves_swapped
from onnx_ferry.graphs.decompositions.steps import known, reshaped, sliced, transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.types.permutations import inverse
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.rescale import MAX_SHIFT, Rescale

ARRANGE, FUSE, SELECT = Lowerings(), Lowerings(), Lowerings()

_INT32: Final = np.dtype(np.int32)
_TAKE: Final = BatchGather(axis=0, batch_dims=0)
_PASSING: Final = ("Concat", "Reshape", "Transpose")


@ARRANGE.add(*(like.Rescale(like[name]().called("step"), ...) for name in _PASSING))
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
    operator, fits = node.operator, [_fits_int32(x) for x in (a, b)]
    assert isinstance(operator, Rescale)
    if node.operands[0].dtype != np.int64 or not all(fits) or not node.number(shift):
        return None
    y = elementwise("MUL", a.astype(np.int32), b.astype(np.int32), extra=[shift])
    return node.again(y, node.operands[1], np.zeros(1, np.int8), node.operands[3])[0]


def _fits_int32(x: Value) -> bool:
    if x.constant is None:
        return np.can_cast(x.dtype, np.int32)
    return np.array_equal(x.constant, x.constant.astype(np.int32))


@SELECT.add("Rescale")
def rescale(node: Node) -> Value:
    operator, (x, multiplier, shift, bias) = node.operator, node.operands
    assert isinstance(operator, Rescale)
    axis = operator.axis % max(x.ndim, 1)
    if axis < x.ndim - 1 and any(v.type.size != 1 for v in (multiplier, shift, bias)):
        perm = (*range(axis), *range(axis + 1, x.ndim), axis)
        (y,) = node.again(transposed(x, perm), multiplier, shift, bias, axis=-1)
        return transposed(y, inverse(perm))

    if x.dtype == np.int64 and x.ir.is_graph_input() and len(x.ir.uses()) == 1:
        marked(x, "INT48")
    x, input_zero = _biased(x, bias - operator.input_zero_point)
    dtype, zero = operator.output_dtype, operator.output_zero_point
    is_direct = zero == 0 or (dtype == np.int8 and -128 <= zero <= 127)
    double_round = bool(operator.double_round)
    if multiplier.dtype == np.float64:
        scale = known(multiplier, "a real multiplier") * 0.5 ** known(shift, "its shift")
        *found, is_exact = nearest_multipliers(scale, *(end - zero for end in operator.bounds))
        multiplier, shift = map(node.builder.constant, found)
        if not is_exact:
            node.warn("no RESCALE rounds as its doubles do; a result near a tie may be 1 off")
    y = _scaled(
        x,
        input_zero,
        multiplier,
        node.op.Clip(shift, 0, MAX_SHIFT),
        double_round,
        *((dtype, zero) if is_direct else (_INT32, 0)),
    )
    low, high = operator.bounds
    if not is_direct:  # Clamped first, so that the sum can't overflow.
        ends = np.clip([low - zero, high - zero], -(2**31), 2**31 - 1).astype(np.int32)
        return (node.op.Clip(y, *ends) + zero).astype(dtype)
    return node.op.Clip(y, low, high)


def _biased(x: Value, bias: Value) -> tuple[Value, int]:
    """`x + bias`, as a tensor and the zero point that RESCALE can take off it."""
    if bias.constant is not None and len({*bias.constant.tolist()}) == 1:
        zero = -int(bias.constant[0])
        if zero == 0 or (x.dtype == np.int8 and -128 <= zero <= 127):
            return x, zero
    if (fused := with_bias(x, bias)) is not None:
        return fused, 0
    return _in_32_bits(x) + _spread(bias), 0


def _scaled(
    x: Value, x_zero: int, multiplier: Value, shift: Value, twice: bool, dtype: DType, zero: int
) -> Value:
    """RESCALE is defined only while the result stays below 2**29 or so before it is clamped."""
    if multiplier.constant is not None and shift.constant is not None:
        form = multipliers.normalized(multiplier.constant, shift.constant, twice)
        twice &= bool((shift.constant > 31).any())
        if is_int48(x) and not twice and (short := multipliers.shortened(*form)) is not None:
            return _rescale(x, *short, 0, dtype, zero)
        least_shift = min(8 * x.dtype.itemsize + 1, 32) if dtype == _INT32 else 2
        if form[1].min() >= least_shift and (form[0] >= 0).all():
            x = _in_32_bits(x) if x.dtype == np.int64 else x
            return _rescale(x, *form, x_zero, dtype, zero, twice)
    x = _in_32_bits(x)
    y = multipliers.product(x - x_zero if x_zero else x, _spread(multiplier), _spread(shift), twice)
    if dtype == _INT32:
        return y
    limits = np.iinfo(dtype)
    y = y.builder.op.Clip(y, limits.min - zero, limits.max - zero)
    return (y + zero if zero else y).astype(dtype)


def _rescale(
    x: Value,
    multiplier: Array,
    shift: Array,
    x_zero: int,
    dtype: DType,
    zero: int,
    twice: bool = False,
) -> Value:
    zeros = x.builder.constant(np.array([x_zero], x.dtype))
    return tosa(
        "RESCALE",
        x,
        multiplier,
        shift.astype(np.int8),
        marked(zeros, "INT48") if is_int48(x) else zeros,
        np.array([zero], dtype),
        dtype=dtype,
        scale32=multiplier.dtype == np.int32,
        rounding_mode="DOUBLE_ROUND" if twice else "SINGLE_ROUND",
        per_channel=multiplier.size > 1,
    )


def to_int32(sums: Value) -> Value:
    """INT48 sums, which must fit."""
    return _rescale(sums, np.array([4], np.int16), np.array([2]), 0, _INT32, 0)


def _in_32_bits(x: Value) -> Value:
    if x.dtype == np.int64 and not is_int48(x):  # Unlike a Cast, this makes sure that it fits.
        return x.builder.op.Max(x, -(2**31)).astype(np.int32)
    return x.astype(np.int32)


def _spread(vector: Value) -> Value:
    return reshaped(vector, []) if vector.type.size == 1 else vector


@SELECT.add("TableLookup")
def table(node: Node) -> Value:
    entries, x = node.operands
    if x.dtype == entries.dtype == np.int8:
        return tosa("TABLE", x, halves_swapped(entries))
    places = x.astype(np.int32) + 2 ** (8 * x.dtype.itemsize - 1)
    (y,) = node.builder.apply(_TAKE, [halves_swapped(entries), places])
    return y


@SELECT.add("InterpolatedLookup")
def interpolated_table(node: Node) -> Value:
    entries, x = node.operands
    return tosa("TABLE", x, entries, dtype=np.int32)
