"""Convolutions of every kind, and products with a constant matrix.

Variant: a `Patching`. Settings: a `CONVOLUTION`. Inputs: the image; perhaps what fills its
padding; each block's panel of weights; each one's `BLOCK`; each run's row and offset in a window.

A *job* is a rectangle of the output, times some *blocks* of its channels. For each block, *tiles*
of a few pixels add up *runs* of units that lie together in the rectangle's *patch* of the input.
"""

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import ceil_div, minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, stack
from onnx_ferry.ops.compiler.types import i64, u8
from onnx_ferry.ops.compiler.values import Index, Value, select, variable
from onnx_ferry.ops.kernels.abi import MAX_RANK
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import make_output
from onnx_ferry.ops.kernels.layers.jobs import Job, panels_in, share_jobs
from onnx_ferry.ops.kernels.layers.patches import Image, Patch, copy_block, copy_group
from onnx_ferry.ops.kernels.layers.tiling import TASK_STEPS
from onnx_ferry.ops.kernels.layers.variants import BLOCK, CONVOLUTION, UNIT_BYTES, Patching
from onnx_ferry.ops.kernels.layers.windows import Axis, image_axes


@entry_point
def main(call: Call, layer: Patching) -> None:
    x, inputs = call.input(0), 4 + layer.is_fill_fed
    weights, blocks, places = map(call.input, range(inputs - 3, inputs))
    panels, panel_bytes = panels_in(weights)
    settings, callee = Record(call.parameters, CONVOLUTION), call.callee()
    fill = settings["fill"].to(layer.source)
    if layer.is_fill_fed:
        call.require_equal(call.input(1).size(), 1, "got {} zero points, not {}")
        fill = call.input(1).data.view(layer.source)[0]
    batch, down, across = image_axes(call, settings)
    (spread_y, spread_x), shape = layer.spread, stack(i64, MAX_RANK)
    new_height, new_width = down.windows * spread_y, across.windows * spread_x
    for axis in loop(x.rank - 1):
        length = select(axis == x.rank - 2, new_width, new_height)
        shape[axis] = select((settings["rank"] == 0) | (axis == 0), x.shape[axis], length)
    shape[x.rank - 1] = settings["outputs"]
    output = make_output(call, settings, inputs, shape, x.rank)

    channels, patch_channels = settings["channels"], settings["patch_channels"]
    height, width, blocks_per_job, jobs_per_task = _jobs(
        settings, batch, down, across, blocks.shape[0]
    )
    row_step = settings["row_step"]
    pitch = (across.size if layer.in_place else across.reach(width)) * patch_channels
    rows_per_window, factor_bytes = down.stride // row_step, layer.factor.size

    def patch_rows(windows: Value) -> Value:
        return (windows - 1) * rows_per_window + settings["window_rows"]

    def bytes_to(row: Index, column: Index) -> Value:
        return (row * pitch + column * patch_channels) * factor_bytes

    run_count = places.shape[0]
    runs = call.local(8 * run_count)[0].view(i64)
    for run in loop(run_count):
        row, offset = (places.data.view(i64)[2 * run + side] for side in (0, 1))
        runs[run] = (row * pitch + offset) * factor_bytes

    def run_blocks(
        job: Job, patch: Patch, data: Pointer, part: Value, corner: Value, size: tuple[Value, Value]
    ) -> None:
        def list_targets(shift: Index) -> None:
            job.list_pixels("targets", size, corner + shift, spread_y * new_width, spread_x)

        if layer.spread == (1, 1):
            list_targets(0)
        copied, first = variable(-1), part * blocks_per_job
        for number in loop(first, minimum(first + blocks_per_job, blocks.shape[0])):
            block = Record(blocks.data, BLOCK) + number
            image = Image(data + block["input"], down.size, across.size, channels, fill)
            if layer.depthwise:
                copy_block(patch, image, layer.depthwise, settings["pair_step"])
            elif not layer.in_place:
                with when(block["input"] != copied):
                    copy_group(patch, image, patch_channels)
                    copied.set(block["input"])
            start = patch.memory.view(u8)
            if layer.spread != (1, 1):
                list_targets(block["y"] * new_width + block["x"])
                start += bytes_to(block["row"], block["column"])
            job.run_block(start, panels + number * panel_bytes, block["output"], panel_bytes)

    parts = ceil_div(blocks.shape[0], blocks_per_job)
    strips, bands = ceil_div(across.windows, width), ceil_div(down.windows, height)
    for jobs in call.parallel_ranges(parts * strips * bands * batch, jobs_per_task):
        job = Job(callee, output, runs, run_count, settings["run_units"])
        if not layer.in_place:
            slack = 2 * run_count * UNIT_BYTES + CACHE_LINE
            (room,) = call.local((patch_rows(height) * pitch + slack) * factor_bytes)
            memory = room.view(layer.factor)
        for number in loop(*jobs):
            part, strip, band, index = _digits(number, parts, strips, bands)
            top, left = band * height, strip * width
            size = minimum(height, down.windows - top), minimum(width, across.windows - left)
            job.list_pixels(
                "sources", size, 0, bytes_to(rows_per_window, 0), bytes_to(0, across.stride)
            )
            data = x.data.view(layer.source) + index * down.size * across.size * channels
            origin = down.start(top), across.start(left)
            if layer.in_place:
                memory = data + (origin[0] * pitch + origin[1] * channels)
            patch = Patch(
                memory, pitch, *origin, patch_rows(size[0]), row_step, across.reach(size[1])
            )
            corner = (index * new_height + top * spread_y) * new_width + left * spread_x
            run_blocks(job, patch, data, part, corner, size)


def _jobs(settings: Record, batch: Value, down: Axis, across: Axis, blocks: Value) -> list[Value]:
    """A job's height, width and blocks, and a task's jobs. Only now are all sizes known."""
    height, width = variable(settings["patch_height"]), variable(settings["patch_width"])
    pixels, steps = batch * down.windows * across.windows, settings["pixel_steps"]
    blocks_per_job, jobs_per_task = variable(blocks), variable(pixels + 1)
    with when(pixels * steps * blocks > TASK_STEPS):
        bands, strips = ceil_div(down.windows, height), ceil_div(across.windows, width)
        height.set(ceil_div(down.windows, bands))  # A small rest would fetch all weights again.
        rows = select(height == 1, settings["tile_rows"], 1)
        width.set(minimum(ceil_div(across.windows, strips * rows) * rows, width))
        area = height * minimum(width, across.windows)
        shares = share_jobs(blocks, batch * bands * strips, area * steps)
        blocks_per_job.set(shares[0])
        jobs_per_task.set(shares[1])
    return [x.get() for x in (height, width, blocks_per_job, jobs_per_task)]


def _digits(number: Value, *bases: Value) -> list[Value]:
    """From the lowest up; the last is what remains."""
    digits = []
    for base in bases:
        number, digit = divmod(number, base)
        digits.append(digit)
    return [*digits, number]
