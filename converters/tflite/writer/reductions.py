"""Operators that reduce, rank or accumulate along axes."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import INT32, builtin, builtins, int32s
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.decompositions.steps import known, transposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.rewriting.targets import decompose
from onnx_ferry.graphs.types.permutations import inverse, with_last
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import FLOATS, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.windows import channels_first, channels_last

PREPARE, ARRANGE, SELECT = Lowerings(), Lowerings(), Lowerings()

_NAMES: Final = {
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
    "ReduceSum": "SUM",
}
_ON_FLAGS: Final = {"REDUCE_MAX": "REDUCE_ANY", "REDUCE_MIN": "REDUCE_ALL"}


@SELECT.add(*_NAMES)
def reduce(node: Node, x: Value, *_: Value, keepdims: int) -> Sequence[Value] | None:
    name, axes = _NAMES[node.ir.op_type], node.reduced_axes()
    if axes is None:
        raise FerryError("axes must be constant")
    if not axes:
        return [x]
    if name == "MEAN" and (x.dtype not in FLOATS or node.attributes.get("overflow")):
        return decompose(node)
    name = _ON_FLAGS[name] if x.dtype == np.bool_ else name
    return [builtin(name, x, int32s(*axes), result=node.output.type, keep_dims=keepdims)]


@ARRANGE.add("ReduceMax", "ReduceMin")
def extreme_of_nothing(node: Node, x: Value, *_: Value) -> Value | None:
    if x.dtype not in FLOATS or 0 not in x.shape:
        return None
    end = np.float32(-np.inf if node.op_type == "ReduceMax" else np.inf)
    return node.op.Expand(end, node.output.static_shape)


@SELECT.add("ArgMax", "ArgMin")
def position(node: Node, x: Value, *, axis: int, keepdims: int, select_last_index: int) -> Value:
    op, axis = node.op, axis % x.ndim
    if select_last_index:
        (y,) = node.again(x[(slice(None),) * axis + (slice(None, None, -1),)], select_last_index=0)
        return axis_size(x, axis) - 1 - y
    if x.dtype == np.int64:  # Only TOPK_V2 has this type.
        y = op.TopK(x, [1], axis=axis, largest=int(node.op_type == "ArgMax"), outputs=2)[1]
        return y if keepdims else op.Squeeze(y, [axis])
    result = TensorType(node.output.dtype, x.shape[:axis] + x.shape[axis + 1 :])
    name = "ARG_MAX" if node.op_type == "ArgMax" else "ARG_MIN"
    y = builtin(name, x, np.int32(axis), result=result, index_type="int64")
    return op.Unsqueeze(y, [axis]) if keepdims else y


@ARRANGE.add("TopK")
def top_k(node: Node, x: Value, k: Value, *, axis: int, largest: int) -> Sequence[Value]:
    """Of equal numbers the kernel takes the first, as ONNX does."""

    def turned(numbers: Value) -> Value:
        return numbers if largest else -numbers if x.dtype in FLOATS else -1 - numbers

    order = with_last(axis, x.ndim)
    shape = tuple(node.output.shape[index] for index in order)
    inputs = [transposed(turned(x), order), k.reshape([]).astype(INT32)]
    types = [TensorType(x.dtype, shape), TensorType(INT32, shape)]
    values, places = builtins(node.builder, "TOPK_V2", inputs, types)
    places = assume(places, Range(0)).astype(np.int64)
    return [transposed(y, inverse(order)) for y in (turned(values), places)]


@ARRANGE.add("CumSum")
def running_sum(node: Node, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    along = axis.reshape([]).astype(INT32)
    return builtin("CUMSUM", x, along, exclusive=exclusive, reverse=reverse)


_BY_GROUP = like.InstanceNormalization(
    like.Reshape("x", ...).called("grouped"), constant("scale"), constant("bias")
)


@PREPARE.add(like.Reshape(_BY_GROUP.called("layer"), ...))
def grouped_instances(
    node: Node, *, x: Value, grouped: Node, layer: Node, scale: Value, bias: Value
) -> Value | None:
    """As PyTorch spells a normalization by groups."""
    groups, channels = scale.static_shape[0], x.shape[1] if x.ndim > 2 else None
    is_whole = node.output.shape == x.shape and grouped.output.shape[0] == x.shape[0] is not None
    if not is_whole or not isinstance(channels, int) or channels % groups:
        return None
    scale, bias = (
        node.builder.constant(known(v, "").repeat(channels // groups)) for v in (scale, bias)
    )
    return node.op.GroupNormalization(
        x, scale, bias, num_groups=groups, epsilon=layer.attributes["epsilon"]
    )


@ARRANGE.add("GroupNormalization")
def by_group(
    node: Node, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float
) -> Value:
    """Channels last, like the layers around it. Each step on the image runs along all channels."""
    op, image, channels = node.op, channels_last(x), scale.static_shape[0]
    width = channels // num_groups

    def group_means(y: Value, added: float) -> Value:
        means = op.ReduceMean(y, range(1, x.ndim - 1)).reshape([-1, num_groups, width])
        means = op.ReduceMean(means, [2]) + np.full(width, added, x.dtype)
        return means.reshape([-1, *[1] * (x.ndim - 2), channels])

    centred = image - group_means(image, 0)
    y = centred * (scale / op.Sqrt(group_means(centred * centred, epsilon)))
    return channels_first(y if np.all(bias.constant == 0) else y + bias)
