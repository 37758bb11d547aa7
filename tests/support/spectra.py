"""Fourier transforms by NumPy, in float64."""

import numpy as np


def numbers(pairs):
    """From a last axis of one or two parts."""
    pairs = pairs.astype(np.float64)
    return pairs[..., 0] + 1j * pairs[..., 1] if pairs.shape[-1] == 2 else pairs[..., 0]


def transformed(pairs, length, axis, inverse, onesided):
    if inverse:
        return (np.fft.irfft if onesided else np.fft.ifft)(numbers(pairs), length, axis)
    y = np.fft.fft(numbers(pairs), length, axis)
    return y.take(range(y.shape[axis] // 2 + 1), axis) if onesided else y


def framed(signal, window, hop, onesided=True):
    """[..., frames, bins]."""
    frames = np.lib.stride_tricks.sliding_window_view(signal, len(window), -1)[..., ::hop, :]
    y = np.fft.fft(frames.astype(complex) * window)
    return y[..., : len(window) // 2 + 1] if onesided else y


def assert_near(pairs, want, dtype, ulps=8):
    """The rounding errors of a transform spread over all its bins."""
    assert pairs.dtype == dtype
    bound = ulps * np.finfo(dtype).eps * np.abs(want).max(initial=0)
    np.testing.assert_allclose(numbers(pairs), want, 0, bound, strict=True)
