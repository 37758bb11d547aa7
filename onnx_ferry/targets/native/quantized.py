"""Quantizing, Rescale and the lookups as terms, in the narrowest arithmetic that is exact."""

from collections.abc import Callable
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, f32, f64, i16, i32, i64, u8, unsigned
from onnx_ferry.ops.kernels.rounding import Halves, offsets, rounded
from onnx_ferry.ops.rescale import MAX_SHIFT, Rescale
from onnx_ferry.targets.native.terms import TYPES, Term, constant

_NUDGE: Final = 2**30
_SMALL: Final = 2**24
"""Bounds within this leave room to compute past them in int32."""
_FRACTION_BITS: Final = 21
_ROUNDER: Final = 1.5 * 2**23
"""Adding it rounds a small float to an integer, which the sum's low bits then hold."""


def quantized(x: Term, scale: Term, zero: Term, type: Type) -> Term:
    """As in onnxruntime, a NaN gives the least integer."""
    is_one = scale.op == "constant" and bool((scale.leaf == 1).all())
    steps, (least, largest) = x if is_one else x / scale, type.limits
    steps = (steps > least - largest).select(steps, least - largest)
    bits = (steps + _ROUNDER).apply("view", type=i32)
    offset = int(np.float32(_ROUNDER).view(np.int32))
    y = bits + _with(zero, lambda zero: zero - offset)
    return y.clamp(least, largest).to(type)


def dequantized(x: Term, scale: Term, zero: Term, type: Type) -> Term:
    is_centred = zero.op == "constant" and not zero.leaf.any()
    return (x.to(i32) if is_centred else x.to(i32) - _with(zero, lambda x: x)).to(f32) * scale


def _with(zero: Term, function: Callable[[Any], Any]) -> Term:
    """Of a zero point in int32, at once if that is a constant."""
    if zero.op == "constant":
        return constant(np.asarray(function(zero.leaf.astype(np.int32))))
    return function(zero.to(i32))  # type: ignore[no-any-return]


def rescaled(operator: Rescale, x: Term, multiplier: Array, shift: Array, bias: Array) -> Term:
    """The arrays are scalars, or broadcast along the channel axis."""
    offset, wide = bias.astype(np.int64) - operator.input_zero_point, i64 if x.type == i64 else i32
    if x.range.magnitude + int(np.abs(offset).max()) < 2**31:
        wide = i32
    v = x.to(wide) + offset if offset.any() else x.to(wide)
    shift = np.minimum(np.maximum(shift, 0), MAX_SHIFT).astype(np.int64)
    zero, (low, high) = operator.output_zero_point, operator.bounds
    twice = bool(operator.double_round and shift.max() > 31)
    if multiplier.dtype.kind == "f":
        y = _in_doubles(v, multiplier * 0.5**shift, low - zero, high - zero)
    else:
        multiplier, narrow = multiplier.astype(np.int64), None
        if wide == i32 and multiplier.size == shift.size == 1:
            narrow = _in_int32(v, multiplier.item(), shift.item(), twice)
        if wide == i32 and narrow is None and multiplier.min() >= 0:
            for early in dict.fromkeys((zero, 0)):  # Long shifts leave no room to add it early.
                bounds = low - zero + early, high - zero + early
                if narrow := _in_halves(v, multiplier, shift, twice, early, bounds):
                    zero -= early
                    break
        if narrow is not None and narrow.range.magnitude + abs(zero) < 2**31:
            y = narrow
        else:
            v = v.to(i64)
            y = rounded(v if (multiplier == 1).all() else v * multiplier, v, shift, twice)
    output = TYPES[operator.output_dtype]
    if zero:
        y += np.int64(zero)
    if output != i32 or y.range not in Range(low, high):
        y = y.clamp(np.int64(low), np.int64(high))
    return y.to(output)


def rescaled_at_run_time(
    operator: Rescale, x: Term, multiplier: Term, shift: Term, bias: Term
) -> Term | None:
    if multiplier.type != i32:
        return None
    wide = i64 if x.type == i64 else i32
    v = (x.to(wide) + (bias.to(wide) - np.int64(operator.input_zero_point))).to(i64)
    places = shift.to(i64).clamp(0, MAX_SHIFT)
    y: Term = rounded(v * multiplier.to(i64), v, places, bool(operator.double_round))
    y += np.int64(operator.output_zero_point)
    return y.clamp(*map(np.int64, operator.bounds)).to(TYPES[operator.output_dtype])


def _in_int32(v: Term, multiplier: int, shift: int, twice: bool) -> Term | None:
    """For a multiplier with few significant bits, such as a power of two."""
    common = min((multiplier & -multiplier).bit_length() - 1, shift, 30)
    if common < 0:
        return None
    half, nudge = (offset >> common for offset in offsets(shift))
    multiplier, shift, half = multiplier >> common, shift - common, half + twice * nudge
    if v.range.magnitude * abs(multiplier) + half >= 2**31 or shift > 31:
        return None
    y = v if multiplier == 1 else v * np.int32(multiplier)
    if twice:
        y += ((v >> 31) & np.int32(-2 * nudge)).within(-2 * nudge, 0)
    return (y + np.int32(half)) >> np.int32(shift) if shift else y


def _in_halves(
    v: Term, multiplier: Array, shift: Array, twice: bool, zero: int, bounds: tuple[int, int]
) -> Term | None:
    """It adds `zero`; `bounds` will clamp it."""
    low, high = bounds[0] - zero, bounds[1] - zero
    reach, bound = np.asarray(v.range.magnitude), max(-low, high)
    if shift.max() > 55:  # Dead channels have such shifts, and give nothing but zeros.
        dead = (shift > 32) & (reach * multiplier + _NUDGE < offsets(shift)[0])
        multiplier, shift = np.where(dead, 0, multiplier), np.where(dead, 32, shift)
    if abs(zero) >= 2**62 >> max(shift.max(), 31):
        return None
    first, rest, nudge, half, mask = Halves.of(shift, twice)
    if bound < _SMALL and ((reach * multiplier >> first) >= 2**30)[rest == 0].any():
        saturating = ((bound + 1) << first) // np.maximum(multiplier, 1) + 1
        reach = np.minimum(np.where(rest, reach, np.minimum(reach, saturating)), 2**31)
        v = v.clamp(-reach, np.minimum(reach, 2**31 - 1))
    half += zero << rest
    largest = (reach * multiplier + nudge >> first) + np.abs(half) + 2
    if largest.max() >= 2**31 - 1:
        return None
    # From 0 up, a negative result is clamped, however it rounds.
    mask = None if mask is None or low >= 0 else _literal(mask, -1)
    if target().isa.multiplies_high and (first < 31).any() and (reach << 31 - first).max() < 2**31:
        v, nudge, first = v << 31 - first, nudge << 31 - first, np.asarray(31)
    halves = Halves(first, rest, nudge, half, mask)
    y: Term = halves.shifted(v, multiplier, _scaled)
    if rest.any() or zero:
        y = (y + half) >> rest
    limit = int((largest >> rest).max()) + 1
    return y.within(-limit, limit)


def _scaled(x: Term, multiplier: Array, nudge: Array, places: Array) -> Term:
    """Some processors have the usual cases as one instruction."""
    if np.all(places == 31) and (np.all(nudge == _NUDGE) or not np.any(nudge)):
        return x.apply("rounded_high" if np.any(nudge) else "high", multiplier)
    return x.apply("scaled", multiplier, _literal(nudge, _NUDGE), _literal(places, 31))


def _in_doubles(v: Term, scale: Array, low: int, high: int) -> Term:
    product = (v.to(f64) * scale).clamp(np.float64(low), np.float64(high))
    whole = i32 if max(-low, high) < _SMALL else i64
    # Casts truncate, so the two differ by one more from a half on.
    return ((product + product).to(whole) - product.to(whole)).within(low, high)


def _literal(array: Array, usual: int) -> Array | int:
    """Compiled in where all entries are the `usual` one, and a scalar where they are equal."""
    if array.min() != array.max():
        return array
    return usual if array.min() == usual else np.asarray(array.min())


def looked_up(table: Array, x: Term) -> Term:
    """`table` is indexed by the bits of `x`. Arithmetic beats a lookup, and bytes beat words."""
    if table.dtype.kind in "iu" and 1 < table.itemsize <= 4 and x.type.size == 1:
        entries, result = table.astype(np.int64), TYPES[table.dtype]
        least, largest = int(entries.min()), int(entries.max())
        if (line := _on_a_line(entries, x)) is not None:
            return line.to(result).within(least, largest)
        if largest - least < 256:
            offsets = looked_up((entries - least).astype(np.uint8), x)
            return (offsets.to(result) + np.int64(least)).within(least, largest)
    return _entry(table, x.to(unsigned(x.type.size)))


def interpolated(table: Array, x: Term) -> Term:
    points = table.astype(np.int32)
    pairs = (points[:-1] & 0xFFFF) | (points[1:] << 16)
    pair, fraction = _entry(pairs, (x.to(i32) >> 7) + 256), x.to(i32) & 127
    start = pair.to(i16).to(i32)
    y = (start << 7) + ((pair >> 16) - start) * fraction
    return y.within(int(points.min()) * 128, int(points.max()) * 128)


def _entry(table: Array, index: Term) -> Term:
    """A kernel may read four bytes at any entry."""
    if table.dtype == np.bool_:
        return _entry(table.view(np.uint8), index).to(u8) > 0
    entries = constant(np.concatenate([table, table[:3]]), "table")
    return Term("lookup", entries.type, [entries, index], entries.range)


def _on_a_line(entries: Array, x: Term) -> Term | None:
    """Where the entries are a line rounded down, as those of Rescales that never clamp.

    Rounding twice shifts the line's negative part a little.
    """
    least, wide = x.type.limits[0], x.to(i32)
    entries, inputs = np.roll(entries, -least), np.arange(least, least + 256)
    steps = np.diff(entries)
    whole, base = int(steps.min()), int(entries[-least])
    if steps.max() > whole + 2:
        return None
    y: Term = wide * np.int64(whole) + np.int64(base)
    rest = (entries - whole * inputs - base) << _FRACTION_BITS
    if not rest.any():
        return y
    # The spread around a line is convex in its slope, so each turn halves the candidates.
    split, lower, upper = min(max(int((entries < 0).sum()), 1), 255), 0, 2 << _FRACTION_BITS
    while lower <= upper:
        slope = (lower + upper) // 2
        errors = rest - slope * inputs
        parts = [(part, part.argmax(), part.argmin()) for part in (errors[:split], errors[split:])]
        spread, is_too_flat = max((e[top] - e[low], top > low) for e, top, low in parts)
        if spread < 1 << _FRACTION_BITS:
            below, above = (wide.like(part[top]) for part, top, _ in parts)
            offset = (wide < np.int64(least + split)).select(below, above)
            return y + ((wide * np.int64(slope) + offset) >> _FRACTION_BITS)
        lower, upper = (slope + 1, upper) if is_too_flat else (lower, slope - 1)
    return None
