"""`stft` and `istft`, with PyTorch's meaning, on arrays or graph values.

A complex array has a complex type. A complex graph value has a last axis of 2, with the real and
the imaginary part, as in ONNX's own DFT and in `torch.view_as_real`.
"""

import math
from typing import Any, Final

import numpy as np

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.base import as_int
from onnx_ferry.ops.spectral.fourier import with_fixed_size
from onnx_ferry.ops.spectral.inverse_short_time_fourier import InverseShortTimeFourier
from onnx_ferry.ops.spectral.short_time_fourier import ShortTimeFourier

_PAD_MODES: Final = {
    "circular": "wrap",
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
}


def stft(
    x: Operand,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Any:
    """The complex [batch, bins, frames] of [batch, samples], where the batch is optional.

    A graph value of [batch, samples, 2] is a complex signal.
    """
    with located("stft"):
        signal = _operand(x, window)
        is_complex = signal.ndim == 3 if isinstance(signal, Value) else signal.dtype.kind == "c"
        signal = _pairs(signal) if is_complex else signal[..., None]
        if signal.ndim not in (2, 3):
            raise FerryError("the signal must be [samples] or [batch, samples]")
        if is_complex and onesided:
            raise FerryError("a complex signal has no one-sided spectrum")
        n_fft, hop, weights = _framing(signal, n_fft, hop_length, win_length, window)
        batch = signal if signal.ndim == 3 else signal[None]
        batch = _centred(batch, n_fft // 2, pad_mode) if center else batch
    is_onesided = not is_complex if onesided is None else bool(onesided)
    operator = ShortTimeFourier(hop=hop, onesided=int(is_onesided), bins_first=1)
    (y,) = operator(batch, weights / math.sqrt(n_fft) if normalized else weights)
    return _complex(y if signal.ndim == 3 else y.squeeze(0))


def istft(
    spectrum: Operand,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | Value | None = None,
    return_complex: bool = False,
) -> Any:
    """The signal whose `stft` is nearest to the complex [batch, bins, frames].

    Windows that leave a sample without weight are an error.
    """
    with located("istft"):
        pairs = _pairs(_operand(spectrum, window, length))
        if pairs.ndim not in (3, 4):
            raise FerryError("the spectrum must be [bins, frames] or [batch, bins, frames]")
        n_fft, hop, weights = _framing(pairs, n_fft, hop_length, win_length, window)
        batch, start = pairs if pairs.ndim == 4 else pairs[None], n_fft // 2 * bool(center)
        bins = batch.shape[1] if isinstance(batch.shape[1], int) else None
        if onesided is None:
            onesided = bins != n_fft and not return_complex
        if onesided and return_complex:
            raise FerryError("a one-sided spectrum has no complex signal")
        if not (onesided or return_complex):
            if bins not in (None, n_fft):
                raise FerryError(f"a two-sided spectrum has {n_fft} bins, got {bins}")
            batch = batch[:, : n_fft // 2 + 1]
        if length is None:
            length = (xp.size(batch, 2) - 1) * hop + (n_fft - 2 * start)
        count = length.astype(np.int64) if isinstance(length, Value) else as_int("length", length)
    operator = InverseShortTimeFourier(hop=hop, onesided=int(not return_complex), start=start)
    (y,) = operator(batch, weights, count if isinstance(count, Value) else np.int64(count))
    y = with_fixed_size(y, 1, count) if isinstance(y, Value) and isinstance(count, int) else y
    y = y * math.sqrt(n_fft) if normalized else y
    y = y if pairs.ndim == 4 else y.squeeze(0)
    return _complex(y) if return_complex else y.squeeze(-1)


def _operand(x: Operand, *others: Operand | None) -> Any:
    """A graph value, if any of them is one."""
    builder = next((y.builder for y in (x, *others) if isinstance(y, Value)), None)
    if isinstance(x, Value) or builder is None:
        return x if isinstance(x, Value) else np.asarray(x)
    return builder.constant(_pairs(array) if (array := np.asarray(x)).dtype.kind == "c" else array)


def _pairs(z: Any) -> Any:
    if isinstance(z, Value):
        return z
    if z.dtype.kind != "c":
        raise FerryError(f"takes complex numbers, got {z.dtype}")
    return np.ascontiguousarray(z)[..., None].view(z.real.dtype)


def _complex(pairs: Any) -> Any:
    return pairs if isinstance(pairs, Value) else pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


def _framing(
    x: Any, n_fft: int, hop_length: int | None, win_length: int | None, window: Operand | None
) -> tuple[int, int, Any]:
    """`n_fft`, the hop, and the window between zeros, in the type of `x`."""
    n_fft = as_int("n_fft", n_fft)
    hop = n_fft // 4 if hop_length is None else as_int("hop_length", hop_length)
    size = n_fft if win_length is None else as_int("win_length", win_length)
    if not 0 < size <= n_fft:
        raise FerryError(f"win_length must be from 1 to n_fft, got {size} and {n_fft}")
    weights = np.ones(size) if window is None else _operand(window)
    is_vector = weights.ndim == 1 and weights.dtype.kind != "c"
    is_fixed = is_vector and isinstance(weights.shape[0], int)
    if not is_vector or (is_fixed and weights.shape[0] != size):
        raise FerryError(f"the window must be {size} real numbers, got {weights.shape}")
    if not is_fixed:  # A symbolic size is checked as it runs.
        weights = weights.reshape([size])
    before = (n_fft - size) // 2
    return n_fft, hop, xp.pad(weights.astype(x.dtype), (before, n_fft - size - before))


def _centred(batch: Any, margin: int, pad_mode: str) -> Any:
    if pad_mode not in _PAD_MODES:
        raise FerryError(f"pad_mode must be one of {sorted(_PAD_MODES)}, got {pad_mode!r}")
    least = {"circular": margin, "constant": 0, "reflect": margin + 1, "replicate": 1}[pad_mode]
    if isinstance(size := batch.shape[1], int) and size < least:
        raise FerryError(f"{pad_mode} padding of {margin} needs more than {size} samples")
    if isinstance(batch, Value):  # As in PyTorch, the node refuses a signal that is too short.
        return batch.builder.op.Pad(batch, [0, margin, 0] * 2, mode=_PAD_MODES[pad_mode])
    return xp.pad(batch, [(0, 0), (margin, margin), (0, 0)], _PAD_MODES[pad_mode])
