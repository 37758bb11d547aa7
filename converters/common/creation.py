"""Tensors made from sizes and scalars, as TensorFlow defines them."""

import numpy as np

from onnx_ferry.converters.common.elementwise import select
from onnx_ferry.converters.common.operands import Int
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.steps import along
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value


def scalar(x: Value) -> Value:
    """A tensor of one element, without its axes."""
    return x if x.type.shape == () else x.reshape([])


def fill(shape: Value, value: Value) -> Value:
    if shape.constant is not None and (shape.constant < 0).any():
        raise FerryError(f"sizes must not be negative, got {shape.constant.tolist()}")
    return shape.builder.op.Expand(scalar(value), shape.astype(np.int64))


def full_like(x: Value, number: int) -> Value:
    return fill(x.builder.op.Shape(x), x.builder.constant(np.array(number, x.dtype)))


def arange(start: Value, limit: Value, delta: Value) -> Value:
    if delta.constant is not None and not delta.constant.all():
        raise FerryError("the step must not be zero")
    op = start.builder.op
    start, limit, delta = (scalar(x).astype(start.dtype) for x in (start, limit, delta))
    if start.dtype.kind != "f":
        return op.Range(start, limit, delta)
    # ONNX's Range divides in doubles, and so takes 101 steps of float32's 0.01 to reach 1.
    return stepped(start, delta, op.Ceil((limit - start) / delta).astype(np.int64))


def stepped(start: Value, step: Value, count: Value) -> Value:
    """Each element is the one before plus the step, so rounding errors add up."""
    op = start.builder.op
    return op.CumSum(op.Where(op.Range(0, count, 1) == 0, start, step), 0)


def one_hot(indices: Value, depth: Int, on: Value, off: Value, axis: int = -1) -> Value:
    """An index outside 0..depth-1 gives `off` throughout, where ONNX's OneHot would wrap it."""
    op = indices.builder.op
    axis = normalize_axis(axis, indices.ndim + 1)
    if isinstance(depth, Value):
        depth = scalar(depth).astype(np.int64)
    classes = along(op.Range(0, depth, 1), axis, indices.ndim + 1)
    hot = op.Equal(op.Unsqueeze(indices.astype(np.int64), [axis]), classes)
    return select(hot, scalar(on), scalar(off))
