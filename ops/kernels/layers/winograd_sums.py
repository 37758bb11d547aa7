"""The second callee of `winograd`: from one block's `SUMS` to the layer's results.

Variant: the type of the sums, the tile that made them, and the epilogue.
"""

import itertools
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Final

import numpy as np

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import fma, minimum, reduce_lanes
from onnx_ferry.ops.compiler.memory import Pointer, Record, stack, table
from onnx_ferry.ops.compiler.types import Type, address, f32
from onnx_ferry.ops.compiler.values import Value, variable
from onnx_ferry.ops.kernels.layers.epilogues import OUTPUT, Finisher
from onnx_ferry.ops.kernels.layers.variants import Epilogue, Tile
from onnx_ferry.ops.kernels.layers.winograd_forms import (
    FORMS,
    GAIN_BITS,
    ODD_GAIN,
    SQUARE,
    SUMS,
    on_both_axes,
)

_TAPS: Final = np.array([[1, 0, 0, 0], [0, 1, -1, 0], [0, 0, 0, 1]], np.float32)
"""From the transformed float weights of an axis back to its three."""
_INVERSE: Final = int(np.uint32(pow(ODD_GAIN, -1, 2**32)).view(np.int32))


def main(argument: Pointer, type: Type, tile: Tile, epilogue: Epilogue) -> None:
    job, form, vector = Record(argument, SUMS), FORMS[type], type * tile.lanes
    finisher = Finisher(epilogue, job.follow("output", OUTPUT), job["channel"], tile.width)
    bias, pitch = (job.pointer("bias", type) + job["channel"]).view(vector), job["pitch"]
    results, together = stack(vector, form.size**2 * tile.vectors), finisher.pixels_at_once(4)
    for index in loop(job["count"]):
        square = Record(
            job.pointer("squares") + index * (SQUARE.itemsize + 8 * form.points), SQUARE
        )
        sums = job.pointer("sums", vector) + index * (form.points + 1) * tile.vectors
        for v in loop(tile.vectors):
            points = [sums[v + point * tile.vectors] for point in range(form.points)]
            totals = on_both_axes(form.sums, points)
            if type == f32:
                totals = _unless_infinite(totals, job, square, tile, v)
            for place, total in enumerate(totals):
                y = total if type == f32 else total * _INVERSE >> GAIN_BITS
                results[v + place * tile.vectors] = y + bias[v]
        corner, lasts = square["corner"], (square["last_row"], square["last_column"])
        for first in loop(0, form.size**2, together):
            # Beyond the output's edge, its last pixel is finished again.
            spots = [
                [*map(minimum, divmod(first + place, form.size), lasts)]
                for place in range(together)
            ]
            pixels = [
                (results + (y * form.size + x) * tile.vectors).view(type).load(tile.width)
                for y, x in spots
            ]
            finisher.finish(pixels, [corner + y * pitch + x for y, x in spots])


def _unless_infinite(
    totals: Sequence[Value], job: Record, square: Record, tile: Tile, v: Value
) -> list[Value]:
    """The transforms turn an infinity into NaN, and may overflow. Then it convolves plainly."""
    results, everything = [*map(variable, totals)], reduce(operator.add, totals)
    with when(reduce_lanes(operator.add, everything - everything) != 0):
        shares, vector = table(np.kron(_TAPS, _TAPS)), everything.type
        for total in results:
            total.set(0)
        for tap in loop(9):
            pixels = square.end.view(address) + (tap // 3 * 4 + tap % 3)
            for channel in loop(job["inputs"]):
                weight = variable(0, vector)
                for point in loop(16):
                    with when(shares[tap * 16 + point] != 0):
                        panel = (job.pointer("panel") + point * job["point_bytes"]).view(vector)
                        weight += panel[(1 + channel) * tile.vectors + v] * shares[tap * 16 + point]
                for total, (y, x) in zip(results, itertools.product((0, 1), repeat=2), strict=True):
                    total.set(fma(Pointer(pixels[4 * y + x], f32)[channel], weight, total))
    return [total.get() for total in results]
