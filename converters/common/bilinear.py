"""The parts of a bilinear resize of integers."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np

from onnx_ferry.converters.common.nhwc_resize import Size, check_size
from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.graphs.rewriting.sampling import position, spans
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_resize import IntegerResize

ONE: Final = 1024
"""A pixel's width, where positions are integers."""


class Neighbours(NamedTuple):
    """For each new position along one axis: the two old ones, and the share of the second."""

    low: Value
    high: Value
    share: Value


def neighbours(x: Value, size: Size, locate: Callable[..., Neighbours]) -> list[Neighbours]:
    """For each image axis, what `locate(positions, old size, new size)` finds, within the image."""
    check_size(x, size)
    op, axes = x.builder.op, []
    for axis, wanted in enumerate(size, 1):
        old, new = x.builder.value(size_of(x, axis)), x.builder.value(wanted)
        *pixels, share = locate(op.Range(0, new, 1), old, new)
        low, high = (op.Min(pixel.astype(np.int64), old - 1) for pixel in pixels)
        axes.append(Neighbours(low, high, share))
    return axes


def in_float32(index: Value, old: Value, new: Value, aligned: bool, centred: bool = False) -> Value:
    """The position of a new pixel, as TensorFlow Lite's kernels round it."""
    operands = (item.astype(np.float32) for item in (index, old, new))
    place: Value = position(*operands, aligned=aligned, centred=centred)
    return place


def ratio_in_steps(old: Value, new: Value, align_corners: bool) -> Value:
    covered, steps = spans(old, new, align_corners)
    ratio: Value = (covered * ONE + steps / 2) / steps
    return ratio


def in_steps(axes: Sequence[Neighbours]) -> list[Neighbours] | None:
    """Float shares as integers, if they have so few bits that float32 would round nothing."""
    if any(a.share.constant is None or (a.share.constant * 128 % 1).any() for a in axes):
        return None
    return [a._replace(share=a.share * ONE) for a in axes]


def weighted_sums(x: Value, axes: Sequence[Neighbours]) -> Value:
    """`ONE**2` times the new image, for shares in steps."""
    wide, tables = x.astype(np.int64 if x.dtype == np.int16 else np.int32), []
    for low, high, share in axes:
        tables += [_table(low, high), _table(ONE - share, share).astype(wide.dtype)]
    return x.builder.apply(IntegerResize(), [wide, *tables])[0]


def _table(*columns: Value) -> Value:
    op = columns[0].builder.op
    return op.Concat(*(op.Unsqueeze(column, [1]) for column in columns), axis=1)
