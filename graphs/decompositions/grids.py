"""GridSample, as one Gather of every pixel that a point touches, and their weighted sum."""

import math
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.steps import Entries, transposed
from onnx_ferry.graphs.types.tensor_type import FLOATS, static
from onnx_ferry.graphs.value import Value

_WHOLE: Final = 2**24
"""float32 holds every integer up to this."""
_OFFSETS: Final = {"linear": [0, 1], "cubic": [-1, 0, 1, 2]}
_CUBIC: Final = np.array([[-3, 5, -5, 3], [6, -9, 6, -3], [-3, 0, 3, 0], [0, 4, 0, 0]]) / 4
"""Keys's weights for a = -0.75, as polynomials of the fraction: a row a power, a column a tap."""


def _grid_sample(
    op: StandardOps, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str
) -> Value:
    """The steps are on [image axes, taps, batch, points]. They stay in floats, which are fast."""
    if mode != "nearest" and x.dtype not in FLOATS:
        raise FerryError(f"it interpolates {x.dtype}, and ONNX doesn't say how that rounds")
    rank, margin = x.ndim - 2, int(padding_mode == "zeros")
    batch, channels, *sizes = (axis_size(x, axis) for axis in range(x.ndim))
    counts = [axis_size(grid, axis) for axis in range(1, 1 + rank)]
    points = [batch, math.prod(counts)]

    lengths = x.builder.vector(*sizes[::-1]).astype(grid.dtype).reshape([rank, 1, 1, 1])
    places = transposed(grid.reshape([1, *points, rank]), [3, 0, 1, 2]) + 1
    places = places * ((lengths - 1) / 2) if align_corners else places * (lengths / 2) - 0.5
    places = op.Where(places > -_WHOLE, op.Min(places, _WHOLE), -_WHOLE)  # So a NaN is outside.
    pixels, weights = _taps(op, places, mode)
    if padding_mode == "reflection":
        pixels = _reflected(op, pixels, lengths, align_corners)
    pixels = op.Min(op.Max(pixels + margin if margin else pixels, 0), lengths + (2 * margin - 1))

    image = transposed(x, [0, *range(2, x.ndim), 1])
    if margin:  # A weight of zero would not hide an infinite pixel.
        image, sizes = op.Pad(image, [0, *[1] * rank, 0] * 2), [size + 2 for size in sizes]
    if (shape := static(image.shape[:-1])) is None or math.prod(shape) > _WHOLE:
        pixels = pixels.astype(np.int32)
    rows, shares = pixels[-1], None if weights is None else weights[-1]
    if x.shape[0] != 1:
        rows += (op.Range(0, batch, 1) * sizes[0]).astype(rows.dtype)[:, None]
    for axis in range(1, rank):
        taps = [len(_OFFSETS.get(mode, [0])) ** (axis + 1), *points]
        rows = (rows[:, None] * sizes[axis].astype(rows.dtype) + pixels[-1 - axis]).reshape(taps)
        if shares is not None and weights is not None:
            shares = (shares[:, None] * weights[-1 - axis]).reshape(taps)

    y = op.Gather(image.reshape([batch * math.prod(sizes), channels]), rows.astype(np.int32))
    if shares is not None:
        y = op.ReduceSum(y * shares.astype(x.dtype)[..., None], [0])
    return transposed(y.reshape([batch, *counts, channels]), [0, rank + 1, *range(1, rank + 1)])


def _taps(op: StandardOps, places: Value, mode: str) -> tuple[Value, Value | None]:
    """The pixels around each place, and their weights."""
    if mode == "nearest":
        return op.Round(places), None
    first = op.Floor(places)
    fraction, offsets = places - first, np.array(_OFFSETS[mode], places.dtype).reshape(-1, 1, 1)
    if mode == "linear":
        return first + offsets, op.Concat(1 - fraction, fraction, axis=1)
    a, b, c, d = _CUBIC.astype(places.dtype)[..., None, None]
    return first + offsets, ((fraction * a + b) * fraction + c) * fraction + d


def _reflected(op: StandardOps, pixels: Value, lengths: Value, align_corners: int) -> Value:
    """By their distance from the nearest image of the first border."""
    period = op.Max(lengths - align_corners, 1) * 2
    pixels = pixels if align_corners else pixels + 0.5
    distance = abs(pixels - op.Round(pixels / period) * period)
    return distance if align_corners else distance - 0.5


ENTRIES: Final[Entries] = {"GridSample": _grid_sample}
