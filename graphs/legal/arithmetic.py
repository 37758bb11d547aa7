"""Element-wise nodes and reductions that onnxruntime lacks for a type, or gets wrong."""

import numpy as np
import onnx

from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.range_analysis import certain_range
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, as_dtype
from onnx_ferry.graphs.value import Value

SUBSTITUTES = Rewrites()
"""Other operators in place of a missing kernel."""
REPAIRS = Rewrites()
FAULTS = Rewrites()
"""Repairs that suit any model."""
SCALES = Rewrites()
"""The repair for a factor that onnxruntime would move into a MatMul."""


@SUBSTITUTES.add("Relu")
def integer_relu(node: Node) -> Replacement:
    (x,) = node.operands
    return None if x.dtype in FLOATS else node.op.Max(x, 0)


@SUBSTITUTES.add("Where")
def boolean_where(node: Node) -> Replacement:
    condition, a, b = node.operands
    return (condition & a) | (~condition & b) if a.dtype == bool else None


@SUBSTITUTES.add("ReduceMax", "ReduceMin")
def any_or_all(node: Node) -> Replacement:
    """By counting, since the kernels for bool fail where there are no elements."""
    x, *axes = node.operands
    if x.dtype != bool:
        return None
    is_any = node.op_type == "ReduceMax"
    found: Value = (
        node.op.ReduceSum((x if is_any else ~x).astype(np.int32), *axes, **node.attributes) > 0
    )
    return found if is_any else ~found


@SUBSTITUTES.add("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare_uint64(node: Node) -> Replacement:
    if node.operands[0].dtype != np.uint64:
        return None
    return node.again(*(x.astype(np.int64) + np.iinfo(np.int64).min for x in node.operands))


@REPAIRS.add("Div", "Mod")
def divide_by_minus_one(node: Node) -> Replacement:
    """Dividing the lowest integer by -1 kills the process, so both signs are flipped there."""
    return with_signs_flipped(node) if may_overflow(node) else None


def may_overflow(division: Node) -> bool:
    a, b = division.operands
    if not division.is_typed or a.dtype not in (np.int32, np.int64):
        return False
    divisors = certain_range(b) if b.constant is None else b.constant
    return -1 in divisors and np.iinfo(a.dtype).min in certain_range(a)


def with_signs_flipped(node: Node) -> Value:
    a, b = node.operands
    flip = 1 - 2 * node.op.Equal(b, -1).astype(b.dtype)
    return node.again(a * flip if node.op_type == "Div" else a, b * flip)[0]


@SCALES.add("Div", "Mul")
def infinite_scale(node: Node) -> Replacement:
    """Beside a MatMul it is fused into a kernel that takes only finite ones, and fails to load."""
    if not node.is_typed or node.operands[0].dtype not in FLOATS:
        return None
    (a, b), is_division = node.operands, node.op_type == "Div"
    x, scale = (a, b) if is_division or b.constant is not None else (b, a)
    if scale.type.size != 1 or scale.constant is None:
        return None
    with np.errstate(all="ignore"):
        number = scale.constant.astype(np.float32)
        if np.isfinite(1 / number if is_division else number).all():
            return None
    neighbours = filter(None, (node.producer(x), *node.readers(node.output)))
    if all(other.op_type == "Neg" for other in neighbours):  # The optimizer drops many others.
        return None
    return -node.again(-x, scale)[0]


@FAULTS.add(like.Cast(like.Cast("x", to=onnx.TensorProto.INT64).called("first")), shared=True)
def wrap_after_truncating(node: Node, x: Value, first: Node) -> Replacement:
    """From a float to int64 and on to fewer bits. Unless a node parts them, one Cast is dropped."""
    dtype = as_dtype(node.attributes["to"])
    if not x.is_tensor or x.dtype not in FLOATS or dtype.kind not in "iu" or dtype.itemsize == 8:
        return None
    return node.op.BitwiseAnd(first.output, 2**32 - 1).astype(dtype)


@REPAIRS.add(like.Cast(like.Cast("x").called("first"), to=onnx.TensorProto.BOOL), shared=True)
def truth_after_narrowing(node: Node, x: Value, first: Node) -> Replacement:
    """Release 1.18 drops the first Cast, though it may have made a zero."""
    y = first.output
    return None if STRING in (x.dtype, y.dtype) or np.can_cast(x.dtype, y.dtype) else y != 0


@REPAIRS.add(like.Sigmoid("x", tail="precise"))
def precise_sigmoid(node: Node, x: Value) -> Replacement:
    """The kernel is off by up to 1e-7. A Div of 1, unlike Reciprocal, merges with a Mul behind."""
    return 1 / (node.op.Exp(-x) + 1)


@REPAIRS.add(like.Where("condition", "a", "b", zero="signed"))
def signed_where(node: Node, condition: Value, a: Value, b: Value) -> Replacement:
    """The kernel turns -0.0 into 0.0 in its second input, though not in its third."""
    op, source = node.op, node.producer(condition)
    while source and source.op_type == "Identity":
        source = node.producer(source.operands[0])
    if source and source.op_type == "Not":  # The optimizer would drop it, and swap the inputs.
        condition = op.Xor(source.operands[0], np.True_)
    if _free_of_negative_zero(a):
        return op.Where(condition, a, b)
    otherwise = op.Xor(condition, np.True_)
    if _free_of_negative_zero(b):
        return op.Where(otherwise, b, a)
    return op.Where(otherwise, 1.0, a) * op.Where(condition, 1.0, b)


@REPAIRS.add(like.ReduceProd(overflow="wrap"), like.ReduceSum(overflow="wrap"))
def wrapping_reduction(node: Node) -> Replacement:
    """Newer releases saturate."""
    x, *axes = node.operands
    return node.again(x.astype(np.int64), *axes, overflow=None)[0].astype(x.dtype)


@REPAIRS.add(like.ReduceMean("x", "axes", overflow="avoid"))
def mean_of_shares(node: Node, x: Value, axes: Value) -> Replacement:
    """The kernel divides last."""
    op = node.op
    count = op.ReduceProd(op.Gather(op.Shape(x), axes), keepdims=0)
    return op.ReduceSum(x * (1 / count.astype(x.dtype)), axes, keepdims=node.attributes["keepdims"])


@REPAIRS.add("LayerNormalization")
def centred_first(node: Node) -> Replacement:
    """Some kernels take the variance as a difference of squares, which a large mean ruins."""
    x, *parameters = node.operands
    if len(node.outputs) > 1:
        return None
    axis = node.attributes["axis"]
    axes = range(axis, 0 if axis < 0 else x.ndim)
    return node.again(x - node.op.ReduceMean(x, axes), *parameters)


@REPAIRS.add(like.LayerNormalization("x", "scale"))
def always_a_bias(node: Node, x: Value, scale: Value) -> Replacement:
    """Without one, the search for attention layers in release 1.18 kills the process."""
    return node.again(x, scale, zeros(node.op.Shape(scale), scale.dtype))


def _free_of_negative_zero(x: Value) -> bool:
    if x.dtype not in FLOATS:
        return True
    return x.constant is not None and not np.signbit(x.constant[x.constant == 0]).any()
