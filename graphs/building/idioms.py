"""Small computations in standard operators.

Gradients add some of them to a caller's graph, which is never legalised, so they use only nodes
that onnxruntime runs as they are.
"""

import numpy as np

from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, DType
from onnx_ferry.graphs.value import Operand, Value


def zeros(shape: Value, dtype: DType) -> Value:
    """Zeros, or empty strings."""
    op = shape.builder.op
    if dtype.kind in "biuf":
        return op.ConstantOfShape(shape, value=np.zeros(1, dtype))
    zero = np.array([""], STRING) if dtype == STRING else np.zeros(1, dtype)
    return op.Gather(zero, zeros(shape, np.dtype(np.int32)))


def axis_size(x: Value, axis: int) -> Value:
    """The size of one axis, as an int64 scalar."""
    return x.builder.op.Gather(x.builder.op.Shape(x), axis)


def axes_size(x: Value, start: int, end: int | None) -> Value:
    """The product of the sizes `x.shape[start:end]`, as an int64 scalar."""
    return product(x.builder.op.Shape(x, start=start, end=end))


def product(sizes: Value) -> Value:
    """As a scalar. The 1 keeps the reduction from being empty."""
    op = sizes.builder.op
    return op.ReduceProd(op.Concat(sizes, [1], axis=0), keepdims=0)


def flatten(x: Value) -> Value:
    """`x` as a vector. Size has no kernel for the 16-bit floats, and -1 fails on empty tensors."""
    return x.reshape([axes_size(x, 0, None)])


def slices_as_rows(flat: Value, x: Value, axis: int) -> Value:
    """`flat`, which has an element for each of `x`, with a row for each slice along `axis`."""
    outer, size, inner = axes_size(x, 0, axis), axis_size(x, axis), axes_size(x, after(axis), None)
    slices = x.builder.op.Transpose(flat.reshape([outer, size, inner]), perm=[1, 0, 2])
    return slices.reshape([size, outer * inner])


def ordinals(flat: Value) -> Value:
    """An int64 for each element, ordered and equal as the elements are. NaNs share the largest."""
    op = flat.builder.op
    if flat.dtype == STRING:
        return op.Unique(flat, sorted=1, outputs=3)[2]
    if flat.dtype in FLOATS:
        nan = op.IsNaN(flat)
        ranks = op.Unique(op.Where(nan, 0, flat), sorted=1, outputs=3)[2]
        return op.Where(nan, op.Size(ranks), ranks)
    if flat.dtype == np.uint64:
        return op.BitwiseXor(flat, 2**63).astype(np.int64)
    return flat.astype(np.int64)


def true_coordinates(condition: Value) -> Value:
    """One int64 row for each element that isn't zero, in row-major order."""
    op = condition.builder.op
    return op.Transpose(op.NonZero(condition.astype(bool)), perm=[1, 0])


def pad_image(x: Value, before: Value, after: Value, fill: Operand | None = None) -> Value:
    """Pad the image axes of a channels-first tensor, or crop them by negative amounts."""
    builder = x.builder
    padded = builder.op.Pad(x, builder.vector(0, 0, before, 0, 0, after), fill)
    return builder.refine(padded, (*x.shape[:2], *[None] * (x.ndim - 2)))


def after(axis: int) -> int:
    """The `start` of the axes behind `axis`, which may count from the end."""
    return np.iinfo(np.int32).max if axis == -1 else axis + 1


def everywhere(condition: Value) -> Value:
    """Whether all of `condition` holds, as a scalar. An empty condition does."""
    op = condition.builder.op
    failures = op.Concat(flatten((~condition).astype(np.int32)), [0], axis=0)
    return op.Equal(op.ReduceMax(failures, keepdims=0), 0)


def checked(integers: Value, condition: Value, message: str) -> Value:
    """`integers`, or a run-time error from a node named `message` unless all of `condition` holds.

    ONNX has no assertion, so this looks a zero up, past the end of its table on failure.
    """
    builder = integers.builder
    failed = (~everywhere(condition)).astype(np.int64)
    with builder.named(message):
        zero = builder.op.Gather(np.zeros(1, integers.dtype), failed)
    return integers if zero.constant is not None else integers + zero


def scatter_add(rows: Value, positions: Value, row_count: Value) -> Value:
    """Sum the [n, width] `rows` into `row_count` rows of zeros, at their [n] `positions`."""
    builder = rows.builder
    # onnxruntime adds no 16-bit floats here, and ScatterND's threads race on repeated positions.
    wide = rows.astype(np.float32) if rows.dtype.itemsize == 2 else rows
    target = zeros(builder.vector(row_count, axis_size(rows, 1)), wide.dtype)
    spread = builder.op.Expand(builder.op.Unsqueeze(positions, [1]), builder.op.Shape(rows))
    return builder.op.ScatterElements(target, spread, wide, reduction="add").astype(rows.dtype)
