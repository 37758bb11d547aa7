"""Rules that resize images."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import bilinear, nhwc_resize
from onnx_ferry.converters.common.bilinear import ONE, Neighbours
from onnx_ferry.converters.common.operands import entries, size_of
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
    nhwc_resize.check_size(x, sizes)
    if x.dtype in FLOATS:
        return nhwc_resize.resize_linear(x, sizes, coordinates)
    if x.dtype not in (np.int8, np.uint8, np.int16):
        raise FerryError(f"the runtime has no kernel for {x.dtype}")
    locate = _in_floats if x.dtype == np.uint8 else _in_steps
    old, value = [size_of(x, 1), size_of(x, 2)], context.builder.value
    axes = [
        locate(value(before), value(after), align_corners, half_pixel)
        for before, after in zip(old, sizes, strict=True)
    ]
    if x.dtype != np.uint8:
        return _blend_integers(x, axes)
    if steps := bilinear.in_steps(axes):
        return _blend_integers(x, steps)
    return _blend_floats(x, *axes)


def _in_floats(old: Value, new: Value, align_corners: bool, half_pixel: bool) -> Neighbours:
    op = old.builder.op
    source = bilinear.in_float32(op.Range(0, new, 1), old, new, align_corners, half_pixel)
    low = op.Max(op.Floor(source), 0)
    high = op.Min(op.Ceil(source).astype(np.int64), old - 1)
    return Neighbours(op.Min(low.astype(np.int64), old - 1), high, source - low)


def _in_steps(old: Value, new: Value, align_corners: bool, half_pixel: bool) -> Neighbours:
    op, ratio = old.builder.op, bilinear.ratio_in_steps(old, new, align_corners)
    source = op.Range(0, new, 1) * ratio + (ratio / 2 - ONE // 2 if half_pixel else 0)
    low, high = source / ONE, (source + (ONE - 1)) / ONE
    return Neighbours(op.Min(low, old - 1), op.Min(high, old - 1), source - low * ONE)


def _blend_integers(x: Value, axes: Sequence[Neighbours]) -> Value:
    y = bilinear.weighted_sums(x, axes)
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
