"""Resize. The kernels know aligned corners, but no half pixels."""

import functools

import numpy as np

from onnx_ferry.converters.common import bilinear, nhwc_resize
from onnx_ferry.converters.common.bilinear import ONE, Neighbours
from onnx_ferry.converters.nnacl.int8.operands import INT8, alike, multiply_add, require, scales_of
from onnx_ferry.converters.nnacl.layers import check_images
from onnx_ferry.converters.nnacl.resize import new_size
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.rewriting.sampling import spans
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("Resize")
def resize(
    context: Context, x: Value, wanted: Value | None = None, *, method: str, coordinates: str
) -> Value:
    """A blend rounds toward zero, and keeps the input's scale whatever the file says."""
    source, target = scales_of(context, x)
    require(method != "cubic")
    check_images(x, dtype=INT8)
    size, aligned = new_size(context, x, wanted), coordinates == "align_corners"
    if method == "nearest":
        require(alike(source, target))
        return nhwc_resize.resize_nearest(x, size, functools.partial(_nearest, aligned))
    locate = functools.partial(_in_floats if source.zero else _in_steps, aligned)
    axes = bilinear.neighbours(x, size, locate)
    if not source.zero:
        return ((bilinear.weighted_sums(x, axes) + ONE**2 // 2) / ONE**2).astype(INT8)
    if steps := bilinear.in_steps(axes):
        return (bilinear.weighted_sums(x, steps) / ONE**2).astype(INT8)
    return _blend_floats(x, *axes)


def _nearest(aligned: bool, positions: Value, old: Value, new: Value) -> Value:
    covered, steps = spans(old, new, aligned)
    picks: Value = (positions * covered + (steps / 2 if aligned else 0)) / steps
    return picks


def _in_steps(aligned: bool, positions: Value, old: Value, new: Value) -> Neighbours:
    source = positions * bilinear.ratio_in_steps(old, new, aligned)
    low = source / ONE
    return Neighbours(low, low + 1, source % ONE)


def _in_floats(aligned: bool, positions: Value, old: Value, new: Value) -> Neighbours:
    source = bilinear.in_float32(positions, old, new, aligned)
    low = source.astype(np.int64)
    return Neighbours(low, low + 1, source - source.builder.op.Floor(source))


def _blend_floats(x: Value, rows: Neighbours, columns: Neighbours) -> Value:
    """Each sum rounds, so their order is the kernel's."""
    op = x.builder.op
    down, right = rows.share.reshape([-1, 1, 1]), columns.share.reshape([-1, 1])
    top, bottom = (op.Gather(x, row, axis=1) for row in (rows.low, rows.high))
    y = op.Gather(bottom, columns.low, axis=2).astype(np.float32) * (down * (1 - right))
    for line, column, weight in (
        (top, columns.low, (1 - down) * (1 - right)),
        (top, columns.high, (1 - down) * right),
        (bottom, columns.high, down * right),
    ):
        y = multiply_add(op.Gather(line, column, axis=2), weight, y)
    return op.Clip(y, -128, 127).astype(INT8)  # Of two Casts in a row, onnxruntime drops the first.
