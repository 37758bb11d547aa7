"""Fourier transforms and complex arithmetic, on a real and an imaginary part."""

from typing import TypeAlias

import numpy as np

from onnx_ferry.converters.common.operands import Int
from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.graphs.legal.spectra import is_accurate
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.spectral.fourier import Fourier, with_fixed_size

Parts: TypeAlias = tuple[Value, Value]


def transform(
    x: Value, axis: int, length: Int, *, inverse: bool = False, onesided: bool = False
) -> Value:
    """The standard DFT where it needs no repair, which would slow a session; or else ours."""
    flags = {"inverse": int(inverse), "onesided": int(onesided)}
    if is_accurate(x.dtype, length, inverse, onesided):
        stated = None if isinstance(length, int) and x.shape[axis] == length else length
        return x.builder.op.DFT(x, stated, axis, outputs=1, **flags)[0]
    operator = Fourier(axis=axis, **flags)
    (y,) = x.builder.apply(operator, [x, x.builder.value(length)])
    return with_fixed_size(y, axis, operator.count(length)) if isinstance(length, int) else y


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
