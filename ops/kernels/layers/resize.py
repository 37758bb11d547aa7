"""Resizing an image of floats. Variant: whether it blends pixels, the width of a block of channels,
and the epilogue. Settings: a `RESIZING`, of the input.

Inputs: the image; then for the axes down and across, each new pixel's two neighbours, and the share
of each.
"""

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import fma, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.types import f32, i64
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import Finisher
from onnx_ferry.ops.kernels.layers.variants import RESIZING, Epilogue


@entry_point
def main(call: Call, blends: bool, width: int, epilogue: Epilogue) -> None:
    x, rows, row_shares, columns, column_shares = map(call.input, range(5))
    settings = Record(call.parameters, RESIZING)
    call.require(x.rank == 4, "expected 4 axes, got {}", x.rank)
    for axis, name in enumerate(RESIZING.names or (), 1):
        sizes = settings[name], x.shape[axis]
        call.require(sizes[0] == sizes[1], f"expected a {name} of {{}}, got {{}}", *sizes)
    shape, channels, new_width = stack(i64, 4), settings["channels"], columns.shape[0]
    shape[0], shape[1], shape[2], shape[3] = x.shape[0], rows.shape[0], new_width, channels
    lines, pitch = shape[0] * shape[1], settings["width"] * channels
    finisher = Finisher(call, epilogue, RESIZING, 5, shape, x.rank, lines * new_width)

    def blend(near: Value, far: Value, shares: Pointer) -> Value:
        return fma(near, shares[0], far * shares[1]) if blends else near

    for first, end in call.parallel_ranges(lines, TASK_BYTES // (4 * new_width * channels) + 1):
        for line in loop(first, end):
            index, y = divmod(line, rows.shape[0])
            image = x.data.view(f32) + index * settings["height"] * pitch
            sources = [image + rows.data.view(i64)[2 * y + side] * pitch for side in (0, 1)]
            for start in loop(0, channels, width):
                block = finisher.block(minimum(start, channels - width), width)
                for column in loop(new_width):
                    neighbours = (columns.data.view(i64) + 2 * column).load(2)
                    left, right = (neighbours[side] * channels + block.first for side in (0, 1))
                    shares = column_shares.data.view(f32) + 2 * column
                    upper, lower = (
                        blend((row + left).load(width), (row + right).load(width), shares)
                        for row in sources
                    )
                    result = blend(upper, lower, row_shares.data.view(f32) + 2 * y)
                    block.finish([result], [line * new_width + column])
