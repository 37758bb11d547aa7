"""A 3x3 convolution in one of `winograd_forms`.

Variant: the image's type. Settings: a `WINOGRAD`. Inputs: the image; the panels of each point's
blocks; each block's first channel; the bias. Callees: `tiles`, with no epilogue; `winograd_sums`.

A job transforms the pixels under some squares, and multiplies them, a matrix for each point.
"""

from typing import Final

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.functions import call_void
from onnx_ferry.ops.compiler.intrinsics import ceil_div, clamp, maximum, minimum
from onnx_ferry.ops.compiler.memory import CACHE_LINE, Pointer, Record, stack
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, address, f32, i16, i32, i64
from onnx_ferry.ops.compiler.values import Value, select
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import OUTPUT, make_output
from onnx_ferry.ops.kernels.layers.jobs import Job, panels_in
from onnx_ferry.ops.kernels.layers.variants import UNIT_BYTES
from onnx_ferry.ops.kernels.layers.windows import Axis, image_axes
from onnx_ferry.ops.kernels.layers.winograd_forms import (
    FORMS,
    SQUARE,
    SUMS,
    WINOGRAD,
    Form,
    on_both_axes,
)

_ENOUGH_JOBS: Final = 4
_LEAST_OUTPUTS: Final = 128
"""Of a job that transforms the same pixels as another."""


@entry_point
def main(call: Call, source: Type) -> None:
    x, weights, starts, bias = map(call.input, range(4))
    panels, panel_bytes = panels_in(weights)
    settings, factor = Record(call.parameters, WINOGRAD), f32 if source == f32 else i16
    form, (batch, down, across) = FORMS[f32 if source == f32 else i32], image_axes(call, settings)
    shape, channels, width = stack(i64, 4), settings["channels"], settings["width"]
    shape[0], shape[1], shape[2], shape[3] = (
        batch,
        down.windows,
        across.windows,
        settings["outputs"],
    )
    output = make_output(call, settings, 4, shape, x.rank)
    padding = call.local(channels * source.size)[0].view(source)
    for channel in loop(channels, widen=True):
        padding[channel] = settings["fill"].to(source)

    rows, columns = ceil_div(down.windows, form.size), ceil_div(across.windows, form.size)
    total, blocks, tile_rows = batch * rows * columns, starts.shape[0], settings["tile_rows"]
    bands = maximum(total // settings["job_squares"], 1)
    most = maximum(ceil_div(total, bands * tile_rows), 1) * tile_rows
    parts = clamp(_ENOUGH_JOBS // bands, 1, maximum(settings["outputs"] // _LEAST_OUTPUTS, 1))
    job_blocks = ceil_div(blocks, parts)
    square_bytes, pixel_bytes = SQUARE.itemsize + 8 * form.points, settings["units"] * UNIT_BYTES
    # Each stride has a line to spare, or all points would share a set of the cache.
    plane_bytes, block_sums = most * pixel_bytes + CACHE_LINE, most * (form.points + 1) * width
    callees, runs = (call.callee(0), call.callee(1)), stack(i64)
    runs[0] = 0

    for task in call.parallel(ceil_div(total, most) * parts):
        squares, planes, sums = call.local(
            most * square_bytes, form.points * plane_bytes, job_blocks * block_sums * 4
        )
        band, part = divmod(task, parts)
        count = minimum(most, total - band * most)
        for index in loop(count):
            square = Record(squares + index * square_bytes, SQUARE)
            line, column = divmod(band * most + index, columns)
            image, row = divmod(line, rows)
            corner = row * form.size, column * form.size
            data = x.data.view(source) + image * down.size * across.size * channels
            _locate(square, form, data, padding, channels, down, across, corner)
            square["corner"] = (image * down.windows + corner[0]) * across.windows + corner[1]
            transformed = (planes + index * pixel_bytes).view(factor)
            _transform(form, square, source, channels, transformed, plane_bytes // factor.size)

        first, end = part * job_blocks, minimum((part + 1) * job_blocks, blocks)
        products = Record.on_stack(OUTPUT).update(data=sums, channels=width)
        job = Job(callees[0], products, runs, 1, settings["units"])
        job.list_pixels("sources", (1, count), 0, 0, pixel_bytes)
        job.list_pixels("targets", (1, count), 0, 0, form.points + 1)
        for point in loop(form.points):
            for block in loop(first, end):
                panel = panels + (point * blocks + block) * panel_bytes
                place = (block - first) * block_sums + point * width
                job.run_block(planes + point * plane_bytes, panel, place, panel_bytes)

        rest = Record.on_stack(SUMS).update(output=output.start, pitch=across.windows)
        rest.update(squares=squares, count=count, bias=bias.data, inputs=channels)
        for block in loop(first, end):
            rest.update(channel=starts.data.view(i64)[block], point_bytes=blocks * panel_bytes)
            rest["sums"] = sums + (block - first) * block_sums * 4
            rest["panel"] = panels + block * panel_bytes
            call_void(callees[1], rest.start)


def _locate(
    square: Record,
    form: Form,
    image: Pointer,
    padding: Pointer,
    channels: Value,
    down: Axis,
    across: Axis,
    corner: tuple[Value, Value],
) -> None:
    square["last_row"], square["last_column"] = (
        axis.windows - 1 - start for axis, start in zip((down, across), corner, strict=True)
    )
    side = form.size + 2
    for row in loop(side):
        y = down.start(corner[0]) + row
        for column in range(side):
            x = across.start(corner[1]) + column
            is_inside = (y >= 0) & (y < down.size) & (x >= 0) & (x < across.size)
            pixel = image + (y * across.size + x) * channels
            square.end[row * side + column] = select(is_inside, pixel.word, padding.word)


def _transform(
    form: Form, square: Record, source: Type, channels: Value, planes: Pointer, pitch: Value
) -> None:
    """The last vector overlaps the one before. Zero weights follow an odd number of integers."""
    lanes = min(target().isa.vector_bytes // planes.element.size, 16)
    for start in loop(0, channels, lanes):
        channel = minimum(start, channels - lanes)
        pixels = [
            (Pointer(square.end.view(address)[point], source) + channel).load(lanes)
            for point in range(form.points)
        ]
        results = on_both_axes(form.pixels, [x.to(planes.element) for x in pixels])
        for point, result in enumerate(results):
            (planes + (point * pitch + channel)).store(result)
