"""Convolutions of every kind, and products with a constant matrix.

Variant: a `Convolution`. Settings: a `CONVOLUTION`. Inputs: the image; each block's panel of
weights; each block's first input and output channel; each run's row and offset in a window.

A *job* is a rectangle of the output, times some *blocks* of its channels. For each block, *tiles*
of a few pixels add up *runs* of units that lie together in the rectangle's *patch* of the input.
"""

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Record, stack
from onnx_ferry.ops.compiler.types import i64, u8
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import Finisher
from onnx_ferry.ops.kernels.layers.patches import Image, Patch, copy_block, copy_group
from onnx_ferry.ops.kernels.layers.tiles import Job, PixelList, Runs, multiply
from onnx_ferry.ops.kernels.layers.variants import CONVOLUTION, UNIT_BYTES, Convolution
from onnx_ferry.ops.kernels.layers.windows import image_axes


@entry_point
def main(call: Call, layer: Convolution) -> None:
    x, panels, blocks, places = map(call.input, range(4))
    settings, arithmetic = Record(call.parameters, CONVOLUTION), layer.arithmetic
    batch, down, across = image_axes(call, settings)
    shape = stack(i64, MAX_RANK)
    for axis in loop(x.rank - 1):
        windows = select(axis == x.rank - 2, across.windows, down.windows)
        shape[axis] = select((settings["rank"] == 0) | (axis == 0), x.shape[axis], windows)
    shape[x.rank - 1] = settings["outputs"]
    pixels = batch * down.windows * across.windows
    finisher = Finisher(call, layer.epilogue, CONVOLUTION, 4, shape, x.rank, pixels)

    channels, patch_channels = settings["channels"], settings["patch_channels"]
    height, width = settings["patch_height"], settings["patch_width"]
    rows_per_window, factor_bytes = down.stride // settings["row_step"], arithmetic.factor.size

    def patch_rows(windows: Value) -> Value:
        return (windows - 1) * rows_per_window + settings["window_rows"]

    pitch = (across.size if layer.in_place else across.reach(width)) * patch_channels
    runs = Runs(stack(i64, places.shape[0]), places.shape[0], settings["run_units"])
    for run in loop(runs.count):
        row, offset = (places.data.view(i64)[2 * run + side] for side in (0, 1))
        runs.offsets[run] = (row * pitch + offset) * factor_bytes

    block_count, blocks_per_job = blocks.shape[0], settings["blocks_per_job"]
    parts = ceil_div(block_count, blocks_per_job)
    strips, bands = ceil_div(across.windows, width), ceil_div(down.windows, height)
    for jobs in call.parallel_ranges(parts * strips * bands * batch, settings["jobs_per_task"]):
        sources, targets = PixelList(), PixelList()
        if not layer.in_place:
            slack = runs.count * UNIT_BYTES + CACHE_LINE
            memory = stack(arithmetic.factor, patch_rows(height) * pitch + slack)
        for number in loop(*jobs):
            part, strip, band, index = _digits(number, parts, strips, bands)
            top, left = band * height, strip * width
            rows, columns = (
                minimum(height, down.windows - top),
                minimum(width, across.windows - left),
            )
            steps = rows_per_window * pitch, across.stride * patch_channels
            sources.fill(rows, columns, 0, *(step * factor_bytes for step in steps))
            corner = (index * down.windows + top) * across.windows + left
            targets.fill(rows, columns, corner, across.windows, 1)

            data = x.data.view(layer.source) + index * down.size * across.size * channels
            origin = down.start(top), across.start(left)
            if layer.in_place:
                memory = data + (origin[0] * pitch + origin[1] * channels)
            patch = Patch(memory, pitch, *origin, patch_rows(rows), across.reach(columns))
            job = Job(memory.view(u8), runs, rows * columns, sources, targets)
            copied, first = variable(-1), part * blocks_per_job
            for block in loop(first, minimum(first + blocks_per_job, block_count)):
                channel, output = (blocks.data.view(i64)[2 * block + side] for side in (0, 1))
                fill = settings["fill"].to(layer.source)
                image = Image(data + channel, down.size, across.size, channels, fill)
                if arithmetic.depthwise:
                    copy_block(
                        patch, image, arithmetic, settings["row_step"], settings["pair_step"]
                    )
                elif not layer.in_place:
                    with when(channel != copied):
                        copy_group(patch, image, patch_channels)
                        copied.set(channel)
                panel = panels.data + block * panels.shape[1]
                multiply(arithmetic, job, panel, finisher.block(output, arithmetic.tile.width))


def _digits(number: Value, *bases: Value) -> list[Value]:
    """From the lowest up; the last is what remains."""
    digits = []
    for base in bases:
        number, digit = divmod(number, base)
        digits.append(digit)
    return [*digits, number]
