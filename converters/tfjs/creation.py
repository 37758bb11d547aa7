"""Rules that bring tensors into the graph, pass them on, describe them or make new ones."""

import numpy as np

from onnx_ferry.converters.common import creation
from onnx_ferry.converters.common.operands import required
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tensorflow.element_types import (
    FLOAT32,
    INT32,
    as_declared,
    cast,
    working_type,
)
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import STRING, DType, normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

# TensorFlow.js runs fake quantization as the identity too.
_PASSING = "EnsureShape FakeQuantWithMinMaxVars Identity PlaceholderWithDefault Print Snapshot"
RULES.add(*_PASSING.split(), "StopGradient")(lambda x, *ignored: x)
RULES.add("IdentityN")(lambda *tensors: tensors)
RULES.add("OnesLike")(lambda x: creation.full_like(x, 1))


@RULES.add("Placeholder")
def placeholder(x: Value) -> Value:
    if x.dtype.kind == "c":
        raise FerryError("an input can't be complex: onnxruntime has no such tensors")
    return cast(x, x.dtype)


@RULES.add("Const")
def const(weight: Value, *, result_type: DType | None = None) -> Value:
    return as_declared(weight, result_type)


@RULES.add("Cast")
def cast_to(x: Value, *, result_type: DType) -> Value:
    if (x.dtype == STRING) != (result_type == STRING):
        raise FerryError("can't cast between strings and numbers")
    return cast(x, result_type)


@RULES.add("Shape", "ShapeN")
def shape(context: Context, *tensors: Value, result_type: DType = INT32) -> list[Value]:
    return [cast(context.op.Shape(x), result_type) for x in tensors]


@RULES.add("Size")
def size(context: Context, x: Value, *, result_type: DType = INT32) -> Value:
    return cast(context.op.Size(x), result_type)


@RULES.add("Fill")
def fill(shape: Value, value: Value, *, element_type: DType = FLOAT32) -> Value:
    return creation.fill(shape, cast(value, element_type))


@RULES.add("Ones", "Zeros")
def constant_fill(context: Context, shape: Value, *, element_type: DType = FLOAT32) -> Value:
    number = context.builder.constant(np.int32(context.node.op == "Ones"))
    return fill(shape, number, element_type=element_type)


@RULES.add("LinSpace")
def spaced(start: Value, stop: Value, count: Value) -> Value:
    start, stop, count = (creation.scalar(x).astype(np.float64) for x in (start, stop, count))
    step = (stop - start) / (count - 1)
    return creation.stepped(start.astype(FLOAT32), step.astype(FLOAT32), count.astype(np.int64))


@RULES.add("Range")
def arange(
    context: Context, start: Value, stop: Value, step: Value, *, index_type: DType = FLOAT32
) -> Value:
    """tf.range counts in double precision, and runs down by itself where the step is 1."""
    op = context.op
    start, stop, step = (creation.scalar(x).astype(np.float64) for x in (start, stop, step))
    empty = ((start < stop) & (step < 0)) | ((stop < start) & (step > 1))
    count = op.Where(empty, 0, op.Abs(op.Ceil((stop - start) / step))).astype(np.int64)
    count = required(count, [~op.Equal(step, 0)], "the step must not be zero")
    step = op.Where((stop < start) & op.Equal(step, 1), -step, step)
    if working_type(index_type) != FLOAT32:
        return cast(start + op.Range(0, count, 1).astype(np.float64) * step, index_type)
    return creation.stepped(start.astype(FLOAT32), step.astype(FLOAT32), count)


@RULES.add("OneHot")
def one_hot(
    indices: Value,
    depth: Value,
    on: Value,
    off: Value,
    *,
    axis: int = -1,
    element_type: DType = INT32,
) -> Value:
    if normalize_axis(axis, indices.ndim + 1) != indices.ndim:
        raise FerryError(f"TensorFlow.js takes every axis for the last, so {axis} is refused")
    return creation.one_hot(indices, depth, cast(on, element_type), cast(off, element_type))
