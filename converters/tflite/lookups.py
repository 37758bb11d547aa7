"""Functions of one quantized number, as the tables that LiteRT's kernels amount to."""

from typing import Final

import numpy as np

from onnx_ferry.converters.common.lookups import Function, saturated, tabulated
from onnx_ferry.converters.common.quantization import rescale, round_away
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup

_INT16: Final = np.dtype(np.int16)
# LiteRT's table of 65536 / (1 + exp(-i / 24)) is one above the nearest integer at these places.
_RAISED_SIGMOIDS: Final = """
    4 8 12 14 15 16 17 19 20 21 22 25 27 28 29 30 31 33 34 35 37 39 40 41 43 44 45 46 49 50 54 62 63
    64 66 82 86 93 100 103 112 116 135 255
""".split()


def sampled(function: Function, x: Value, source: Quantization, target: Quantization) -> Value:
    """A function of float32: at each 8-bit value, or interpolated between 513 of 16 bits."""
    if x.dtype == _INT16:
        return interpolated(x, points(function, (source.scale, source.zero), target.scale))

    def entries(q: Array) -> Array:
        real = function(source.scale * (q - source.zero).astype(np.float32))
        return round_away(real * (1 / target.scale)) + target.zero

    return tabulated(x, entries, target.dtype)


def points(function: Function, source: tuple[np.floating, int], scale: np.floating) -> Array:
    """The table of an int16 function, in the precision of the scales.

    Each point is moved by half the error that interpolation makes midway to the next.
    """
    low, high = (source[0] * (end - source[1]) for end in (-32768, 32767))
    step, unit = (high - low) / 512, 65536 / (scale * 32767 + scale * 32768)
    places = low + np.arange(513).astype(scale.dtype) * step
    values = function(places) * unit
    starts, middles = round_away(values[:-1]), round_away(function(places[:-1] + step / 2) * unit)
    errors = round_away((values[1:] + starts) / 2) - middles
    last = round_away(function(np.array([high])) * unit)
    return saturated(np.concatenate([starts - round_away(errors / 2), last]), _INT16)


def interpolated(x: Value, table: Array) -> Value:
    slopes = np.diff(table)
    if (slopes == np.diff(table.astype(np.int32))).all():
        y = x.builder.apply(InterpolatedLookup(), [x.builder.constant(table), x])[0]
        return rescale(y, 2**30, 37, _INT16)

    def wrapping(q: Array) -> Array:  # LiteRT holds a slope in int16.
        piece = 256 + (q >> 7)
        return np.asarray(table[piece] + (slopes[piece] * (q & 127) + 64 >> 7)).astype(_INT16)

    return tabulated(x, wrapping, _INT16)


def power_of_two(scale: np.floating) -> int | None:
    """The exponent, if LiteRT takes `scale` for a power of two."""
    exponent = round(float(np.log2(scale)))
    return exponent if abs(np.log2(scale) - exponent) < 1e-3 else None


def logistic_int16(q: Array, scale: np.float32) -> Array:
    x = _in_sigmoid_steps(q, scale, exact=(-12,))
    y = _sigmoid(np.abs(x), 9, 0x7FFF << 10)
    return np.asarray(np.where(x >= 0, y + 512, (1 << 25) - y + 511) >> 10)


def tanh_int16(q: Array, scale: np.float32) -> Array:
    x = _in_sigmoid_steps(q, scale, exact=(-12, -11))
    y = _sigmoid(np.abs(x), 8, 0xFFFF << 8) - (1 << 23)
    return np.asarray(np.where(x >= 0, y + 128, 127 - y) >> 8)


def _in_sigmoid_steps(q: Array, scale: np.float32, exact: tuple[int, ...]) -> Array:
    """Scaled so that 3 * 4096 stands for 1."""
    if (exponent := power_of_two(scale)) is not None and exponent in exact:
        return q * (3 << exponent + 12)
    multiplier, shift = float(scale) * 4096 * 3, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    product = q * int(min(multiplier, 2**31 - 1)) + (1 << shift >> 1)
    return np.asarray(product.astype(np.int32) >> shift, np.int64)


def _sigmoid(x: Array, fraction_bits: int, beyond: int) -> Array:
    table = np.round(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64)
    table[list(map(int, _RAISED_SIGMOIDS))] += 1
    piece, fraction = np.minimum(x >> fraction_bits, 254), x % (1 << fraction_bits)
    y = (table[piece] << fraction_bits) + fraction * np.diff(table)[piece]
    return np.where(x >> fraction_bits >= 255, beyond, y)
