"""`torch.fft` and the short-time transforms."""

import functools
import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common import fourier
from onnx_ferry.converters.common.operands import Int, is_number, quotient, size_of
from onnx_ferry.converters.common.shaping import with_size
from onnx_ferry.converters.pytorch.calls import TorchContext
from onnx_ferry.converters.rules import Lowering, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.spectral import signals

RULES = RuleTable()

_NORMS: Final = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
"""The power of the number of points that a forward transform is divided by."""


def _add(name: str, lowering: Lowering) -> None:
    RULES.add(name, f"{name}:complex")(lowering)


def _transform(
    name: str,
    context: TorchContext,
    x: Value,
    *,
    norm: str | None,
    dim: int | Sequence[int] | None,
    n: Int | None = None,
    s: Sequence[Int] | None = None,
) -> Value:
    """A Hermitian transform is the real one of the other direction, with conjugate spectra."""
    dtype = np.promote_types(context.output_dtype(), np.float32)
    x = x.astype(dtype) if context.is_complex() else x.astype(dtype)[..., None]
    axes, lengths = _extent(x, dim, s if n is None else [n], ends_real=name in ("irfft", "hfft"))
    is_hermitian, is_backward = name.endswith("hfft"), name.startswith("i")
    is_inverse, conjugate = is_backward != is_hermitian, np.array([1, -1], dtype)
    steps = [(axis, length, False) for axis, length in zip(axes, lengths, strict=True)]
    if name not in ("fft", "ifft"):
        steps[-1] = axes[-1], lengths[-1], True
    if not steps or (is_inverse and steps[-1][2]):
        x = with_size(x, x.ndim - 1, 2)
    x = x * conjugate if name == "hfft" else x
    for axis, length, is_onesided in steps if is_inverse else reversed(steps):
        x = fourier.transform(x, axis, length, inverse=is_inverse, onesided=is_onesided)
    x = x * conjugate if name == "ihfft" else x
    if power := is_inverse - (1 - _NORMS[norm] if is_backward else _NORMS[norm]):
        points = x.builder.value(math.prod(lengths)).astype(np.float64)
        x *= context.op.Pow(points, float(power)).astype(dtype)
    return context.op.Squeeze(x, [-1]) if name in ("irfft", "hfft") else x


def _extent(
    x: Value, dim: int | Sequence[int] | None, stated: Sequence[Int] | None, *, ends_real: bool
) -> tuple[list[int], list[Int]]:
    """The axes to transform, and the length of the signal along each. -1 stands for the default."""
    rank = x.ndim - 1
    if dim is None:
        dim = range(0 if stated is None else rank - len(stated), rank)
    axes = [axis % rank for axis in ([dim] if isinstance(dim, int) else dim)]
    sizes = [size_of(x, axis) for axis in axes]
    if ends_real:
        sizes[-1] = (sizes[-1] - 1) * 2
    pairs = zip(sizes, stated or sizes, strict=True)
    return axes, [size if is_number(length, -1) else length for size, length in pairs]


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _suffix in ("", "2", "n"):
        _add(f"fft_{_name}{_suffix}", functools.partial(_transform, _name))


def _shift(sign: int, context: TorchContext, x: Value, *, dim: Sequence[int] | None) -> Value:
    rank = x.ndim - context.is_complex()
    for axis in range(rank) if dim is None else dim:
        front = (slice(None),) * (axis % rank)
        cut = sign * quotient(size_of(x, len(front)), 2)
        x = context.op.Concat(x[*front, cut:], x[*front, :cut], axis=len(front))
    return x


_add("fft_fftshift", functools.partial(_shift, -1))
_add("fft_ifftshift", functools.partial(_shift, 1))


@RULES.add("stft", "stft:complex")
def stft(
    context: TorchContext,
    x: Value,
    window: Value | None = None,
    *,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    normalized: bool,
    onesided: bool | None,
    align_to_window: bool | None,
    center: bool = False,
    pad_mode: str = "reflect",
) -> Value:
    _require_real(context, window)
    is_single = x.ndim - context.is_complex() == 1
    x = x[None] if is_single else x
    if align_to_window and win_length is not None:
        margin, pads = (n_fft - win_length) // 2, np.zeros((2, x.ndim), np.int64)
        pads[:, 1] = margin
        x = context.op.Pad(x, pads.ravel())
    framing = n_fft, hop_length, win_length, window
    y: Value = signals.stft(x, *framing, center, pad_mode, normalized, onesided)
    return context.op.Squeeze(y, [0]) if is_single else y


@RULES.add("istft", "istft:complex", "onnx_ferry.istft:complex")
def istft(
    context: TorchContext,
    spectrum: Value,
    window: Value | None = None,
    *,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Int | None,
    return_complex: bool,
) -> Value:
    _require_real(context, window)
    framing = n_fft, hop_length, win_length, window
    y: Value = signals.istft(
        spectrum, *framing, center, normalized, onesided, length, return_complex
    )
    return y


def _require_real(context: TorchContext, window: Value | None) -> None:
    if window is not None and context.is_complex(1):
        raise FerryError("its window must be real")
