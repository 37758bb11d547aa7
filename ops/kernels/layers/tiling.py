"""How a convolution's work is cut up. This runs at bind time, on sizes that may be guesses."""

from functools import cache
from typing import Final

from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.kernels.layers.variants import MOST_PATCH_PIXELS, MOST_ROWS, UNIT_BYTES, Tile

PATCH_BYTES: Final = 24 << 10
"""With the weights and the results, about what the first cache holds."""
MOST_PATCH_BYTES: Final = 256 << 10
"""A patch is on the stack, of which a thread has half a megabyte or more."""
_ENOUGH_PIXELS: Final = 48
"""For the weights to be worth fetching from beyond the second cache."""
_PATCH_OVERHEAD: Final = 4
"""What a job costs to start, and a row of a patch to copy, in pixels."""
_TASK_STEPS: Final = 1 << 15
"""How many products of vectors are worth handing to another thread."""
_FINISHING_STEPS: Final = 6
_ENOUGH_JOBS: Final = 8
WIDEST_BLOCK: Final = 64


def has_vnni(lanes: int) -> bool:
    """Whether one instruction adds the products of so many units of integers."""
    processor = target()
    evex = processor.has("avx512vnni") and processor.has("avx512vl")
    return evex or (lanes <= 8 and processor.has("avxvnni"))


def block_width(channels: int, element_bytes: int) -> int:
    """For a layer with no products: two registers, or the largest power of two that fits."""
    return min(2 * target().vector_bytes // element_bytes, 1 << channels.bit_length() - 1)


def choose_tile(channels: int, pixels: int, is_float: bool) -> Tile:
    """Few shapes are on offer, since each is a kernel to compile."""
    processor = target()
    most = processor.vector_bytes // UNIT_BYTES
    lanes = next((n for n in (4, 8) if channels <= n < most), most)
    if channels <= lanes:
        return Tile(1 if pixels == 1 else MOST_ROWS, 1, lanes, channels)
    if pixels == 1:
        shapes = [(1, 4), (1, 1)]
    elif processor.vector_registers == 32:
        shapes = [(6, 4), (8, 3), (8, 2), (8, 1)]
    else:  # An integer product needs a register of its own before it is added.
        shapes = [(6, 2), (4 if is_float else 3, 3), (8, 1)]

    def cost(tile: Tile) -> float:
        """Two products or two loads take a cycle."""
        products, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        step = max(products, loads) + loads / 4 + 1
        return -(-pixels // tile.rows) * -(-channels // tile.width) * step

    tiles = (Tile(rows, vectors, lanes, vectors * lanes) for rows, vectors in shapes)
    return min((tile for tile in tiles if tile.width <= channels), key=cost)


def block_starts(channels: int, width: int) -> list[int]:
    """The last block overlaps the one before, so no vector needs a mask."""
    return [min(start, channels - width) for start in range(0, channels, width)]


@cache
def choose_patch(
    windows: tuple[int, int],
    strides: tuple[int, int],
    spans: tuple[int, int],
    pixel_bytes: int,
    tile_rows: int,
) -> tuple[int, int]:
    """A job's height and width: those that copy and waste least. One window must fit."""

    def covered(axis: int, count: int) -> int:
        return (count - 1) * strides[axis] + spans[axis]

    def size(shape: tuple[int, int]) -> int:
        return covered(0, shape[0]) * covered(1, shape[1]) * pixel_bytes

    def cost(shape: tuple[int, int]) -> float:
        height, width = shape
        jobs = -(-windows[0] // height) * -(-windows[1] // width)
        computed = -(-height * width // tile_rows) * tile_rows
        copied = (
            covered(0, height) * (covered(1, width) + _PATCH_OVERHEAD) / strides[0] / strides[1]
        )
        return jobs * (computed + copied / 2 + _PATCH_OVERHEAD)

    def widths(height: int) -> set[int]:
        """The widest that fits, and the same number of strips made even."""

        def fitting(budget: int) -> int:
            return (budget // pixel_bytes // covered(0, height) - spans[1]) // strides[1] + 1

        enough = min(-(-(_ENOUGH_PIXELS + tile_rows) // height), fitting(MOST_PATCH_BYTES))
        most = min(max(fitting(PATCH_BYTES), enough), MOST_PATCH_PIXELS // height, windows[1])
        if most < 1:
            return set()
        even = -(-windows[1] // -(-windows[1] // most))
        return {even, min(-(-even // tile_rows) * tile_rows, most), most - most % tile_rows or most}

    heights = {-(-windows[0] // bands) for bands in range(1, 9)} | set(range(1, 9))
    shapes = [(h, w) for h in sorted(heights) if h <= windows[0] for w in sorted(widths(h))]
    return min(shapes, key=cost)


def block_steps(tile: Tile, pixels: int, units: int) -> int:
    """The cost of one block of a job, in products of vectors."""
    return pixels * tile.vectors * (units + _FINISHING_STEPS)


def share_blocks(blocks: int, patches: int, steps: int) -> int:
    """How many blocks a job takes: all, unless there are too few patches to keep threads busy."""
    parts = min(-(-_ENOUGH_JOBS // patches), steps * blocks // (4 * _TASK_STEPS))
    return -(-blocks // max(parts, 1))


def jobs_per_task(steps: int) -> int:
    return -(-_TASK_STEPS // steps)
