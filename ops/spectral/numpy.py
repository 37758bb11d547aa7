"""`numpy.fft` on graph values."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.numpy.complex_numbers import Complex
from onnx_ferry.graphs.numpy.operands import (
    Axes,
    Size,
    Table,
    as_sizes,
    at_least_float32,
    axes_of,
    inexact,
    required,
    size_of,
)
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.spectral.fourier import Fourier, with_fixed_size

TABLE = Table()


def _transform(
    inverse: bool,
    onesided: bool,
    a: Any,
    n: Size | None = None,
    axis: int = -1,
    norm: str | None = None,
) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise FerryError(f'norm must be "backward", "ortho" or "forward", got {norm!r}')
    if isinstance(a, Complex) and onesided and not inverse:
        raise FerryError("takes real numbers")
    parts = [a.real, a.imag] if isinstance(a, Complex) or inverse else [a]
    x, (axis,) = at_least_float32(inexact(xp.stack(parts, -1))), axes_of(a.real, axis)
    size = size_of(x, axis)
    (n,) = as_sizes((2 * (size - 1) if inverse and onesided else size) if n is None else n)
    x = required(x, n > 0, "the number of points must be positive")
    operator = Fourier(axis=axis, inverse=int(inverse), onesided=int(onesided))
    (y,) = operator(x, n)
    y = with_fixed_size(y, axis, operator.count(n)) if isinstance(n, int) else y
    if norm in ("ortho", "forward"):
        scale = x.builder.value(n).astype(y.dtype)
        scale = xp.sqrt(scale) if norm == "ortho" else scale
        y = y * scale if inverse else y / scale
    return y[..., 0] if inverse and onesided else Complex(y[..., 0], y[..., 1])


def _transforms(
    inverse: bool,
    onesided: bool,
    default_axes: Axes,
    a: Any,
    s: Sequence[Size] | None = None,
    axes: Axes = None,
    norm: str | None = None,
) -> Any:
    """Only the last axis is one-sided. It is the first to go forward, and the last to go back."""
    if axes is None:
        axes = default_axes or (None if s is None else range(-len(s), 0))
    chosen = axes_of(a.real, axes)
    steps = [*enumerate(zip(chosen, [None] * len(chosen) if s is None else s, strict=True))]
    for index, (axis, n) in steps[:: 1 if inverse else -1]:
        n = size_of(a.real, axis) if isinstance(n, int) and n == -1 else n
        a = _transform(inverse, onesided and index == len(steps) - 1, a, n, axis, norm)
    return a


def _shift(sign: int, x: Value, axes: Axes = None) -> Any:
    chosen = axes_of(x, axes)
    return xp.roll(x, [size_of(x, axis) // 2 * sign for axis in chosen], chosen)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _kind = _name.startswith("i"), "r" in _name
    TABLE[getattr(np.fft, _name)] = functools.partial(_transform, *_kind)
    TABLE[getattr(np.fft, f"{_name}2")] = functools.partial(_transforms, *_kind, (-2, -1))
    TABLE[getattr(np.fft, f"{_name}n")] = functools.partial(_transforms, *_kind, None)
TABLE[np.fft.fftshift], TABLE[np.fft.ifftshift] = (functools.partial(_shift, x) for x in (1, -1))
