"""Rules that resize images."""

import numpy as np

from onnx_ferry.converters.common import bilinear, nhwc_resize
from onnx_ferry.converters.common.bilinear import ONE, Neighbours
from onnx_ferry.converters.common.operands import entries
from onnx_ferry.converters.common.quantization import nearest_int32, requantize
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(x: Value, size: Value, *, align_corners: bool, half_pixel: bool) -> Value:
    def pick(positions: Value, old: Value, new: Value) -> Value:
        centres = positions.astype(np.float32) + half_pixel / 2
        source = bilinear.in_float32(centres, old, new, align_corners)
        return nearest_int32(source) if align_corners else source

    return nhwc_resize.resize_nearest(x, entries(size, "size", 2), pick)


@RULES.add("RESIZE_BILINEAR")
def resize_bilinear(
    context: Context, x: Value, size: Value, *, align_corners: bool, half_pixel: bool
) -> Value:
    """int8 and int16 are weighted in steps of 1/1024, and uint8 in float32."""
    coordinates = nhwc_resize.tensorflow_coordinates(align_corners, half_pixel)
    sizes = entries(size, "size", 2)
    if x.dtype in FLOATS:
        return nhwc_resize.resize_linear(x, sizes, coordinates)
    if x.dtype not in (np.int8, np.uint8, np.int16):
        raise FerryError(f"the runtime has no kernel for {x.dtype}")
    pairs = zip(x.shape[1:3], sizes, strict=False)
    if x.ndim == 4 and all(
        isinstance(new, int) and old in (1, new) and new > 0 for old, new in pairs
    ):
        return context.op.Expand(
            x, x.builder.vector(1, *sizes, 1)
        )  # Each pixel is blended only with itself.

    def in_floats(positions: Value, old: Value, new: Value) -> Neighbours:
        source = bilinear.in_float32(positions, old, new, align_corners, half_pixel)
        low = context.op.Max(context.op.Floor(source), 0)
        return Neighbours(low, context.op.Ceil(source), source - low)

    def in_steps(positions: Value, old: Value, new: Value) -> Neighbours:
        ratio = bilinear.ratio_in_steps(old, new, align_corners)
        source = positions * ratio + (ratio / 2 - ONE // 2 if half_pixel else 0)
        low = source / ONE
        return Neighbours(low, (source + (ONE - 1)) / ONE, source - low * ONE)

    axes = bilinear.neighbours(x, sizes, in_floats if x.dtype == np.uint8 else in_steps)
    steps = bilinear.in_steps(axes) if x.dtype == np.uint8 else axes
    if steps is None:
        return _blend_floats(x, *axes)
    y = bilinear.weighted_sums(x, steps)
    return requantize(y, ONE**-2, Quantization.of(x.dtype, 1), rounding="doubles")


def _blend_floats(x: Value, rows: Neighbours, columns: Neighbours) -> Value:
    """Each product and sum rounds, so their order is the kernel's."""
    op = x.builder.op
    down, right = rows.share.reshape([-1, 1, 1]), columns.share.reshape([-1, 1])
    lines = [
        op.Gather(x, row, axis=1).astype(np.float32) * share
        for row, share in ((rows.low, 1 - down), (rows.high, down))
    ]
    first, *others = (
        op.Gather(line, column, axis=2) * share
        for column, share in ((columns.low, 1 - right), (columns.high, right))
        for line in lines
    )
    return (sum(others, first) + 0.5).astype(x.dtype)
