"""Convolutions, of floats and of integers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from onnx_ferry.converters.tosa.writer.instructions import (
    INT32,
    INT48,
    Lowerings,
    is_int48,
    made_by,
    marked,
    tosa,
)
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions.allowance import spend, unrolled
from onnx_ferry.graphs.decompositions.steps import sliced, transposed
from onnx_ferry.graphs.decompositions.windows import Axis, untransposed
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.range_analysis import range_of, unwrapped_range
from onnx_ferry.graphs.rewriting.targets import RangeError
from onnx_ferry.graphs.types.ranges import assume
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.windows import channels_first, channels_last

ARRANGE, FUSE = Lowerings(), Lowerings()

_CONVOLUTIONS: Final = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")


class Operands(NamedTuple):
    """The weights are [outputs, *kernel, inputs / groups]. Floats have no zero points."""

    x: Value
    weights: Value
    bias: Value | None = None
    zeros: Sequence[Value] = ()


@ARRANGE.add("Conv")
def convolution(
    node: Node, x: Value, weights: Value, bias: Value | None = None, *, group: int
) -> Value:
    operands = Operands(channels_last(x), channels_last(weights), bias)
    return channels_first(convolve(operands, node.window_axes(), group))


@ARRANGE.add("IntegerConv")
def integer_convolution(node: Node, x: Value, weights: Value, *zeros: Value, groups: int) -> Value:
    require_short_sums(node)
    return convolve(Operands(x, weights, zeros=zeros), node.window_axes(), groups)


def require_short_sums(node: Node) -> None:
    bits, held = (32, INT32) if node.output.dtype == np.int32 else (48, INT48)
    if unwrapped_range(node) not in held:
        raise RangeError(f"its sums may not fit {bits} bits, and TOSA's don't wrap around")


def convolve(operands: Operands, axes: Sequence[Axis], groups: int = 1) -> Value:
    if len(axes) > 3:
        raise FerryError(f"TOSA convolves images of up to 3 axes, got {len(axes)}")
    if len(axes) == 1:
        return _in_one_row(convolve, operands, axes[0], groups)
    x, weights, bias, zeros = operands
    x, window = covered(x, axes)
    window["dilation"] = [axis.dilation for axis in axes]
    outputs, *kernel, inputs = weights.static_shape
    image = [x.static_shape[0], *(axis.count for axis in axes)]
    if groups > 1 and inputs == 1 and len(axes) == 2:
        weights = transposed(weights, [1, 2, 0, 3]).reshape([*kernel, groups, -1])
        depthwise = Operands(x, weights, bias, zeros)
        return _layer("DEPTHWISE_CONV2D", depthwise, [*image, outputs], window)
    parts, width = [], outputs // groups
    for group in unrolled(x, groups, "groups", nodes=3):
        span = group * width, (group + 1) * width
        part = Operands(
            sliced(x, x.ndim - 1, group * inputs, (group + 1) * inputs),
            sliced(weights, 0, *span),
            None if bias is None else sliced(bias, 0, *span),
            zeros,
        )
        parts.append(_layer(f"CONV{len(axes)}D", part, [*image, width], window))
    return x.builder.op.Concat(*parts, axis=-1) if groups > 1 else parts[0]


@ARRANGE.add("ConvTranspose")
def transposed_convolution(
    node: Node, x: Value, weights: Value, bias: Value | None = None, *, group: int
) -> Value:
    inputs, _, *kernel = weights.static_shape
    grouped = weights.reshape([group, inputs // group, -1, math.prod(kernel)])
    weights = transposed(grouped, [0, 2, 3, 1]).reshape([-1, *kernel, inputs // group])
    operands = Operands(channels_last(x), weights, bias)
    return channels_first(_spread(operands, node.window_axes(), group))


@ARRANGE.add("IntegerConvTranspose")
def integer_transposed_convolution(node: Node, x: Value, weights: Value, *zeros: Value) -> Value:
    require_short_sums(node)
    return _spread(Operands(x, weights, zeros=zeros), node.window_axes(), 1)


def _spread(operands: Operands, axes: Sequence[Axis], groups: int) -> Value:
    """A transposed convolution, of whose result `before` pixels are cut off and `count` kept."""
    if len(axes) == 1:
        return _in_one_row(_spread, operands, axes[0], groups)
    x, weights, bias, zeros = operands
    is_plain = groups == 1 and len(axes) == 2 and {axis.dilation for axis in axes} == {1}
    if is_plain and all(max(axis.cuts) < axis.kernel for axis in axes):
        added, stride = [-cut for axis in axes for cut in axis.cuts], [axis.stride for axis in axes]
        shape = [x.static_shape[0], *(axis.count for axis in axes), weights.static_shape[0]]
        return _layer("TRANSPOSE_CONV2D", operands, shape, {"out_pad": added, "stride": stride})
    x, weights, plain = untransposed(x, weights, axes, *zeros[:1])
    return convolve(Operands(x, weights, bias, zeros), plain, groups)


def _in_one_row(layer: Callable[..., Value], operands: Operands, axis: Axis, groups: int) -> Value:
    """TOSA has no images of one axis."""
    x, weights = (item.builder.op.Unsqueeze(item, [1]) for item in operands[:2])
    y = layer(operands._replace(x=x, weights=weights), [Axis(), axis], groups)
    return y.reshape([x.static_shape[0], axis.count, -1])  # A Rescale passes this, but no Squeeze.


def covered(x: Value, axes: Sequence[Axis]) -> tuple[Value, dict[str, list[int]]]:
    """TOSA's windows must end where the padded image does.

    Gives the image without what no window reaches, and the attributes pad and stride.
    """
    if any(axis.after < 0 for axis in axes):  # In one step, which an NPU's layer takes in.
        ends = [axis.size + min(axis.after, 0) for axis in axes]
        x = x.builder.op.Slice(x, [0] * len(axes), ends, range(1, 1 + len(axes)))
    stride = [axis.stride if axis.count > 1 else 1 for axis in axes]
    return x, {"pad": [pad for axis in axes for pad in axis.pads], "stride": stride}


def _layer(name: str, operands: Operands, shape: Sequence[int], window: dict[str, Any]) -> Value:
    x, weights, bias, zeros = operands
    element = {"int8": "INT32", "int16": "INT48"}.get(x.dtype.name, "FP32")
    dtype = x.dtype if x.dtype in FLOATS else np.dtype(np.int64 if element == "INT48" else np.int32)
    if bias is None:
        spend(x, "bias", entries=shape[-1] * (weights.constant is None))
        bias = x.builder.constant(np.zeros(shape[-1], dtype))
    points = zero_points(zeros) or [np.zeros(1, dtype)] * 2
    y = tosa(name, x, weights, bias, *points, shape=shape, dtype=dtype, acc_type=element, **window)
    if element == "INT48":
        marked(bias, element)
        marked(y, element)
    return y


def zero_points(zeros: Sequence[Value]) -> list[Any]:
    for zero in zeros:
        if zero.dtype != np.int8 and zero.constant:
            raise FerryError(f"TOSA has zero points only for 8 bits, got one for {zero.dtype}")
    return [zero.reshape([1]) for zero in zeros]


def is_layer(y: Value) -> bool:
    return bool(made_by(y, *_CONVOLUTIONS, "MATMUL", "RESIZE"))


def with_bias(sums: Value, bias: Value) -> Value | None:
    """`sums` plus a vector, if they come from a convolution that can take it as its bias."""
    operands, layer = made_by(sums, *_CONVOLUTIONS), sums.ir.producer()
    if not operands or not layer or len(sums.ir.uses()) > 1 or sums.ir.is_graph_output():
        return None
    x, weights, own, *points = operands
    if own.constant is None or own.constant.any():
        return None
    if x.dtype not in FLOATS and bias.constant is None:  # An NPU packs the bias with the weights.
        return None
    total = range_of(sums) + range_of(bias)
    if x.dtype not in FLOATS and total not in (INT48 if is_int48(sums) else INT32):
        return None
    bias = x.builder.op.Expand(bias.reshape([-1]).astype(sums.dtype), own.static_shape)
    window = {name: item.value for name, item in layer.attributes.items() if name != "acc_type"}
    zeros = [] if x.dtype in FLOATS else points
    y = _layer(layer.op_type, Operands(x, weights, bias, zeros), sums.static_shape, window)
    return y if x.dtype in FLOATS else assume(y, total)


@FUSE.add(like.Add("sums", "bias"))
def biased(node: Node, sums: Value, bias: Value) -> Value | None:
    is_vector = bias.shape[-1:] in ((), (bias.type.size,)) and sums.type == node.output.type
    return with_bias(sums, bias) if is_vector else None
