"""Convolutions and pools whose padding onnxruntime refuses or misreads."""

from typing import Any

import numpy as np

from onnx_ferry.graphs.building.control_flow import cond
from onnx_ferry.graphs.building.idioms import axis_size, everywhere, pad_image
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

REPAIRS = Rewrites()

_POOLS = ("AveragePool", "MaxPool")


@REPAIRS.add(like.Conv("x", "weights", ..., padding="skipped"))
def skip_padding(node: Node, x: Value, weights: Value) -> Replacement:
    """Some kernels skip the padding. Others multiply it, and 0 times infinity is NaN."""
    op, bias = node.op, node.operands[2:]
    finite = op.Abs(weights) < np.inf

    def convolve(*operands: Value) -> Value:
        return node.again(*operands, padding=None)[0]

    def by_counting() -> Value:
        """Products that aren't finite add up to an infinity only if all are that infinity."""
        signs = op.Where(op.IsInf(weights), op.Sign(weights), 0)
        count = convolve(op.Expand(x.dtype.type(1), op.Shape(x)), (~finite).astype(x.dtype))
        balance = convolve(op.Sign(x), signs)
        excess = op.Where(op.Equal(op.Abs(balance), count), balance * np.inf, np.nan)
        y = convolve(x, op.Where(finite, weights, signs), *bias)
        return op.Where(count > 0, y + excess, y)

    def plainly() -> Value:
        return convolve(x, weights, *bias)

    if weights.constant is None:
        return cond(node.builder, everywhere(finite), plainly, by_counting)
    return plainly() if np.isfinite(weights.constant).all() else by_counting()


@REPAIRS.add(*(like[name](auto_pad="SAME_UPPER") for name in ("Conv", *_POOLS)))
def pad_same(node: Node) -> Replacement:
    """The kernels' own SAME rejects dilation, and crops where a stride exceeds the window."""
    op, (kernel, strides, dilations) = node.op, window_sizes(node)
    if max(dilations) == 1 and all(kernel >= strides):
        return None
    last_window = op.Mod(op.Shape(node.operands[0], start=2) - 1, strides) + 1
    total = op.Max((kernel - 1) * dilations + 1 - last_window, 0)
    before = total / 2 if node.attributes["auto_pad"] == "SAME_UPPER" else total - total / 2
    return _padded_first(node, before, total - before, ceil_mode=None)


@REPAIRS.add(*_POOLS)
def pad_beyond_window(node: Node) -> Replacement:
    """The kernels refuse a pad as long as the window."""
    if "pads" not in node.attributes:
        return None
    amounts = np.array(node.attributes["pads"], np.int64).reshape(2, -1)
    if np.all(amounts < window_sizes(node)[0]):
        return None
    return _padded_first(node, *map(node.builder.constant, amounts))


@REPAIRS.add(*(like[name]("x", windows="whole") for name in _POOLS))
def whole_windows(node: Node, x: Value) -> Replacement:
    """Where an image is smaller than the window by less than a stride, the kernels pool it."""
    kernel, strides, _ = (sizes.tolist() for sizes in window_sizes(node))
    counts = {
        axis: node.op.Max(axis_size(x, axis) + (stride - span), 0) / stride
        for axis, (span, stride) in enumerate(zip(kernel, strides, strict=True), 2)
        if min(span, stride) > 1 and not isinstance(x.shape[axis], int)
    }
    (y,) = node.again(x, windows=None)
    if not counts:
        return y
    return node.op.Slice(y, [0] * len(counts), node.builder.vector(*counts.values()), list(counts))


def window_sizes(node: Node) -> tuple[Array, Array, Array]:
    """The kernel's sizes, the strides and the dilations."""
    kernel = np.array(node.attributes.get("kernel_shape") or node.operands[1].static_shape[2:])
    strides, dilations = (
        np.array(node.attributes.get(name) or np.ones_like(kernel))
        for name in ("strides", "dilations")
    )
    return kernel, strides, dilations


def _padded_first(node: Node, before: Value, after: Value, **changes: Any) -> Value:
    op, (x, *others) = node.op, node.operands
    unpadded = {"auto_pad": None, "pads": None, **changes}

    def slide(x: Value) -> Value:
        fill = -np.inf if node.op_type == "MaxPool" else None
        return node.again(pad_image(x, before, after, fill), *others, **unpadded)[0]

    if node.op_type != "AveragePool" or node.attributes["count_include_pad"]:
        return slide(x)
    # The zeros are counted, so divide by the share that is image.
    ones = op.Expand(x.dtype.type(1), node.builder.vector(1, 1, op.Shape(x, start=2)))
    return slide(x) / slide(ones)
