"""How a convolution's work is cut up. This runs at bind time, on sizes that may be guesses."""

import math
from dataclasses import replace
from functools import cache
from typing import Final

from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import i32
from onnx_ferry.ops.kernels.layers.geometry import Pair
from onnx_ferry.ops.kernels.layers.variants import (
    MOST_PATCH_PIXELS,
    MOST_ROWS,
    UNIT_BYTES,
    Arithmetic,
    Tile,
)

_PATCH_BYTES: Final = 24 << 10
"""With the weights and the results, about what the first cache holds."""
MOST_PATCH_BYTES: Final = 256 << 10
"""What the second cache surely holds."""
_LARGEST_PATCH_BYTES: Final = 2 << 20
"""Long rows stream from the last cache more cheaply than all weights would again."""
_ENOUGH_PIXELS: Final = 96
"""For the weights to be worth fetching from beyond the second cache."""
_OVERHEAD: Final = 32
"""What a job costs to start, and a row of a patch to copy, in pixels. Long rows prefetch well."""
TASK_STEPS: Final = 1 << 15
"""How many products of vectors are worth handing to another thread."""
_FINISHING_STEPS: Final = 6
WIDEST_BLOCK: Final = 64


def block_width(channels: int, element_bytes: int) -> int:
    """For a layer with no products: two registers, or the largest power of two that fits."""
    return min(2 * target().isa.vector_bytes // element_bytes, 1 << channels.bit_length() - 1)


def lanes_for(channels: int) -> int:
    most = target().isa.vector_bytes // UNIT_BYTES
    return next((n for n in (4, 8) if channels <= n < most), most)


def choose_tile(
    channels: int, pixels: int, is_float: bool, depthwise: bool = False, in_pairs: bool = False
) -> Tile:
    """Few shapes are on offer, since each is a kernel to compile."""
    isa, lanes = target().isa, lanes_for(channels)
    is_vector = pixels == 1 and not depthwise
    if channels <= lanes:
        return Tile(1 if is_vector else MOST_ROWS, 1, lanes, channels)
    if is_vector:
        shapes = [(1, 8)] * isa.multiplies_by_lane + [(1, 4), (1, 1)]
    elif in_pairs:  # A step holds more weights, and its sums in int16.
        shapes = [(isa.vector_registers // 4, 2), (8, 1)]
    elif isa.multiplies_by_lane and not depthwise:  # Each row's factors take a register.
        shapes = [(6, 4), (4, 4), (6, 3), (8, 2), (8, 1)]
    elif isa.vector_registers == 32:
        shapes = [(6, 4), (8, 3), (8, 2), (8, 1)]
    else:  # An integer product needs a register of its own before it is added.
        shapes = [(6, 2), (4 if is_float else 3, 3), (8, 1)]

    def cost(tile: Tile) -> float:
        """Two products or two loads take a cycle."""
        products, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        step = max(products, loads) + loads / 4 + 1
        if depthwise:  # Each product loads, and a block is best made of whole cache lines.
            step = products + loads / 2 + products / 8 * (tile.vectors % 2)
        return -(-pixels // tile.rows) * -(-channels // tile.width) * step

    tiles = (Tile(rows, vectors, lanes, vectors * lanes) for rows, vectors in shapes)
    return min((tile for tile in tiles if tile.width <= channels), key=cost)


def by_lane(arithmetic: Arithmetic, run_units: int) -> Arithmetic:
    """With steps of several units where that spares loads, and a matrix instruction if one fits."""
    isa, tile = target().isa, arithmetic.tile
    if not isa.multiplies_by_lane:
        return arithmetic
    units = math.gcd(run_units, tile.lanes)
    if units == 1 and run_units % 3 == 0 and not arithmetic.in_parts:  # As in an RGB image.
        units = 3
    is_plain = arithmetic.sums == i32 and not arithmetic.has_short_tiles
    side = math.gcd(units, tile.rows, tile.lanes) if is_plain else 1
    while side > 1 and not isa.dot_product(arithmetic.factor.size, tile.lanes, side):
        side //= 2
    return replace(arithmetic, lane_units=units, side=side)


def block_starts(channels: int, width: int) -> list[int]:
    """The last block overlaps the one before, so no vector needs a mask."""
    return [min(start, channels - width) for start in range(0, channels, width)]


@cache
def choose_patch(
    windows: Pair, strides: Pair, spans: Pair, pixel_bytes: int, tile_rows: int, copying: float
) -> Pair:
    """A job's height and width: those that copy and waste least. One window must fit.

    `copying` is what a pixel of the patch costs, where computing one of the output costs 1.
    """

    def covered(axis: int, count: int) -> int:
        return (count - 1) * strides[axis] + spans[axis]

    def job_cost(height: int, width: int) -> float:
        copied = covered(0, height) * (covered(1, width) + _OVERHEAD)
        return -(-height * width // tile_rows) * tile_rows + copied * copying + _OVERHEAD

    def cost(shape: Pair) -> float:
        down, across = (
            [(total // size, size), (total % size > 0, total % size)]
            for total, size in zip(windows, shape, strict=True)
        )
        return sum(m * n * job_cost(height, width) for m, height in down for n, width in across)

    def widths(height: int) -> set[int]:
        """The widest that fits, and the same number of strips made even."""

        def fitting(budget: int) -> int:
            return (budget // pixel_bytes // covered(0, height) - spans[1]) // strides[1] + 1

        enough = min(-(-_ENOUGH_PIXELS // height), fitting(_LARGEST_PATCH_BYTES))
        most = min(max(fitting(_PATCH_BYTES), enough), MOST_PATCH_PIXELS // height, windows[1])
        if most < 1:
            return set()
        even = -(-windows[1] // -(-windows[1] // most))
        return {even, min(-(-even // tile_rows) * tile_rows, most), most - most % tile_rows or most}

    heights = {-(-windows[0] // bands) for bands in range(1, 5)} | {1, 2, 3, 4, 6, 8, 12}
    shapes = [(h, w) for h in sorted(heights) if h <= windows[0] for w in sorted(widths(h))]
    return min(shapes, key=cost)


def block_steps(tile: Tile, pixels: int, units: int) -> int:
    """The cost of one block of a job, in products of vectors."""
    return pixels * tile.vectors * (units + _FINISHING_STEPS)
