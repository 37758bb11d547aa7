"""Resize: RESIZE where its fractions sample the same places, and otherwise weighted gathers."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Final, NamedTuple

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import Lowerings, shape_operand, tosa
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import reshaped, transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.rewriting.sampling import Sampling, listed_samplings
from onnx_ferry.graphs.types.permutations import inverse
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array
from onnx_ferry.graphs.value import Value

ARRANGE = Lowerings()

_MAX_NUMERATOR: Final = 2048
_MAX_SCALE: Final = 256
_MAX_SIZE: Final = 16383


class _Grid(NamedTuple):
    """Output pixel `i` lies at `(i * step + offset) / unit`."""

    unit: int
    step: int
    offset: int
    border: int


@ARRANGE.add(
    like.Resize(like.Mul(like.Cast("x"), constant("factor")), ..., mode="linear"), shared=True
)
def integer_interpolation(node: Node, x: Value, factor: Value) -> Value | None:
    """Of bytes, in a unit that makes every result whole."""
    number, axes = node.number(factor), listed_samplings(node)
    if x.dtype != np.int8 or node.output.dtype != np.int32 or number is None:
        return None
    grids = {axis: _grid(item) for axis, item in axes.items()}
    units = math.prod(grid.unit for grid in grids.values() if grid)
    y = None if number % units else _resize(x, axes, grids, "BILINEAR")
    if y is None:
        raise FerryError("TOSA can't interpolate integers at these places")
    return y if number == units else y * (int(number) // units)


@ARRANGE.add("Resize")
def resize(node: Node) -> Value:
    x, axes, settings = node.operands[0], listed_samplings(node), node.attributes
    if settings["mode"] == "nearest":
        picks = {axis: item.nearest(settings["nearest_mode"]) for axis, item in axes.items()}
        grids = {axis: next(_picking(axes[axis], picks[axis]), None) for axis in axes}
        y = _resize(x, axes, grids, "NEAREST") if x.dtype in (*FLOATS, np.int8, np.int16) else None
        for axis in axes if y is None else ():
            x = node.op.Gather(x, picks[axis], axis=axis)
        return x if y is None else y
    if x.dtype not in FLOATS:
        raise FerryError(f"the rounding of interpolated {x.dtype} is not defined")
    blurs = settings["antialias"] and any(item.scale < 1 for item in axes.values())
    if settings["mode"] == "linear" and not blurs:
        grids = {axis: _grid(item) for axis, item in axes.items()}
        if (y := _resize(x, axes, grids, "BILINEAR")) is not None:
            return y
    for axis, item in axes.items():
        pixels, weights = item.taps(settings)
        shares = weights.T.astype(x.dtype).reshape(-1, item.count, *[1] * (x.ndim - 1 - axis))
        taps = zip(pixels.T, shares, strict=True)
        x = node.op.Sum(*(node.op.Gather(x, tap, axis=axis) * share for tap, share in taps))
    return x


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


def _grid(sampling: Sampling) -> _Grid | None:
    unit, step = sampling.unit, sampling.step
    stride, offset = max(int(step * unit), 1), int(sampling.start * unit)
    border = (sampling.count - 1) * stride + offset - (sampling.size - 1) * unit
    fits = (
        (step > 0 or sampling.count == 1)
        and unit <= min(_MAX_NUMERATOR, _MAX_SCALE * stride)
        and stride < 16 * unit
        and -unit <= offset < 16 * unit
        and -16 * unit <= border < unit
        and max(sampling.size, sampling.count) <= _MAX_SIZE
    )
    return _Grid(unit, stride, offset, border) if fits else None


def _resize(
    x: Value, axes: dict[int, Sampling], grids: dict[int, _Grid | None], mode: str
) -> Value | None:
    """With the axes that change as the image, and the second or else the last as the channels."""
    found: Sequence[_Grid] = [grid for grid in grids.values() if grid]
    if not 0 < len(found) == len(axes) <= 2:
        return None
    others = [axis for axis in range(x.ndim) if axis not in axes]
    batch, channels = others[:1] if 0 in others else [], [axis for axis in others if axis]
    perm = (*batch, *axes, *channels)
    outer, inner = ([x.static_shape[axis] for axis in side] for side in (batch, channels))
    sizes, counts = [item.size for item in axes.values()], [item.count for item in axes.values()]
    rows, columns = [_Grid(1, 1, 0, 0), *found][-2:]
    parameters = (
        [*rows[:2], *columns[:2]],
        [rows.offset, columns.offset],
        [rows.border, columns.border],
    )
    y = tosa(
        "RESIZE",
        reshaped(transposed(x, perm), [math.prod(outer), *[1, *sizes][-2:], math.prod(inner)]),
        *(shape_operand(x.builder, numbers) for numbers in parameters),
        shape=[math.prod(outer), *[1, *counts][-2:], math.prod(inner)],
        dtype=np.int32 if mode == "BILINEAR" and x.dtype == np.int8 else x.dtype,
        mode=mode,
    )
    return transposed(reshaped(y, [*outer, *counts, *inner]), inverse(perm))
