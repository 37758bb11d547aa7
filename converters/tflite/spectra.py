"""Rules for Fourier transforms and audio features. A complex tensor comes as two real ones."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import fourier
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.operands import integers, required, size_of
from onnx_ferry.converters.common.shaping import expand_dims, with_size
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_MOST_WEIGHTS = 2**22

RULES.add("REAL")(lambda real, imaginary: real)
RULES.add("IMAG")(lambda real, imaginary: imaginary)
RULES.add("COMPLEX_ABS")(fourier.magnitude)


@RULES.add("RFFT2D")
def rfft2d(context: Context, x: Value, lengths: Value) -> Sequence[Value]:
    """The last two axes are cut or padded to `lengths`."""
    sizes = integers(lengths, "fft_length")
    if x.ndim < 2 or len(sizes) != 2 or any(size < 1 or size.bit_count() != 1 for size in sizes):
        raise FerryError(f"needs matrices and two powers of two, got {x.type} and {sizes}")
    pairs = _spectrum(with_size(x, x.ndim - 2, sizes[0]), sizes[1])
    if sizes[0] > 1:
        pairs = context.op.DFT(pairs, None, x.ndim - 2)
    return fourier.unpaired(pairs, x)


@RULES.add("AudioSpectrogram")
def spectrogram(
    context: Context, x: Value, *, window_size: int, stride: int, magnitude_squared: int = 0
) -> Value:
    """From [samples, channels] to [channels, frames, frequencies], under a periodic Hann window."""
    op = context.op
    if x.ndim != 2 or not (2 <= window_size <= _MOST_WEIGHTS and 0 < stride < 2**31):
        raise FerryError(f"a window of {window_size} and a stride of {stride} do not fit {x.type}")
    offsets = np.arange(window_size)
    starts = op.Range(0, size_of(x, 0) - window_size + 1, stride)
    frames = op.Gather(op.Transpose(x, perm=[1, 0]), expand_dims(starts, 1) + offsets, axis=1)
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * offsets / window_size)
    pairs = _spectrum(frames.astype(np.float64) * hann, 1 << (window_size - 1).bit_length())
    power = op.ReduceSum(pairs * pairs, [-1], keepdims=0).astype(np.float32)
    return power if magnitude_squared else op.Sqrt(power)


@RULES.add("Mfcc")
def cepstrum(
    context: Context,
    power: Value,
    rate: Value,
    *,
    upper_frequency_limit: int,
    lower_frequency_limit: int,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Value:
    """The cosine transform of the logarithms of triangular bands on the mel scale."""
    op, bands, bins = context.op, filterbank_channel_count, power.shape[-1] if power.ndim else 0
    low, high = lower_frequency_limit, upper_frequency_limit
    if not (
        isinstance(bins, int)
        and bins > 1
        and 0 < dct_coefficient_count <= bands <= _MOST_WEIGHTS // max(bins, bands, 1)
        and 0 <= low < high < 2**30
    ):
        raise FerryError(f"its bands and frequency limits do not fit {power.type}")
    rate = required(scalar(rate), [rate >= 2 * high], "the rate is too low for the bands")
    index = np.arange(bins, dtype=np.float64)[:, None]
    spacing = rate.astype(np.float64) / 2 / (bins - 1)
    bottom, top = np.log1p([low / 700, high / 700]).tolist()
    place = (op.Log(spacing * index / 700 + 1) - bottom) / (top - bottom) * (bands + 1)
    inside = (op.Floor(1.5 + low / spacing) <= index) & (high / spacing >= index)
    triangles = op.Max(1 - op.Abs(place - np.arange(1.0, bands + 1)), 0) * inside.astype(np.float64)
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    energies = op.Max(op.MatMul(op.Sqrt(power.astype(np.float64)), triangles), 1e-12)
    return op.MatMul(op.Log(energies), np.sqrt(2 / bands) * np.cos(angles)).astype(np.float32)


def _spectrum(x: Value, length: int) -> Value:
    return fourier.half_spectrum(with_size(x, x.ndim - 1, length))
