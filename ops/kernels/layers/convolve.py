"""Convolutions of every kind, and products with a constant matrix.

Variant: a `Convolution`. Settings: a `CONVOLUTION`. Inputs: the image; each block's panel of
weights; each one's `BLOCK`; each run's row and offset in a window.

A *job* is a rectangle of the output, times some *blocks* of its channels. For each block, *tiles*
of a few pixels add up *runs* of units that lie together in the rectangle's *patch* of the input.
"""

from dataclasses import replace

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, stack
from onnx_ferry.ops.compiler.types import i64, u8
from onnx_ferry.ops.compiler.values import Index, Value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import Finisher
from onnx_ferry.ops.kernels.layers.patches import Image, Patch, copy_block, copy_group
from onnx_ferry.ops.kernels.layers.tiles import Job, PixelList, Runs, multiply
from onnx_ferry.ops.kernels.layers.variants import BLOCK, CONVOLUTION, UNIT_BYTES, Convolution
from onnx_ferry.ops.kernels.layers.windows import image_axes


@entry_point
def main(call: Call, layer: Convolution) -> None:
    x, panels, blocks, places = map(call.input, range(4))
    settings, arithmetic = Record(call.parameters, CONVOLUTION), layer.arithmetic
    batch, down, across = image_axes(call, settings)
    (spread_y, spread_x), shape = layer.spread, stack(i64, MAX_RANK)
    new_height, new_width = down.windows * spread_y, across.windows * spread_x
    for axis in loop(x.rank - 1):
        size = select(axis == x.rank - 2, new_width, new_height)
        shape[axis] = select((settings["rank"] == 0) | (axis == 0), x.shape[axis], size)
    shape[x.rank - 1] = settings["outputs"]
    pixels = batch * new_height * new_width
    finisher = Finisher(call, layer.epilogue, CONVOLUTION, 4, shape, x.rank, pixels)

    channels, patch_channels = settings["channels"], settings["patch_channels"]
    height, width, row_step = (
        settings["patch_height"],
        settings["patch_width"],
        settings["row_step"],
    )
    pitch = (across.size if layer.in_place else across.reach(width)) * patch_channels
    rows_per_window, factor_bytes = down.stride // row_step, arithmetic.factor.size

    def patch_rows(windows: Value) -> Value:
        return (windows - 1) * rows_per_window + settings["window_rows"]

    def bytes_to(row: Index, column: Index) -> Value:
        return (row * pitch + column * patch_channels) * factor_bytes

    runs = Runs(stack(i64, places.shape[0]), places.shape[0], settings["run_units"])
    for run in loop(runs.count):
        row, offset = (places.data.view(i64)[2 * run + side] for side in (0, 1))
        runs.offsets[run] = (row * pitch + offset) * factor_bytes

    def run_blocks(job: Job, patch: Patch, data: Pointer, first: Value) -> None:
        copied, fill = variable(-1), settings["fill"].to(layer.source)
        for number in loop(first, minimum(first + settings["blocks_per_job"], blocks.shape[0])):
            block = Record(blocks.data, BLOCK) + number
            image = Image(data + block["input"], down.size, across.size, channels, fill)
            if arithmetic.depthwise:
                copy_block(patch, image, arithmetic, settings["pair_step"])
            elif not layer.in_place:
                with when(block["input"] != copied):
                    copy_group(patch, image, patch_channels)
                    copied.set(block["input"])
            phase, results = job, finisher.block(block["output"], arithmetic.tile.width)
            if layer.spread != (1, 1):
                phase = replace(job, patch=job.patch + bytes_to(block["row"], block["column"]))
                results = replace(results, shift=block["y"] * new_width + block["x"])
            multiply(arithmetic, phase, panels.data + number * panels.shape[1], results)

    parts = ceil_div(blocks.shape[0], settings["blocks_per_job"])
    strips, bands = ceil_div(across.windows, width), ceil_div(down.windows, height)
    for jobs in call.parallel_ranges(parts * strips * bands * batch, settings["jobs_per_task"]):
        sources, targets = PixelList(), PixelList()
        if not layer.in_place:
            slack = runs.count * UNIT_BYTES + CACHE_LINE
            memory = stack(arithmetic.factor, patch_rows(height) * pitch + slack)
        for number in loop(*jobs):
            part, strip, band, index = _digits(number, parts, strips, bands)
            top, left = band * height, strip * width
            rows = minimum(height, down.windows - top)
            columns = minimum(width, across.windows - left)
            sources.fill(rows, columns, 0, bytes_to(rows_per_window, 0), bytes_to(0, across.stride))
            corner = (index * new_height + top * spread_y) * new_width + left * spread_x
            targets.fill(rows, columns, corner, spread_y * new_width, spread_x)

            data = x.data.view(layer.source) + index * down.size * across.size * channels
            origin = down.start(top), across.start(left)
            if layer.in_place:
                memory = data + (origin[0] * pitch + origin[1] * channels)
            patch = Patch(memory, pitch, *origin, patch_rows(rows), row_step, across.reach(columns))
            job = Job(memory.view(u8), runs, rows * columns, sources, targets)
            run_blocks(job, patch, data, part * settings["blocks_per_job"])


def _digits(number: Value, *bases: Value) -> list[Value]:
    """From the lowest up; the last is what remains."""
    digits = []
    for base in bases:
        number, digit = divmod(number, base)
        digits.append(digit)
    return [*digits, number]
