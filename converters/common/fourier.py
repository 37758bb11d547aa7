"""Fourier transforms and complex arithmetic, on a real and an imaginary part."""

from typing import TypeAlias

import numpy as np

from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.graphs.value import Value

Parts: TypeAlias = tuple[Value, Value]


def half_spectrum(x: Value) -> Value:
    """Of a real signal along the last axis, as pairs of doubles: quiet bins keep their digits."""
    return x.builder.op.DFT(expand_dims(x.astype(np.float64), -1), None, x.ndim - 1, onesided=1)


def unpaired(pairs: Value, like: Value) -> Parts:
    """In the element type of `like`."""
    real, imaginary = (pairs.builder.op.Gather(pairs, part, axis=-1) for part in (0, 1))
    return real.astype(like.dtype), imaginary.astype(like.dtype)


def magnitude(real: Value, imaginary: Value) -> Value:
    a, b = real.astype(np.float64), imaginary.astype(np.float64)  # The squares may leave float32.
    return real.builder.op.Sqrt(a * a + b * b).astype(real.dtype)


def product(a: Parts, b: Parts) -> Parts:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
