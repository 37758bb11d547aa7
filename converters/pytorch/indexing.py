"""Reading and writing elements by their positions."""

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from onnx_ferry.converters.common.creation import fill, full_like
from onnx_ferry.converters.common.elementwise import select
from onnx_ferry.converters.common.operands import Int, required, size_of, sizes_of
from onnx_ferry.converters.pytorch.calls import TorchContext
from onnx_ferry.converters.pytorch.elementwise import widened
from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import flatten, true_coordinates
from onnx_ferry.graphs.decompositions.steps import along, transposed
from onnx_ferry.graphs.numpy.indexing import (
    advanced_index,
    by_coordinates,
    columns_of,
    diagonal_places,
)
from onnx_ferry.graphs.numpy.shaping import repeated_positions
from onnx_ferry.graphs.types.permutations import to_front
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_REDUCTIONS: Final = {
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "max",
    "amin": "min",
}


def _expanded(x: Value, like: Value) -> Value:
    if x.shape == like.shape and None not in x.shape:
        return x
    y = x.builder.op.Expand(x, x.builder.op.Shape(like))
    return x.builder.refine(y, like.shape) if x.ndim == 0 else y


def _with_an_axis(x: Value) -> Value:
    return x if x.ndim else x[None]


@RULES.add("copy.default")
def copy(x: Value, source: Value) -> Value:
    return _expanded(source[(0,) * (source.ndim - x.ndim)], x)


@RULES.add("scatter", "scatter_add.default", "scatter_reduce.two")
def scatter(
    context: TorchContext,
    x: Value,
    index: Value,
    source: Value | None = None,
    *,
    dim: int,
    value: float | Value = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    op, builder = context.op, context.builder
    if index.type.size == 0:
        return x
    if not x.ndim:
        options = {"dim": 0, "value": value, "reduce": reduce, "include_self": include_self}
        return scatter(context, x[None], index, source, **options)[0]  # type: ignore[arg-type]
    reduce = "sum" if "scatter_add" in context.node.op else reduce
    index = _with_an_axis(index)
    source = builder.value(value) if source is None else source
    source = source.astype(x.dtype)
    if not source.ndim:
        source = _expanded(source, index)
    elif source.shape != index.shape:
        source = op.Slice(source, [0] * x.ndim, op.Shape(index))
    if reduce is None:
        return op.ScatterElements(x, index, source, axis=dim)

    def scattered(target: Value, updates: Value, reduction: str) -> Value:
        return op.ScatterElements(target, index, updates, axis=dim, reduction=reduction)

    x, source = (y.astype(np.int64) if y.dtype == bool else widened(y) for y in (x, source))
    reduction = _REDUCTIONS[reduce]
    if not include_self:  # Any of the numbers will do as the start of a maximum.
        start = {"add": 0, "mul": 1}.get(reduction)
        x = scattered(x, source if start is None else full_like(source, start), "none")
    y = scattered(x, source, reduction)
    if reduction in ("max", "min") and x.dtype in FLOATS:  # Clipping keeps only a NaN.
        return y - scattered(op.Clip(x, 0, 0), op.Clip(source, 0, 0), "add")
    if reduce != "mean":
        return y
    counts = op.Max(scattered(full_like(x, include_self), full_like(source, 1), "add"), 1)
    return y / counts if x.dtype in FLOATS else y // counts


def _masks_as_bool(indices: Sequence[Value | None]) -> list[Value | None]:
    return [x.astype(bool) if x is not None and x.dtype == np.uint8 else x for x in indices]


def _transposed_back(x: Value, perm: Sequence[int]) -> Value:
    return transposed(x, np.argsort(perm).tolist())


@RULES.add("index.Tensor", "_unsafe_index.Tensor")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    return advanced_index(x, _masks_as_bool(indices))


@RULES.add("index_put.default", "_unsafe_index_put.default")
def index_put(
    x: Value, indices: Sequence[Value | None], values: Value, *, accumulate: bool
) -> Value:
    op, values, mask = x.builder.op, values.astype(x.dtype), indices[0]
    is_masked = len(indices) == 1 and mask is not None and mask.dtype == bool
    if mask is not None and is_masked and values.type.size == 1 and not accumulate:
        return select(mask[(..., *[None] * (x.ndim - mask.ndim))], values.reshape([]), x)
    coordinates, axes, place = by_coordinates(columns_of(_masks_as_bool(indices)))
    perm = to_front(x.ndim, axes)
    x = transposed(x, perm)
    sizes = [*sizes_of(coordinates)[:-1], *sizes_of(x)[len(axes) :]]
    values = values[(0,) * (values.ndim - len(sizes)) + (None,) * (len(sizes) - values.ndim)]
    values = transposed(values, to_front(len(sizes), range(place, place + coordinates.ndim - 1)))
    values = op.Expand(values, x.builder.vector(*sizes))
    y = op.ScatterND(x, coordinates, values, reduction="add" if accumulate else None)
    return _transposed_back(y, perm)


@RULES.add("take")
def take(x: Value, places: Value) -> Value:
    return x.builder.op.Gather(flatten(x), places)


@RULES.add("put")
def put(x: Value, places: Value, source: Value, *, accumulate: bool) -> Value:
    reduction = "add" if accumulate else None
    y = x.builder.op.ScatterElements(*map(flatten, (x, places, source)), reduction=reduction)
    return y.reshape(sizes_of(x))


@RULES.add("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    return take(_expanded(x, mask), true_coordinates(flatten(_expanded(mask, x)))[:, 0])


@RULES.add("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    places = true_coordinates(flatten(_expanded(mask, x)))[:, 0]
    return put(_expanded(x, mask), places, flatten(source)[: size_of(places, 0)], accumulate=False)


@RULES.add("nonzero")
def nonzero(x: Value) -> Value:
    return true_coordinates(x)


@RULES.add("nonzero_static")
def nonzero_static(x: Value, *, size: Int, fill_value: int) -> Value:
    found = true_coordinates(x)
    filler = fill(x.builder.vector(size, x.ndim), x.builder.constant(np.int64(fill_value)))
    return x.builder.op.Concat(found, filler, axis=0)[:size]


@RULES.add("repeat_interleave.Tensor")
def repeat_interleave(counts: Value) -> Value:
    return repeated_positions(counts.astype(np.int64))


@RULES.add("diagonal.default", "diagonal_copy.default")
def diagonal(x: Value, *, offset: int, dim1: int, dim2: int) -> Any:
    return x.diagonal(offset, dim1, dim2)


@RULES.add("diagonal_scatter")
def diagonal_scatter(x: Value, source: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    joined, places, perm = diagonal_places(x, offset, dim1, dim2)
    source = source.astype(x.dtype)
    y = x.builder.op.ScatterElements(joined, _expanded(places, source), source, axis=-1)
    return _transposed_back(y.reshape([size_of(x, axis) for axis in perm]), perm)


def _storage_places(
    context: TorchContext, x: Value, size: Sequence[Int], stride: Sequence[Int], offset: Int | None
) -> tuple[Value, list[int]]:
    """Strides address memory, which only a tensor without gaps has all of.

    Gives the places, in `x` with its axes in the order of that memory, and the order.
    """
    example = context.examples[0]
    order = list(example.dim_order())
    if not example.permute(order).is_contiguous():
        raise FerryError("its strides address the memory of a larger tensor")
    if not isinstance(start := example.storage_offset(), int):
        raise FerryError("its input starts at a symbolic place in memory")
    places = x.builder.value(np.int64(0)) + (0 if offset is None else offset - start)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + along(x.builder.op.Range(0, count, 1) * step, axis, len(size))
    inside = [places >= 0, places < math.prod(sizes_of(x))]
    return required(places, inside, "its strides must stay inside its input"), order


@RULES.add("as_strided", "as_strided_copy")
def as_strided(
    context: TorchContext,
    x: Value,
    *,
    size: Sequence[Int],
    stride: Sequence[Int],
    storage_offset: Int | None,
) -> Value:
    places, order = _storage_places(context, x, size, stride, storage_offset)
    return take(transposed(x, order), places)


@RULES.add("as_strided_scatter")
def as_strided_scatter(
    context: TorchContext,
    x: Value,
    source: Value,
    *,
    size: Sequence[Int],
    stride: Sequence[Int],
    storage_offset: Int | None,
) -> Value:
    places, order = _storage_places(context, x, size, stride, storage_offset)
    return _transposed_back(put(transposed(x, order), places, source, accumulate=False), order)


@RULES.add("gather.default")
def gather(x: Value, index: Value, *, dim: int) -> Value:
    if index.type.size == 0:
        return _expanded(x.builder.constant(np.zeros((), x.dtype)), index)
    y = x.builder.op.GatherElements(_with_an_axis(x), _with_an_axis(index), axis=dim)
    return y if index.ndim else y[0]


@RULES.add("segment_reduce.default")
def segment_reduce(
    context: TorchContext,
    x: Value,
    lengths: Value | None = None,
    indices: Value | None = None,
    offsets: Value | None = None,
    *,
    reduce: str,
    axis: int,
    initial: float | None,
) -> Value:
    """An element's segment is the number of those that end before it."""
    op, axis, bounds = context.op, axis % x.ndim, lengths if offsets is None else offsets
    if bounds is None:
        raise FerryError("needs lengths or offsets")
    bounds = bounds.astype(np.int64)
    if offsets is None:
        bounds = op.CumSum(op.Pad(bounds, [1, 0], None, [-1]), -1)
    # What lies before the first bound, or behind the last, goes to a further segment.
    *outer, count = sizes_of(bounds)
    blank = fill(x.builder.vector(*outer, size_of(x, axis) + 1), x.builder.constant(np.int64(0)))
    marks = op.ScatterElements(blank, bounds, full_like(bounds, 1), axis=-1, reduction="add")
    behind = (..., *[None] * (x.ndim - axis - 1))
    ids = _expanded(op.CumSum(marks, -1)[..., :-1][behind], x)
    neutral = {"max": -np.inf, "min": np.inf, "prod": 1}.get(reduce, 0)
    start = np.array(neutral if initial is None else initial, x.dtype)
    target = op.Expand(start, x.builder.vector(*outer, count + 1, *sizes_of(x)[axis + 1 :]))
    reduction = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    y = scatter(context, target, ids, x, dim=axis, reduce=reduction)
    y = op.Slice(y, [1], [-1], [axis])
    if reduce != "mean":
        return y
    sizes = (bounds[..., 1:] - bounds[..., :-1])[behind].astype(y.dtype)
    return y / (sizes if initial is None else op.Max(sizes, 1))
