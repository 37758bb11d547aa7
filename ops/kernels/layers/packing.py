"""Laying out weights, at bind time, in the order in which tiles read them."""

import math
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.layers.geometry import Geometry, Pair
from onnx_ferry.ops.kernels.layers.lending import lent_if_possible
from onnx_ferry.ops.kernels.layers.variants import UNIT_BYTES, Arithmetic

_TERMS_OF_INT16: Final = 256
"""So many products of an int16 and a centred byte fit int32."""
_PAIR_WEIGHT: Final = 2**15 // 255
"""Weights of one sign that add up to this, times any bytes, fit int16."""
_LINE: Final = 64


def centred(weights: Array, zero: int | Array) -> Array:
    """Integers less their zero point, as int8 if they fit."""
    if weights.dtype != np.uint8 and not np.any(zero):
        return weights
    weights = np.subtract(weights, zero, dtype=np.int16)
    return weights.astype(np.int8) if -128 <= weights.min() <= weights.max() < 128 else weights


def dense_runs(
    weights: Array, window: Geometry, terms: int, row_step: int, is_wide: bool
) -> tuple[Array, list[Pair]]:
    """[outputs, runs, whole units], and each run's row and offset in a window."""
    outputs, height, width, channels = weights.shape
    down, across = window.dilations
    columns = 1 if across == 1 else width
    length = width * channels // columns
    pieces = -(-length // (_TERMS_OF_INT16 if is_wide else length))
    piece = -(-length // (pieces * terms)) * terms
    runs = _extended(weights.reshape(outputs, height * columns, length), 2, pieces * piece)
    places = [
        (y * down // row_step, x * across * channels + index * piece)
        for y, x, index in np.ndindex(height, columns, pieces)
    ]
    return runs.reshape(outputs, len(places), piece), places


def depthwise_runs(
    weights: Array, window: Geometry, terms: int, row_step: int, pixel_pitch: int
) -> tuple[Array, list[Pair]]:
    """A run is one unit, whose terms lie below each other."""
    outputs, height, width, _ = weights.shape
    (down, across), rows = window.dilations, -(-height // terms)
    units = _extended(weights, 1, rows * terms).reshape(outputs, rows, terms, width)
    places = [
        (y * terms * down // row_step, x * across * pixel_pitch) for y, x in np.ndindex(rows, width)
    ]
    return units.swapaxes(2, 3).reshape(outputs, len(places), terms), places


def initial_sums(weights: Array, bias: Array | None, zero: int, sums: Type) -> Array:
    """The bias, less what the factors' zero point adds to each sum."""
    dtype = _dtype(sums)
    initial = np.zeros(len(weights), dtype)
    if bias is not None:
        initial += bias.astype(dtype)
    if zero:
        initial -= weights.reshape(len(weights), -1).sum(1, dtype) * dtype.type(zero)
    return initial


def panels(runs: Array, initial: Array, firsts: list[int], arithmetic: Arithmetic) -> Array:
    """The bytes that each block reads, in order: its initial sums, then [units, channels].

    Where weights or sums in int16 could overflow, further steps follow, which share the weights
    of one.
    """
    tile, terms = arithmetic.tile, UNIT_BYTES // arithmetic.factor.size
    dtype = runs.dtype if arithmetic.has_outliers else _dtype(arithmetic.weight)
    flat = np.asarray(runs.reshape(len(runs), -1), dtype, "C" if terms > 1 else "K")
    size, pitch = arithmetic.side * terms * dtype.itemsize, tile.vectors * tile.lanes
    units = flat.view(f"u{size}" if size <= 8 else f"V{size}")
    channels = np.array(firsts)[:, None] + np.minimum(np.arange(pitch), tile.width - 1)
    heads = initial[channels].view(np.uint8)
    data = _zeros((len(firsts), heads.shape[1] + units.shape[1] * pitch * size), heads.dtype)
    data[:, : heads.shape[1]], bodies = heads, data[:, heads.shape[1] :]
    dot = target().isa.dot_product(arithmetic.factor.size, tile.lanes)
    for body, first in zip(bodies, firsts, strict=True):
        body.view(units.dtype).reshape(-1, pitch)[:, : tile.width] = units[first:][: tile.width].T
        if dot and dot.is_planar:
            planes = body.view(dtype).reshape(-1, tile.lanes, terms).swapaxes(1, 2)
            body.view(dtype)[:] = planes.ravel()
    if not arithmetic.has_extra_steps:
        return lent_if_possible(data)
    blocks = [x.view(dtype).reshape(-1, arithmetic.step_units, 4 * pitch) for x in bodies]
    cut = shares if arithmetic.pair_units else _shares_of_outliers
    extras = [_extra_steps(x, cut(x), runs.shape[2] // terms, tile.lanes) for x in blocks]
    length = heads.shape[1] + blocks[0].size + -(-max(map(len, extras)) // _LINE) * _LINE
    longer = _zeros((len(firsts), length), data.dtype)
    for panel, head, steps, extra in zip(longer, heads, blocks, extras, strict=True):
        parts = head, steps.astype(np.int8, copy=False).ravel().view(np.uint8), extra
        np.concatenate(parts, out=panel[: sum(map(len, parts))])
    return lent_if_possible(longer)


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """From the start of a cache line."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:size].view(dtype).reshape(shape)


def shares(steps: Array) -> Array:
    """Into how many each of [steps, units, bytes] must be cut, for its sums to fit int16."""
    units, lanes = steps.shape[1], steps.astype(np.int16)
    sums = (np.maximum(sign * lanes, 0).sum(1, np.int16) for sign in (1, -1))
    largest = np.maximum(*((x[:, ::2] + x[:, 1::2]).max(1) for x in sums))
    return np.where(largest > _PAIR_WEIGHT, -(-largest // (_PAIR_WEIGHT - 2 * units)), 1)


def _shares_of_outliers(steps: Array) -> Array:
    """Likewise, for each weight to fit int8. Few of a trained uint8 layer's don't, once centred."""
    counts: Array = np.maximum(-(-steps.max((1, 2)) // 127), -(steps.min((1, 2)) // 128))
    return np.maximum(counts, 1)


def _extra_steps(steps: Array, counts: Array, run_units: int, lanes: int) -> Array:
    """Each follows a vector with its run and unit, and -1 ends them. `steps` keep a share."""
    origins = np.repeat(np.arange(len(steps)), counts - 1)
    ordinals = np.arange(len(origins)) - np.searchsorted(origins, origins) + 1
    divisors, whole = counts[origins, None, None], steps[origins]
    parts = ((whole + ordinals[:, None, None]) // divisors).astype(np.int8)
    steps[origins] = whole // divisors
    places = np.full((len(origins) + 1, lanes), -1, np.int32)
    places[:-1, 0], places[:-1, 1] = divmod(origins * steps.shape[1], run_units)
    headers, weights = places.view(np.uint8), parts.reshape(len(parts), steps[0].size)
    return np.append(np.concatenate([headers[:-1], weights.view(np.uint8)], 1), headers[-1])


def _extended(array: Array, axis: int, size: int) -> Array:
    """With zeros at the end of an axis."""
    if array.shape[axis] == size:
        return array
    longer = np.zeros((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    longer[tuple(map(slice, array.shape))] = array
    return longer


def _dtype(type: Type) -> np.dtype[Any]:
    return np.dtype(f"{type.kind}{type.size}")
