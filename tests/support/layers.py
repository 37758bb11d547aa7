"""Channels-last layers as NumPy loops, sharing nothing with the product."""

import numpy as np


def same_padding(image, kernel, strides, dilations):
    totals = [
        max((-(-size // s) - 1) * s + (k - 1) * d + 1 - size, 0)
        for size, k, s, d in zip(image, kernel, strides, dilations, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def windows(x, kernel, strides, dilations, padding, fill=0):
    """[N, *positions, C, *kernel]."""
    if isinstance(padding, str):
        same = same_padding(x.shape[1:-1], kernel, strides, dilations)
        padding = same if padding == "same" else [(0, 0)] * len(kernel)
    x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, span, tuple(range(1, x.ndim - 1)))
    return view[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations))]


def convolution(x, weights, strides, dilations, padding):
    patches = windows(x, weights.shape[1:-1], strides, dilations, padding)
    groups = x.shape[-1] // weights.shape[-1]
    pairs = zip(np.split(patches, groups, x.ndim - 1), np.split(weights, groups), strict=True)
    return np.concatenate(
        [np.tensordot(part, np.swapaxes(w, 0, -1), x.ndim - 1) for part, w in pairs], -1
    )


def transposed_convolution(x, weights, strides, dilations, padding, groups=1):
    """For two image axes. Negative padding extends the result."""
    (n, height, width, _), (_, rows, columns, outputs) = x.shape, weights.shape
    (sy, sx), (dy, dx), margin = strides, dilations, 8
    full = ((height - 1) * sy + (rows - 1) * dy + 1, (width - 1) * sx + (columns - 1) * dx + 1)
    y = np.zeros((n, full[0] + 2 * margin, full[1] + 2 * margin, outputs * groups), x.dtype)
    for i, j, p, q in np.ndindex(height, width, rows, columns):
        pairs = zip(
            np.split(x[:, i, j], groups, 1), np.split(weights[:, p, q], groups), strict=True
        )
        y[:, margin + i * sy + p * dy, margin + j * sx + q * dx] += np.hstack(
            [a @ b for a, b in pairs]
        )
    (top, bottom), (left, right) = padding
    return y[:, margin + top : -margin - bottom, margin + left : -margin - right]


def pool(reduce, x, kernel, strides, padding, dilations=(1, 1)):
    """`reduce` is `np.nanmax` or `np.nanmean`."""
    return reduce(windows(x, kernel, strides, dilations, padding, np.nan), axis=(-2, -1))


def source_positions(old, new, coordinates):
    positions = np.arange(new)
    if coordinates == "align_corners":
        return positions * (old - 1) / max(new - 1, 1)
    if coordinates == "half_pixel":
        return np.maximum((positions + 0.5) * old / new - 0.5, 0)
    return positions * old / new


def resize_linear(x, size, coordinates):
    for axis, new in enumerate(size, 1):
        old = np.arange(x.shape[axis])
        at = source_positions(len(old), new, coordinates)
        x = np.apply_along_axis(lambda line, at=at, old=old: np.interp(at, old, line), axis, x)
    return x.astype(np.float32)
