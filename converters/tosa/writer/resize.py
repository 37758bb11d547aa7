"""Resize: RESIZE where its fractions sample the same places, and otherwise weighted gathers."""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Final, NamedTuple, Self

import numpy as np

from onnx_ferry.converters.tosa.resize import checked_sampling
from onnx_ferry.converters.tosa.writer.instructions import Lowerings, shape_operand, tosa
from onnx_ferry.converters.tosa.writer.integers import as_bytes
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import as_image, known
from onnx_ferry.graphs.decompositions.windows import weighted_taps
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.rewriting.sampling import Sampling, listed_samplings
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_resize import IntegerResize

ARRANGE, FUSE = Lowerings(), Lowerings()

_MAX_SCALE: Final = 256


class _Grid(NamedTuple):
    """Output pixel `i` lies at `(i * step + offset) / unit`."""

    unit: int
    step: int
    offset: int
    border: int
    pixels: int

    @classmethod
    def of(cls, unit: int, step: int, offset: int, size: int, count: int) -> Self | None:
        """From `size` pixels to `count`, if TOSA allows that."""
        border = (count - 1) * step + offset - (size - 1) * unit
        try:
            checked_sampling(size, (unit, step), offset, border)
        except FerryError:
            return None
        return cls(unit, step, offset, border, count) if unit <= _MAX_SCALE * step else None


@ARRANGE.add("IntegerResize")
def integer_resize(node: Node, x: Value, *tables: Value) -> Sequence[Value]:
    """RESIZE widens int8, and samples at even steps."""
    found = as_bytes(node, x)
    arrays = [table.constant for table in tables if table.constant is not None]
    if found and len(arrays) == len(tables):
        rows, columns = map(_blending, x.static_shape[1:3], arrays[::2], arrays[1::2])
        if rows and columns:
            sums, zero = _instruction(found[0], rows, columns, "BILINEAR"), found[1]
            assume(sums, Range.of_type(found[0].dtype) * (area := rows.unit * columns.unit))
            return [sums + -zero * area if zero else sums]
    return IntegerResize().body(node.operands)


@ARRANGE.add("Resize")
def resize(node: Node, x: Value, *_: Value | None) -> Value:
    axes, settings = listed_samplings(node), node.attributes
    if settings["mode"] == "nearest":
        picks = {axis: item.nearest(settings["nearest_mode"]) for axis, item in axes.items()}
        grids = {axis: next(_picking(axes[axis], picks[axis]), None) for axis in axes}
        y = _resize(x, grids, "NEAREST") if x.dtype in (*FLOATS, np.int8, np.int16) else None
        for axis in axes if y is None else ():
            x = node.op.Gather(x, picks[axis], axis=axis)
        return x if y is None else y
    if x.dtype not in FLOATS:
        raise FerryError(f"the rounding of interpolated {x.dtype} is not defined")
    blurs = settings["antialias"] and any(item.scale < 1 for item in axes.values())
    if settings["mode"] == "linear" and not blurs:
        grids = {axis: _grid(item) for axis, item in axes.items()}
        if (y := _resize(x, grids, "BILINEAR")) is not None:
            return y
    for axis, item in axes.items():
        x = weighted_taps(x, axis, *item.taps(settings))
    return x


@FUSE.add(like.Gather(like.Gather("x", constant("rows"), axis=1), constant("columns"), axis=2))
def repeated_pixels(node: Node, x: Value, rows: Value, columns: Value) -> Value | None:
    """An NPU gathers slowly, or not at all."""
    if x.ndim != 4 or x.dtype not in (np.int8, np.int16) or not x.type.size:
        return None
    for size, picks in zip(x.static_shape[1:3], (rows, columns), strict=True):
        repeated = np.arange(size).repeat(max((picks.type.size or 0) // size, 1))
        if not np.array_equal(known(picks, "indices"), repeated):
            return None
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y: Value = node.op.Resize(x, None, None, node.output.static_shape, **settings)
    return y


def _picking(sampling: Sampling, picks: Array) -> Iterator[_Grid]:
    """The grids whose nearest pixels, with ties rounded up, are `picks`."""
    half, tiny = (
        Fraction(1, 2),
        Fraction(1, 2 * sampling.step.denominator * sampling.start.denominator),
    )
    centred = (sampling.step - 1) / 2
    for start in (centred, *(sampling.start + by for by in (0, -half, -tiny, half - tiny))):
        exact = Sampling(sampling.size, sampling.count, start, sampling.step)
        if (grid := _grid(exact)) and np.array_equal(exact.nearest("round_prefer_ceil"), picks):
            yield grid


def _blending(size: int, pixels: Array, shares: Array) -> _Grid | None:
    """The grid that gives the same sums as these tables of an IntegerResize."""
    shares, gaps = shares.astype(np.int64), pixels[:, 1] - pixels[:, 0]
    units = shares.sum(1)
    is_between = (gaps == 0) | ((gaps == 1) & (shares >= 0).all(1))
    if not units.size or np.ptp(units) or units[0] < 1 or not is_between.all():
        return None
    # An edge hides how far beyond it a position lies, but for the fraction, which is a share.
    unit, first, second = int(units[0]), int(shares[0, 1]), int(shares[:2, 1][-1])
    for strides, start in itertools.product(range(16), (0, -1, *range(1, 16))):
        step, offset = (second - first) % unit + strides * unit, first % unit + start * unit
        positions = (np.arange(len(pixels)) * step + offset).clip(0, (size - 1) * unit)
        grid = _Grid.of(unit, step, offset, size, len(pixels))
        if grid and np.array_equal(positions, (pixels * shares).sum(1)):
            return grid
    return None


def _grid(sampling: Sampling) -> _Grid | None:
    if sampling.step <= 0 and sampling.count > 1:
        return None
    unit = sampling.unit
    step, offset = max(int(sampling.step * unit), 1), int(sampling.start * unit)
    return _Grid.of(unit, step, offset, sampling.size, sampling.count)


def _resize(x: Value, grids: dict[int, _Grid | None], mode: str) -> Value | None:
    """With the axes that change as the image."""
    found = [grid for grid in grids.values() if grid]
    if not 0 < len(found) == len(grids) <= 2:
        return None
    rows, columns = [_Grid(1, 1, 0, 0, 1), *found][-2:]
    return as_image(x, list(grids), lambda image: _instruction(image, rows, columns, mode))


def _instruction(x: Value, rows: _Grid, columns: _Grid, mode: str) -> Value:
    parameters = (
        [*rows[:2], *columns[:2]],
        [rows.offset, columns.offset],
        [rows.border, columns.border],
    )
    return tosa(
        "RESIZE",
        x,
        *(shape_operand(x.builder, numbers) for numbers in parameters),
        shape=[x.static_shape[0], rows.pixels, columns.pixels, x.static_shape[3]],
        dtype=np.int32 if mode == "BILINEAR" and x.dtype == np.int8 else x.dtype,
        mode=mode,
    )
