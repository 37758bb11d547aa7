"""Pooling. Variant: a `Pooling`. Settings: a `POOLING`. Input: the image.

A maximum keeps NaN. A mean of integers is IntegerAveragePool's.
"""

import math

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import bit_length, clamp, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack
from onnx_ferry.ops.compiler.types import f32, f64, i32, i64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.host import TASK_BYTES, Call, entry_point
from onnx_ferry.ops.kernels.layers.epilogues import Finisher, make_output
from onnx_ferry.ops.kernels.layers.variants import PART_TERMS, POOLING, Pooling
from onnx_ferry.ops.kernels.layers.windows import Axis, image_axes


@entry_point
def main(call: Call, layer: Pooling) -> None:
    x, settings = call.input(0), Record(call.parameters, POOLING)
    channels, (batch, down, across) = settings["channels"], image_axes(call, settings, is_pool=True)
    shape, rank = stack(i64, 4), select(settings["keeps_axes"] != 0, x.rank, 2)
    shape[1], shape[rank - 2], shape[rank - 1] = down.windows, across.windows, channels
    shape[0], lines = batch, batch * down.windows
    output = make_output(call, settings, 1, shape, rank)

    line_bytes = across.windows * down.span * across.span * channels * layer.source.size
    for first_line, end in call.parallel_ranges(lines, 2 * TASK_BYTES // (line_bytes + 1) + 1):
        for line in loop(first_line, end):
            index, y = divmod(line, down.windows)
            image = x.data.view(layer.source) + index * down.size * across.size * channels
            top, bottom = _covered(down, y)
            for start in loop(0, channels, layer.width):
                channel = minimum(start, channels - layer.width)
                finisher = Finisher(layer.epilogue, output, channel, layer.width)
                for window in loop(across.windows):
                    left, right = _covered(across, window)
                    total = _start(layer, is_wide=layer.in_parts)
                    for row in loop(top, bottom):
                        pixels = image + (row * across.size * channels + channel)
                        _take_row(layer, total, pixels, channels, left, right)
                    count, area = (bottom - top) * (right - left), down.span * across.span
                    count = select(settings["counts_padding"] != 0, area, count)
                    result = _result(layer, total, count, settings)
                    finisher.finish([result], [line * across.windows + window])


def _covered(axis: Axis, window: Value) -> tuple[Value, Value]:
    start = axis.start(window)
    return maximum(start, 0), minimum(start + axis.span, axis.size)


def _take_row(
    layer: Pooling, total: Value, pixels: Pointer, channels: Value, left: Value, right: Value
) -> None:
    """Sums of rows, or of parts of them, round less than one long sum."""
    for start in loop(left, right, PART_TERMS) if layer.in_parts else [left]:
        part = _start(layer) if layer.reduction == "mean" else total
        for column in loop(start, minimum(start + PART_TERMS, right) if layer.in_parts else right):
            _take(layer, part, (pixels + column * channels).load(layer.width))
        if part is not total:
            total += part.to(total.type)


def _start(layer: Pooling, is_wide: bool = False) -> Value:
    if layer.reduction == "mean":
        return variable(0, (f64 if is_wide else f32 if layer.source == f32 else i32) * layer.width)
    least = -math.inf if layer.source == f32 else layer.source.limits[0]
    return variable(least, layer.source * layer.width)


def _take(layer: Pooling, total: Value, x: Value) -> None:
    if layer.reduction == "mean":
        total.set(total + x.to(total.type))
    elif layer.source == f32:
        # Of two zeros, the later wins, as in onnxruntime.
        total.set(select(total != total, total, select(total > x, total, x)))
    else:
        total.set(maximum(total, x))


def _result(layer: Pooling, total: Value, count: Value, settings: Record) -> Value:
    if layer.reduction == "max":
        return total.get()
    if layer.source == f32:
        return total.to(f32) / count.to(f32)
    power = bit_length(count - 1)
    centred = (total - (count * settings["input_zero"]).to(i32)).to(i64)
    mean = (centred * (((2**30 + 1) << power) // count) + (1 << (29 + power))) >> (30 + power)
    y = mean.to(i32) + settings["output_zero"].to(i32)
    return clamp(y, *layer.source.limits).to(layer.source)
