"""Removing the steps that change nothing, and merging those that can be one."""

import numpy as np

from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES
from onnx_ferry.graphs.types.tensor_type import STRING, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import Rescale

RULES = Rewrites()

_RESHAPING = sorted(RESHAPES - {"Identity"})
_RESHAPED = (
    like.Flatten("x") | like.Reshape("x", ...) | like.Squeeze("x", ...) | like.Unsqueeze("x", ...)
)


@RULES.add(like.Identity("x"), like.Mul("x", 1), like.Div("x", 1), _RESHAPED, like.Cast("x"))
def changes_nothing(node: Node, x: Value) -> Value | None:
    if not x.is_tensor or x.constant is not None:
        return None  # A constant here was kept from folding on purpose.
    sizes_known = x.type.shape is not None and None not in x.shape
    is_same = x.type == node.output.type and (sizes_known or node.op_type not in _RESHAPING)
    return x if is_same else None


@RULES.add(*(like[op_type](_RESHAPED, ...) for op_type in _RESHAPING), shared=True)
def one_reshape(node: Node, x: Value) -> Value | None:
    shape = node.output.type.shape
    if shape is not None and shape == x.type.shape and None not in shape:
        return x
    if (sizes := static(shape)) is not None:
        return x.reshape(sizes)
    return x.reshape(node.operands[1]) if node.attributes.get("allowzero") else None


@RULES.add(like.Reshape("y", ...))
def reshapes_meet(node: Node, y: Value) -> Value | None:
    """Around a step that takes only scalars besides, such as a scaling, they become one."""
    step, sizes = node.producer(y), static(node.output.type.shape)
    if step is None or step.op_type not in ELEMENTWISE or sizes is None:
        return None
    varying = [x for x in step.operands if step.number(x) is None]
    inner = node.producer(varying[0]) if len(varying) == 1 else None
    if inner is None or inner.op_type not in _RESHAPING or len(y.ir.uses()) > 1:
        return None
    x = inner.operands[0]
    inputs = [
        x if item is varying[0] else None if item is None else item.reshape([])
        for item in step.inputs
    ]
    return None if y.ir.is_graph_output() else step.again(*inputs)[0].reshape(sizes)


@RULES.add(like.Cast(like.Cast("x").called("first")), shared=True)
def one_cast(node: Node, x: Value, first: Node) -> Value | None:
    """After a cast that loses nothing, unless it changes how the second wraps or rounds."""
    start, middle, end = x.dtype, first.output.dtype, node.output.dtype
    if STRING in (start, middle, end) or x.constant is not None:
        return None
    holds = start.kind == "b" or (middle.itemsize > start.itemsize and np.can_cast(start, middle))
    return x.astype(end) if holds and (end == start or start.kind == middle.kind != "f") else None


@RULES.add(
    *(
        like[op](
            like[op]("x", constant("first"), keepdims=1).called("inner"),
            constant("second"),
            keepdims=1,
        )
        for op in ("ReduceMax", "ReduceMin", "ReduceSum")
    )
)
def one_reduction(
    node: Node, x: Value, inner: Node, first: Value, second: Value
) -> tuple[Value, ...] | None:
    alike = node.attributes == inner.attributes and node.attributes.get("nan") != "first"
    if not alike or not x.type.shape or x.dtype.itemsize == 2 or 0 in (*first.shape, *second.shape):
        return None
    return node.again(x, np.union1d(known(first, "axes") % x.ndim, known(second, "axes") % x.ndim))


@RULES.add(like.Rescale(like.Add("sums", "bias"), "multiplier", "shift", "own"), shared=True)
def bias_joins_rescale(
    node: Node, sums: Value, bias: Value, multiplier: Value, shift: Value, own: Value
) -> tuple[Value, ...] | None:
    x = node.operands[0]
    if x.dtype not in (np.int32, np.int64) or sums.type != x.type or not x.type.shape:
        return None
    channels = x.shape[-1] if node.attributes["axis"] in (-1, x.ndim - 1) else 1
    size = bias.type.size
    is_vector = size and size in (1, channels) and bias.shape[-1:] in ((), (size,))
    if not is_vector or (bias.constant is None and bias.ndim > 1):
        return None
    total = bias.reshape([-1]) if bias.ndim != 1 else bias
    if own.constant is None or own.constant.any():
        total += own.astype(x.dtype)
    fits = total.constant is not None and (abs(total.constant.astype(float)) < 2**31).all()
    if x.dtype == np.int64 and not fits:
        return None
    return node.again(sums, multiplier, shift, total.astype(np.int32))


@RULES.add(like.Clip(like.Rescale().called("scaled"), constant("low"), constant("high")))
def clamp_joins_rescale(node: Node, scaled: Node, low: Value, high: Value) -> tuple[Value, ...]:
    assert isinstance(scaled.operator, Rescale)
    least, most = np.clip(scaled.operator.bounds, low.constant, high.constant).tolist()
    return scaled.again(*scaled.operands, min=least, max=most)


@RULES.add(like.Clip("x", "low", "high"))
def clamp_to_the_type(node: Node, x: Value, low: Value, high: Value) -> Value | None:
    if x.dtype.kind not in "iu":
        return None
    limits = np.iinfo(x.dtype)
    return x if (node.number(low), node.number(high)) == (limits.min, limits.max) else None
