"""The same inputs for two models, whatever their layouts and scales: given or seeded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final, TypeAlias

import numpy as np

from onnx_ferry.cli.probing import Probe, Probed
from onnx_ferry.cli.tensors import Tensors, in_order
from onnx_ferry.converters.options import InputShapes
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.permutations import Perm, channels_first, inverse
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import (
    FLOATS,
    STRING,
    Array,
    Dim,
    Shape,
    TensorType,
    show_shape,
)
from onnx_ferry.passes.quantized.fixed import quantize

Feeds: TypeAlias = dict[str, Array]
_Ports: TypeAlias = tuple[Probe, Probe]

_FREE_SIZE: Final = 32
_INTEGERS: Final = ((0, 100), (0, 2), (1, 2))
"""The ranges to try in turn for wide integers, which are ids, masks or lengths."""


def paired_inputs(first: Probed, second: Probed) -> list[_Ports]:
    """By name, and the others in order. One that a model alone takes is paired with itself."""
    ours = [x for x in first.inputs if x not in second.inputs]
    theirs = [x for x in second.inputs if x not in first.inputs]
    if ours and theirs and len(ours) != len(theirs):
        raise FerryError(f"the inputs don't pair: {[*first.inputs]} and {[*second.inputs]}")
    others = {**second.inputs, **{a: second.inputs[b] for a, b in zip(ours, theirs, strict=False)}}
    pairs = [(x, others.get(x.name, x)) for x in first.inputs.values()]
    return pairs + [(second.inputs[x],) * 2 for x in theirs if not ours]


def given_feeds(ports: Sequence[_Ports], tensors: Tensors) -> tuple[Feeds, Feeds]:
    """The arrays may suit either model."""
    sides = [[pair[side].name for pair in ports] for side in (0, 1)]
    is_seconds = isinstance(tensors, dict) and tensors.keys() == {*sides[1]}
    arrays = [x for x in in_order(tensors, sides[is_seconds], "input") if x is not None]
    if len(arrays) != len(ports):
        raise FerryError(f"got {len(arrays)} inputs, but the models take {sides[0]}")
    return _for_both(ports, arrays)


def seeded_feeds(
    ports: Sequence[_Ports], shapes: InputShapes, seed: int
) -> Iterator[tuple[Feeds, Feeds]]:
    """Ever tamer ones, for a model that fails on some numbers."""
    if unknown := shapes.keys() - {x.name for pair in ports for x in pair}:
        names = [x.name for x, _ in ports]
        raise FerryError(f"no input is called {min(unknown)!r}; the inputs are {names}")
    sizes = _sizes(ports, shapes)
    for tameness in range(len(_INTEGERS)):
        random = np.random.default_rng(seed)
        drawn = (_drawn(*pair, random, tameness) for pair in zip(ports, sizes, strict=True))
        yield _for_both(ports, list(drawn))


def real_numbers(x: Array, grid: Quantization | None) -> Array:
    if grid is None or x.dtype in FLOATS:
        return x.astype(np.float64)
    scales, zeros = grid.spread(TensorType(x.dtype, x.shape))
    return np.asarray((x.astype(np.float64) - zeros) * scales.astype(np.float32))


def borrowed_grid(tensor: Probe, other: Probe) -> Quantization | None:
    """TOSA states no scales, and has signed integers for the other's unsigned ones."""
    if tensor.grid or not (tensor.type and tensor.is_integer and other.grid):
        return tensor.grid
    dtype, grid = tensor.type.dtype, other.grid
    if dtype.itemsize != grid.dtype.itemsize:
        return None
    shift = np.iinfo(dtype).min - grid.limits[0]
    return replace(grid, dtype=dtype, zero_points=grid.zero_points.astype(np.int64) + shift)


def image_layouts(rank: int) -> list[Perm]:
    """As it is, with the channels moved first, and with them moved last."""
    moved = [channels_first(rank), inverse(channels_first(rank))] if rank > 2 else []
    return [tuple(range(rank)), *moved]


def _type(port: Probe) -> TensorType:
    if port.type is None:
        raise FerryError(f"the input {port.name!r} is no tensor")
    return port.type


def _layout(shape: Shape, wanted: Shape | None) -> Perm | None:
    """The first in which the sizes suit those that are `wanted`."""
    for order in image_layouts(len(shape)) if wanted and len(wanted) == len(shape) else ():
        pairs = zip((shape[axis] for axis in order), wanted or (), strict=True)
        if all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int)):
            return order
    return None


def _sizes(ports: Sequence[_Ports], given: InputShapes) -> list[tuple[int, ...]]:
    """A free size is what `given` or the other model says; or else 1 for a batch."""
    shapes, symbols = [], dict[Dim, Dim]()
    for pair in ports:
        stated = [tuple(given[x.name]) for x in pair if x.name in given][:1]
        known = stated + [dims for x in pair if (dims := _type(x).shape) is not None]
        if not known:
            raise FerryError(f"the input {pair[0].name!r} has no stated shape; give --shape")
        shape = list(known[0])
        for other in known[1:]:
            for axis, size in zip(_layout(tuple(shape), other) or (), other, strict=False):
                free, fixed = (
                    (size, shape[axis]) if isinstance(shape[axis], int) else (shape[axis], size)
                )
                if isinstance(fixed, int):
                    shape[axis], symbols[free if isinstance(free, str) else ""] = fixed, fixed
        shapes.append(shape)

    def resolved(axis: int, size: Dim) -> int:
        default = _FREE_SIZE if axis else 1
        size = symbols.setdefault(size, default) if size and isinstance(size, str) else size
        return size if isinstance(size, int) else default

    return [tuple(resolved(*x) for x in enumerate(shape)) for shape in shapes]


def _drawn(pair: _Ports, shape: Sequence[int], random: np.random.Generator, tameness: int) -> Array:
    dtype = min((_type(x).dtype for x in pair), key=lambda x: (x in FLOATS, x.itemsize))
    if grid := next((x.grid for x in pair if x.grid and x.grid.channels == 1), None):
        low, high = grid.limits  # On the grid and seldom at its ends, as calibration data are.
        steps = random.normal((low + high) / 2, (high - low) / 7, shape).round().clip(low, high)
        return real_numbers(np.asarray(steps, grid.dtype), grid)
    if dtype in FLOATS:
        numbers = 1 - random.random(shape) if tameness else random.standard_normal(shape)
        return np.asarray(numbers).astype(dtype)
    if any(x.is_narrow for x in pair) and not tameness:
        return np.asarray(
            random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype
        )
    small = np.asarray(random.integers(*_INTEGERS[max(tameness, dtype.kind == "b")], shape))
    return (small.astype(str) if dtype == STRING else small).astype(dtype)


def _for_both(ports: Sequence[_Ports], arrays: Sequence[Array]) -> tuple[Feeds, Feeds]:
    pairs = list(zip(ports, arrays, strict=True))
    return (
        {a.name: _fitted(x, a, b, (a, b)) for (a, b), x in pairs},
        {b.name: _fitted(x, b, a, (a, b)) for (a, b), x in pairs},
    )


def _fitted(x: Array, port: Probe, other: Probe, pair: _Ports) -> Array:
    """Floats are real numbers, and integers are those of the first port that is quantized."""
    wanted, grid = _type(port), borrowed_grid(port, other)
    with located(f"input {port.name!r} takes {wanted}, got {show_shape(x.shape)}"):
        if x.dtype.kind in "iu":
            quantized = [y.grid for y in pair if y.is_integer and y.grid]
            held = next((y for y in quantized if y.dtype == x.dtype), None)
            x = real_numbers(x, held or quantized[0]) if quantized else x
        x = x.transpose(_layout(x.shape, wanted.shape) or tuple(range(x.ndim)))
        if x.dtype in FLOATS and port.is_integer and grid:
            return quantize(x, grid)
        if port.is_narrow and _type(other).dtype in FLOATS and not grid:
            raise FerryError("it states no scale, and the other model takes floats")
        return x.astype(wanted.dtype) if wanted.dtype in FLOATS and x.dtype != STRING else x
