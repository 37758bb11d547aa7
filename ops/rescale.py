"""Rescale: the fixed-point multiplication between the layers of a quantized network."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Final, Self

import numpy as np
import numpy.typing as npt
from onnx import TensorProto

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import after
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import (
    Array,
    DType,
    TensorType,
    as_dtype,
    element_code,
    normalize_axis,
)
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import choice, flag, integer
from onnx_ferry.ops.base import FerryOperator, Port
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch

MAX_SHIFT: Final = 63
_HALVINGS: Final = 0.5 ** np.arange(MAX_SHIFT + 1)
_OUTPUT_TYPES: Final = tuple(map(np.dtype, (np.int8, np.uint8, np.int16, np.uint16, np.int32)))


class Rescale(FerryOperator):
    """Multiplies integers by `multiplier / 2**shift`, exactly as TOSA's RESCALE does.

    For each element, with `shift` clamped to 0..63:

        v = x + bias - input_zero_point
        half = (1 << shift) >> 1
        if double_round and shift > 31:
            half += 2**30 if v >= 0 else -(2**30)
        y = clamp(((v * multiplier + half) >> shift) + output_zero_point, min, max)

    `v` wraps around in int32, or in int64 if `x` has that type; the rest wraps around in int64.
    `>>` rounds down. `multiplier`, `shift` and `bias` each hold one entry, or one a channel.

    A `multiplier` of doubles, which must be finite, says what LiteRT's FULLY_CONNECTED computes:
    `v * multiplier / 2**shift` in doubles, rounded to an integer with ties away from zero, takes
    the place of the shifted product.
    """

    input_ports = (
        Port("x", "T", "A tensor of any rank."),
        Port("multiplier", "M", "A vector of numerators.", rank=1),
        Port("shift", "Int8", "A vector of the powers of two to divide by.", rank=1),
        Port("bias", "Int32", "A vector to add first; `[0]` for none.", rank=1),
    )
    output_ports = (Port("y", "Y", "Of `output_type`, in the shape of `x`."),)
    type_variables: ClassVar = {
        "T": (*_OUTPUT_TYPES, np.dtype(np.int64)),
        "M": (np.dtype(np.int32), np.dtype(np.float64)),
        "Int32": (np.dtype(np.int32),),
        "Int8": (np.dtype(np.int8),),
        "Y": _OUTPUT_TYPES,
    }

    passed_attributes = ("input_zero_point", "output_zero_point", "min", "max")

    axis: int = integer(-1, "The channel axis. A scalar is one channel.")
    input_zero_point: int = integer(0, "Subtracted from `x`. Fits int32.")
    output_zero_point: int = integer(0, "Added after scaling. Fits int32.")
    output_type: int = choice(
        TensorProto.INT8,
        [*map(element_code, _OUTPUT_TYPES)],
        "The element type of `y`, as a `TensorProto.DataType`.",
    )
    double_round: int = flag("1: round at bit 31 first, as TensorFlow Lite's kernels do.")
    min: int | None = integer(None, "The least `y`. Absent: the type's least.")
    max: int | None = integer(None, "The largest `y`. Absent: the type's largest.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("input_zero_point", "output_zero_point"):
            if not -(2**31) <= getattr(self, name) < 2**31:
                raise FerryError(f"{name} must fit int32, got {getattr(self, name)}")
        (low, high), limits = self.bounds, np.iinfo(self.output_dtype)
        if not limits.min <= low <= high <= limits.max:
            raise FerryError(
                f"min and max must be in order and fit {self.output_dtype}, got {low} and {high}"
            )

    @property
    def output_dtype(self) -> DType:
        return as_dtype(self.output_type)

    @property
    def bounds(self) -> tuple[int, int]:
        """`min` and `max`, with their defaults."""
        limits = np.iinfo(self.output_dtype)
        return (
            limits.min if self.min is None else self.min,
            limits.max if self.max is None else self.max,
        )

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        x, *vectors = inputs
        if self.double_round and vectors[0].dtype != np.int32:
            raise FerryError(f"double_round needs an int32 multiplier, got {vectors[0]}")
        shape = None if x.shape is None else x.shape or (1,)
        channels = None if shape is None else shape[normalize_axis(self.axis, len(shape))]
        for port, vector in zip(self.input_ports[1:], vectors, strict=True):
            if isinstance(channels, int) and vector.size not in (None, 1, channels):
                raise FerryError(
                    f"{port.name} must hold one entry, or one for each channel along axis "
                    f"{self.axis} of {x}; got {vector}"
                )
        return [TensorType(self.output_dtype, x.shape)]

    def launch(self, inputs: Sequence[TensorType]) -> Launch | None:
        if inputs[1].dtype != np.int32:
            return None
        variant = Type.of(inputs[0].dtype), self.output_dtype.itemsize, bool(self.double_round)
        zero_points = self.input_zero_point, self.output_zero_point
        return launch("rescale", variant, self.axis, *zero_points, *self.bounds)

    def pointwise_input(self, inputs: Sequence[TensorType]) -> int:
        return 0

    def transposed(self, perm: tuple[int, ...]) -> Self:
        return replace(self, axis=perm.index(self.axis % len(perm)))

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        multiplier, shift, bias = (
            np.array([[known.low], [known.high]]) if v.constant is None else v.constant[None]
            for v, known in zip(inputs[1:], ranges[1:], strict=True)
        )
        centred = ranges[0] - self.input_zero_point
        if not (centred + ranges[3]).fits(np.promote_types(inputs[0].dtype, np.int32)):
            return Range(*self.bounds)
        # By channel, at each corner of what is not constant.
        v = np.add.outer(np.array([centred.low, centred.high], float), bias)[..., None, None, :]
        products = v * multiplier[:, None]
        if not np.abs(products).max(initial=0) < 2**62:
            return Range(*self.bounds)
        y = Range.of_array(products * _HALVINGS[shift.clip(0, MAX_SHIFT)])
        rounded = Range(math.floor(y.low), math.ceil(y.high)) + self.output_zero_point
        return rounded.within(Range(*self.bounds))

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        x, *vectors = inputs
        builder, op = x.builder, x.builder.op
        behind = op.Shape(op.Shape(x, start=after(self.axis)))
        column = builder.vector(-1, op.ConstantOfShape(behind, value=np.ones(1, np.int64)))
        multiplier, shift, bias = (vector.reshape(column) for vector in vectors)
        shift = op.Clip(shift, 0, MAX_SHIFT)

        wide = np.int64 if x.dtype == np.int64 else np.int32
        before = builder.attribute("input_zero_point", self.input_zero_point)
        zero = builder.attribute("output_zero_point", self.output_zero_point)
        low, high = (
            builder.constant(np.int64(bound))
            if getattr(self, name) is None
            else builder.attribute(name, bound)
            for name, bound in zip(("min", "max"), self.bounds, strict=True)
        )
        v = (x.astype(wide) + (bias.astype(wide) - before.astype(wide))).astype(np.int64)
        if multiplier.dtype == np.float64:
            scale = multiplier * op.Gather(_HALVINGS, shift.astype(np.int64))
            y = _scaled_in_doubles(v, scale, low - zero, high - zero) + zero
        else:
            y = op.Clip(self._scaled(v, multiplier, shift, zero), low, high)
        # The reshape fails if a vector was longer than a channel axis of size 1.
        return [self.shaped(y.astype(self.output_dtype).reshape(op.Shape(x)), inputs)]

    def _scaled(self, v: Value, multiplier: Value, shift: Value, zero: Value) -> Value:
        builder, op = v.builder, v.builder.op
        rounds_twice, shift = shift.astype(np.int64) > 31, shift.astype(np.uint64)
        half = _shift_right(op.BitShift(1, shift, direction="LEFT"), 1).astype(np.int64)
        product = v * multiplier.astype(np.int64)
        if self.double_round:
            nudge = rounds_twice.astype(np.int64) * 2**30
            half = (half + nudge) - (v < 0).astype(np.int64) * (nudge + nudge)
        # Only unsigned integers can be shifted, so 2**63 is added before and taken off after.
        lifted = (product + (half + np.iinfo(np.int64).min)).astype(np.uint64)
        lift = _shift_right(builder.constant(np.uint64(2**63)), shift).astype(np.int64)
        return _shift_right(lifted, shift).astype(np.int64) + (zero - lift)


def _scaled_in_doubles(v: Value, scale: Value, *bounds: Value) -> Value:
    product = v.builder.op.Clip(
        v.astype(np.float64) * scale, *(x.astype(np.float64) for x in bounds)
    )
    # Casts truncate, so the two differ by one more from a half on.
    return (product + product).astype(np.int64) - product.astype(np.int64)


def fixed_point(scale: npt.ArrayLike) -> tuple[Array, Array]:
    """The nearest `multiplier / 2**shift` with a multiplier of 31 bits, for each real number.

    Ties round away from zero, and what is below 2**-32 becomes 0, as in TensorFlow Lite.
    """
    real = np.asarray(scale, np.float64)
    if not np.isfinite(real).all():
        raise FerryError("the scales give a factor that is not finite")
    fraction, exponent = np.frexp(np.minimum(np.abs(real), 2**31 - 1))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    multiplier, shift = (multiplier >> carry) * np.sign(real), 31 - exponent - carry
    lost = shift > 62
    return np.where(lost, 0, multiplier).astype(np.int64), np.where(lost, 31, shift)


def _shift_right(x: Value, bits: Value | int) -> Value:
    return x.builder.op.BitShift(x, bits, direction="RIGHT")
