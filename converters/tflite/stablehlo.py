"""Rules for StableHLO's general forms, which the converter keeps where no plain builtin fits."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common import reductions, scattering
from onnx_ferry.converters.common.creation import scalar
from onnx_ferry.converters.common.operands import Int, required, size_of, sizes_of
from onnx_ferry.converters.common.shaping import concat, expand_dims
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tflite.shaping import spread
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_COMBINERS: Final[dict[str, tuple[reductions.Reduction, str]]] = {
    "ADD": ("Sum", "Add"),
    "MUL": ("Prod", "Mul"),
    "MULTIPLY": ("Prod", "Mul"),
    "MAXIMUM": ("Max", "Max"),
    "MINIMUM": ("Min", "Min"),
    "LOGICAL_AND": ("All", "And"),
    "LOGICAL_OR": ("Any", "Or"),
}


@RULES.add("STABLEHLO_GATHER")
def gather(
    context: Context,
    x: Value,
    indices: Value,
    *,
    window_axes: Sequence[int],
    dropped: Sequence[int],
    indexed: Sequence[int],
    vector_axis: int,
    window: Sequence[int],
) -> Value:
    """Each start is clamped so that its window fits."""
    op, sizes = context.op, sizes_of(x)
    starts = _starts(x, indices, indexed, vector_axis, window_axes, dropped)
    if len(window) != x.ndim or min(window, default=0) < 0:
        raise FerryError(f"the window {list(window)} does not fit {x.type}")
    for axis in indexed:
        starts[axis] = op.Min(op.Max(starts[axis], 0), sizes[axis] - window[axis])
    spans = [span for axis, span in enumerate(window) if axis not in dropped]
    fits = [span <= size for span, size in zip(window, sizes, strict=True)]
    places = _flat(_coordinates(starts, window_axes, dropped, spans), sizes)
    return op.Gather(x.reshape([-1]), required(places, fits, "the window must fit the tensor"))


@RULES.add("STABLEHLO_SCATTER")
def scatter(
    context: Context,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    window_axes: Sequence[int],
    dropped: Sequence[int],
    indexed: Sequence[int],
    vector_axis: int,
    combiner: str,
) -> Value:
    """An update that falls outside goes to a spare place in front, which is then cut off."""
    op, sizes = context.op, sizes_of(x)
    starts = _starts(x, indices, indexed, vector_axis, window_axes, dropped)
    if updates.ndim != starts[0].ndim:
        raise FerryError(f"the updates {updates.type} do not fit the indices {indices.type}")
    spans = [size_of(updates, axis) for axis in window_axes]
    coordinates = _coordinates(starts, window_axes, dropped, spans)
    places = _flat(coordinates, sizes) + 1
    for index, size in zip(coordinates, sizes, strict=True):
        places = op.Where((index >= 0) & (index < size), places, 0)
    places, updates = op.Expand(places, op.Shape(updates)).reshape([-1]), updates.reshape([-1])
    y = concat([context.builder.constant(np.zeros(1, x.dtype)), x.reshape([-1])], 0)
    if not combiner:
        y = scattering.overwrite_rows(y, places, updates)
    elif x.dtype == bool:
        raise FerryError("can't combine booleans")
    else:
        reduction = _combiner(combiner)[1].lower()
        y = op.ScatterND(y, expand_dims(places, 1), updates, reduction=reduction)
    return y[1:].reshape(sizes)


@RULES.add("STABLEHLO_REDUCE_WINDOW")
def reduce_window(
    context: Context,
    x: Value,
    initial: Value,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    spacings: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    combiner: str,
) -> Value:
    """One axis after another. `initial` also fills the padding and the spaces."""
    op, (reduction, combine) = context.op, _combiner(combiner)
    strides, spacings, dilations = (item or [1] * x.ndim for item in (strides, spacings, dilations))
    paddings, initial = paddings or [0, 0] * x.ndim, scalar(initial)
    if any(len(row) != x.ndim or min(row, default=1) < 1 for row in (window, strides, dilations)):
        raise FerryError(f"the window, its strides or its dilations do not fit {x.type}")
    gaps = [spacing - 1 for spacing in spacings]
    y = spread(context, x, initial, before=paddings[::2], after=paddings[1::2], between=gaps)
    for axis, (span, stride, dilation) in enumerate(zip(window, strides, dilations, strict=True)):
        if (span, stride) != (1, 1):
            starts = op.Range(0, size_of(y, axis) - (span - 1) * dilation, stride)
            cells = op.Gather(y, starts[:, None] + op.Range(0, span, 1) * dilation, axis=axis)
            y = reductions.reduce(cells, reduction, [axis + 1])
    return op[combine](y, initial)


def _combiner(name: str) -> tuple[reductions.Reduction, str]:
    if (found := _COMBINERS.get(name.removeprefix("STABLEHLO_"))) is None:
        raise FerryError(f"the runtime can't combine elements with {name or 'an empty body'}")
    return found


def _starts(
    x: Value,
    indices: Value,
    indexed: Sequence[int],
    vector_axis: int,
    window_axes: Sequence[int],
    dropped: Sequence[int],
) -> list[Value]:
    """Where the windows begin along each axis of `x`, with size 1 on the `window_axes`."""
    op = x.builder.op
    indices = expand_dims(indices, -1) if vector_axis == indices.ndim else indices
    rank = indices.ndim - 1 + len(window_axes)
    lists = (indexed, x.ndim), (dropped, x.ndim), (window_axes, rank), ([vector_axis], indices.ndim)
    if (
        any(len({axis for axis in axes if 0 <= axis < end}) != len(axes) for axes, end in lists)
        or not 0 < len(dropped) + len(window_axes) == x.ndim
        or not indexed
        or indices.dtype.kind not in "iu"
    ):
        raise FerryError(f"its axes do not fit {x.type} and the indices {indices.type}")
    starts = [x.builder.constant(np.zeros([1] * rank, np.int64))] * x.ndim
    for entry, axis in enumerate(indexed):
        start = op.Gather(indices.astype(np.int64), entry, axis=vector_axis)
        starts[axis] = op.Unsqueeze(start, list(window_axes)) if window_axes else start
    return starts


def _coordinates(
    starts: list[Value], window_axes: Sequence[int], dropped: Sequence[int], spans: Sequence[Int]
) -> list[Value]:
    """Of every element of every window, for each axis. They broadcast against each other."""
    coordinates, kept = list(starts), [axis for axis in range(len(starts)) if axis not in dropped]
    for axis, place, span in zip(kept, window_axes, spans, strict=True):
        coordinates[axis] += along(starts[0].builder.op.Range(0, span, 1), place, starts[0].ndim)
    return coordinates


def _flat(coordinates: Sequence[Value], sizes: Sequence[Int]) -> Value:
    first, *others = (x * math.prod(sizes[axis + 1 :]) for axis, x in enumerate(coordinates))
    return sum(others, first)
