"""From a legalised file back to the nodes that it stands for, for targets other than onnxruntime.

Each pattern is matched in full, so a model from anywhere keeps its meaning. The rarer repairs
stay as they are: they are standard nodes, and right.
"""

import math

import numpy as np

from onnx_ferry.graphs.legal.kernels import KERNELS
from onnx_ferry.graphs.legal.nans import LARGEST, window_of
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.types.tensor_type import FLOATS, DType
from onnx_ferry.graphs.value import Value

RESTORING = Rewrites()

_MARKS = like.HardSigmoid("x", alpha=0.5, beta=LARGEST)
_MEANS = like.Conv(_MARKS, constant("weights")).called("means")
_MEANS_OF_MANY = like.AveragePool(_MARKS).called("means")


@RESTORING.add(like.Div(1, like.Add(like.Exp(like.Neg("x")), 1)))
def sigmoid(node: Node, x: Value) -> Replacement:
    return node.op.Sigmoid(x, tail="precise")


@RESTORING.add(like.Where(like.Xor("condition", 1), "b", "a"), shared=True)
def swapped_where(node: Node, condition: Value, a: Value, b: Value) -> Replacement:
    return node.op.Where(condition, a, b, zero="signed")


@RESTORING.add(like.Mul(like.Where("condition", "a", 1), like.Where("condition", 1, "b")))
def product_of_wheres(node: Node, condition: Value, a: Value, b: Value) -> Replacement:
    return node.op.Where(condition, a, b, zero="signed")


@RESTORING.add(
    *(
        like.Mul(carrier, like.Clip("b", 1, 1))
        for extremum in (like.Max("a", "b").called("inner"), like.Min("a", "b").called("inner"))
        for carrier in (like.Mul(extremum, like.Clip("a", 1, 1)), extremum)
    )
)
def extremum(node: Node, a: Value, b: Value, inner: Node) -> Replacement:
    marks_both = not any(x is inner.output for x in node.operands)
    if a.dtype in FLOATS and (marks_both or a.constant is not None):
        return inner.again(a, b, nan="propagate")
    return None


@RESTORING.add(
    *(
        like.Sub(
            like[op_type]("x", "axes").called("inner"),
            like.ReduceSum(like.Clip("x", 0, 0), "axes").called("marks"),
        )
        for op_type in ("ReduceMax", "ReduceMin")
    )
)
def reduction(node: Node, x: Value, axes: Value, inner: Node, marks: Node) -> Replacement:
    alike = x.dtype in FLOATS and inner.attributes == marks.attributes
    return inner.again(x, axes, nan="propagate") if alike else None


@RESTORING.add(like.Div(like.MaxPool("x").called("pool"), like.Ceil(_MEANS | _MEANS_OF_MANY)))
def max_pool(
    node: Node, x: Value, pool: Node, means: Node, weights: Value | None = None
) -> Replacement:
    if window_of(pool) != window_of(means) or len(pool.outputs) > 1:
        return None
    if weights is not None:
        share = np.float32(0.5 / math.prod(weights.static_shape[2:]))
        if weights.shape[:2] != (x.shape[1], 1) or not np.all(weights.constant == share):
            return None
    return pool.again(x, nan="propagate")


@RESTORING.add(like.Cast("y"))
def half_floats(node: Node, y: Value) -> Replacement:
    """One step in float32, between casts from and to the same 16-bit type."""
    step, narrow = node.producer(y), node.output.dtype
    if step is None or step.op_type not in KERNELS or len(step.outputs) > 1:
        return None
    if narrow not in FLOATS or narrow.itemsize > 2 or y.dtype != np.float32 or len(y.ir.uses()) > 1:
        return None
    inputs = [
        x if x is None or x.dtype != y.dtype else _narrowed(step, x, narrow) for x in step.inputs
    ]
    exact = all(
        (new is None) == (old is None) for new, old in zip(inputs, step.inputs, strict=True)
    )
    return step.again(*inputs) if exact else None


def _narrowed(reader: Node, x: Value, dtype: DType) -> Value | None:
    """`x` in `dtype`, if that is known to lose nothing."""
    if x.constant is not None:
        with np.errstate(over="ignore"):
            back = x.constant.astype(dtype).astype(x.dtype)
        return x.astype(dtype) if np.array_equal(back, x.constant, equal_nan=True) else None
    cast = reader.producer(x)
    if cast is None or cast.op_type != "Cast" or (source := cast.operands[0]).dtype != dtype:
        return None
    copy = cast.producer(source)
    return copy.operands[0] if copy and copy.op_type == "Identity" else source
