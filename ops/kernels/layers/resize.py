"""Resizing an image. Variant: its type, how many rows and columns a new pixel blends, the width of
a block of channels, and the epilogue. Settings: a `RESIZING`, of the input.

Inputs: the image; then for the axes down and across, each new pixel's neighbours, and the share of
each. A single neighbour is copied.
"""

from collections.abc import Sequence

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import fma, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import Finisher, make_output
from onnx_ferry.ops.kernels.layers.variants import RESIZING, Epilogue


@entry_point
def main(call: Call, element: Type, taps: tuple[int, int], width: int, epilogue: Epilogue) -> None:
    x, rows, row_shares, columns, column_shares = map(call.input, range(5))
    settings = Record(call.parameters, RESIZING)
    call.require(x.rank == 4, "expected 4 axes, got {}", x.rank)
    for axis, name in enumerate(("height", "width", "channels"), 1):
        call.require_equal(settings[name], x.shape[axis], f"expected a {name} of {{}}, got {{}}")
    shape, channels, new_width = stack(i64, 4), settings["channels"], columns.shape[0]
    shape[0], shape[1], shape[2], shape[3] = x.shape[0], rows.shape[0], new_width, channels
    lines, pitch = shape[0] * shape[1], settings["width"] * channels
    output = make_output(call, settings, 5, shape, x.rank)

    for first, end in call.parallel_ranges(lines, TASK_BYTES // (4 * new_width * channels) + 1):
        for line in loop(first, end):
            index, y = divmod(line, rows.shape[0])
            image = x.data.view(element) + index * settings["height"] * pitch
            sources = [image + row * pitch for row in _entries(rows.data.view(i64), y, taps[0])]
            down = _entries(row_shares.data.view(element), y, taps[0])
            for start in loop(0, channels, width):
                channel = minimum(start, channels - width)
                finisher = Finisher(epilogue, output, channel, width)
                for column in loop(new_width):
                    neighbours = _entries(columns.data.view(i64), column, taps[1])
                    places = [neighbour * channels + channel for neighbour in neighbours]
                    across = _entries(column_shares.data.view(element), column, taps[1])
                    pixels = [[(row + place).load(width) for place in places] for row in sources]
                    result = _blend([_blend(row, across) for row in pixels], down)
                    finisher.finish([result], [line * new_width + column])


def _entries(table: Pointer, pixel: Value, count: int) -> list[Value]:
    return [table[pixel * count + tap] for tap in range(count)]


def _blend(pixels: Sequence[Value], shares: Sequence[Value]) -> Value:
    return pixels[0] if len(pixels) == 1 else fma(pixels[0], shares[0], pixels[1] * shares[1])
