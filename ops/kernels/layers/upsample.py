"""Repeating each pixel of an image. Variant: its type, the width of a block of channels, and the
epilogue. Settings: a `RESIZING`, of the factors.
"""

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.memory import Record, stack
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import Finisher, make_output
from onnx_ferry.ops.kernels.layers.variants import RESIZING, Epilogue


@entry_point
def main(call: Call, element: Type, width: int, epilogue: Epilogue) -> None:
    x, settings = call.input(0), Record(call.parameters, RESIZING)
    down, across, channels = settings["height"], settings["width"], settings["channels"]
    call.require(x.rank == 4, "expected 4 axes, got {}", x.rank)
    call.require_equal(channels, x.shape[3], "expected {} channels, got {}")
    shape, columns = stack(i64, 4), x.shape[2]
    shape[0], shape[1], shape[2] = x.shape[0], x.shape[1] * down, columns * across
    shape[3], lines, line_bytes = channels, shape[0] * shape[1], shape[2] * channels * element.size
    output = make_output(call, settings, 1, shape, x.rank)

    for first, end in call.parallel_ranges(lines, TASK_BYTES // (line_bytes + 1) + 1):
        for line in loop(first, end):
            source = x.data.view(element) + line // down * columns * channels
            for start in loop(0, channels, width):
                channel = minimum(start, channels - width)
                finisher = Finisher(epilogue, output, channel, width)
                for column in loop(columns):
                    pixel = (source + (column * channels + channel)).load(width)
                    for copy in loop(across):
                        finisher.finish([pixel], [(line * columns + column) * across + copy])
