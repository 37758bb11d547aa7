"""IntegerResize: a bilinear resize that rounds nothing."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import Array, Dim, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import INDICES, FerryOperator, Port
from onnx_ferry.ops.windows import image_of


class IntegerResize(FerryOperator):
    """Makes each row of a channels-last image from two old ones, and each column likewise.

    `y[n, i, j, c]` is the sum of `x[n, rows[i, a], columns[j, b], c] * row_shares[i, a] *
    column_shares[j, b]` over `a` and `b`. It wraps around. [Rescale](#rescale) can round it.
    """

    input_ports = (
        Port("x", "T", "`[N, H, W, C]`."),
        Port("rows", "I", "`[new H, 2]`, from 0 to `H - 1`."),
        Port("row_shares", "T", "The weight of each of `rows`."),
        Port("columns", "I", "`[new W, 2]`, from 0 to `W - 1`."),
        Port("column_shares", "T", "The weight of each of `columns`."),
    )
    output_ports = (Port("y", "T", "`[N, new H, new W, C]`."),)
    type_variables: ClassVar = {"T": INDICES, "I": (np.dtype(np.int64),)}

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        x, *tables = inputs
        image_of(x, 2)
        batch, *_, channels = x.shape or (None, None)
        return [TensorType(x.dtype, (batch, _count(*tables[:2]), _count(*tables[2:]), channels))]

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """The old and the new height decide which axis goes first."""
        x, rows, *_ = inputs
        old, new = image_of(x, 2)[0], (rows.shape or (None,))[0]
        shapes = [(None, old, None, None), (new, 2), *[(None, 2)] * 3]
        return [TensorType(x.dtype, shape) for x, shape in zip(inputs, shapes, strict=True)]

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        y = ranges[0]
        for shares, either in zip(inputs[2::2], ranges[2::2], strict=True):
            known = [] if shares.constant is None else np.unique(shares.constant, axis=0).tolist()
            y = Range.hull(y * near + y * far for near, far in known or [(either, either)])
        return y

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        x, rows, row_shares, columns, column_shares = inputs
        old, new = x.shape[1], rows.shape[0]
        # Columns are gathered in short pieces, so that is done where the image has fewer rows.
        if isinstance(old, int) and isinstance(new, int) and new > old:
            return [blended(blended(x, columns, column_shares, 2), rows, row_shares, 1)]
        return [blended(blended(x, rows, row_shares, 1), columns, column_shares, 2)]


def blended(x: Value, pixels: Value, shares: Value, axis: int) -> Value:
    """One axis of the resize, in standard operators."""
    op, along = x.builder.op, [-1, *[1] * (3 - axis)]
    near, far = (
        op.Gather(x, op.Gather(pixels, tap, axis=1), axis=axis)
        * op.Gather(shares, tap, axis=1).reshape(along)
        for tap in (0, 1)
    )
    return near + far


def tables_for(positions: Array, unit: int, size: int) -> tuple[Array, Array]:
    """The pixels and shares that sample at `positions / unit`. Beyond its edge an image repeats."""
    near, past = np.divmod(positions, unit)
    return np.stack([near, near + 1], 1).clip(0, size - 1), np.stack([unit - past, past], 1)


def tables_to_keep(size: int) -> tuple[Array, Array]:
    """For an axis of an int32 image that stays as it is."""
    pixels, shares = tables_for(np.arange(size), 1, size)
    return pixels, shares.astype(np.int32)


def _count(pixels: TensorType, shares: TensorType) -> Dim:
    shapes = [x.shape for x in (pixels, shares) if x.shape is not None]
    counts = {shape[0] for shape in shapes if shape and isinstance(shape[0], int)}
    if len(counts) > 1 or any(shape[1:] != (2,) for shape in shapes):
        raise FerryError(f"an axis needs two tables of one shape [n, 2], got {pixels} and {shares}")
    return shapes[0][0] if shapes else None
