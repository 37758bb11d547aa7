"""Fourier transforms as products with their matrices, and so of any fixed length."""

import math
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import spend
from onnx_ferry.graphs.decompositions.steps import Entries, known, transposed
from onnx_ferry.graphs.types.permutations import inverse as undoing
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value


def _matrix(x: Value, size: int, length: int, onesided: int, inverse: int = 0) -> Array:
    """[size, parts of x, results, parts of a result]. The signal is cut or padded to `length`."""
    half = length // 2 + 1
    count = half if onesided and not inverse else length
    spend(x, f"matrix of {size} by {count}", entries=size * count)
    turns = np.outer(np.arange(size), np.arange(count)) % length / length
    roots = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    roots[length:] = 0
    waves = np.stack([roots, 1j * roots][: _fixed(x, -1)], axis=1)[..., None].view(np.float64)
    if inverse and onesided:  # A bin stands for its mirror image too.
        waves[half:] = 0
        waves[1 : (length + 1) // 2] *= 2
        return waves[..., :1]
    return waves


def _fixed(x: Value, axis: int) -> int:
    if not isinstance(size := x.shape[axis], int) or not size:
        raise FerryError(f"needs a fixed length, but transforms axis {axis} of {x.type}")
    return size


def _positive(x: Value, role: str) -> int:
    if (number := int(known(x, role).item())) < 1:
        raise FerryError(f"{role} must be positive, got {number}")
    return number


def _dft(
    op: StandardOps,
    x: Value,
    length: Value | None = None,
    given_axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Value:
    axis = (axis if given_axis is None else known(given_axis, "axis").item()) % x.ndim
    size = _fixed(x, axis)
    default = max(2 * size - 2, 1) if inverse and onesided else size
    count = default if length is None else _positive(length, "dft_length")
    matrix = _matrix(x, size, count, onesided, inverse).astype(x.dtype)
    others = [index for index in range(x.ndim - 1) if index != axis]
    perm, batch = [*others, axis, x.ndim - 1], [axis_size(x, index) for index in others]
    terms = math.prod(matrix.shape[:2])
    y = op.MatMul(transposed(x, perm).reshape([*batch, terms]), matrix.reshape(terms, -1))
    return transposed(y.reshape([*batch, *matrix.shape[2:]]), undoing(tuple(perm)))


def _stft(
    op: StandardOps,
    x: Value,
    step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int,
) -> Value:
    """A convolution. The samples that no frame divides are its channels, for long dot products."""
    x, hop = x[..., None] if x.ndim == 2 else x, _positive(step, "frame_step")
    if frame_length is not None:
        length = _positive(frame_length, "frame_length")
    else:
        length = _fixed(x, 1) if window is None else _fixed(window, 0)
    matrix = _matrix(x, length, length, onesided)
    block, (_, parts, bins, _) = math.gcd(hop, length), matrix.shape
    filters = matrix.reshape(length, parts, -1).transpose(2, 0, 1).astype(x.dtype)
    weights = x.builder.constant(filters) if window is None else filters * window[:, None]
    weights = weights.reshape([2 * bins, length // block, block * parts])

    batch, blocks = axis_size(x, 0), axis_size(x, 1) / block
    rows = (x[:, : blocks * block] if block > 1 else x).reshape([batch, blocks, block * parts])
    y = op.Conv(*(transposed(item, [0, 2, 1]) for item in (rows, weights)), strides=[hop // block])
    return transposed(y, [0, 2, 1]).reshape([batch, axis_size(y, 2), bins, 2])


ENTRIES: Final[Entries] = {"DFT": _dft, "STFT": _stft}
