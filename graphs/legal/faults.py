"""The repairs that are right for anyone's model, from opset 18 on.

Ranks, sizes and axes may be unknown; a node with an input of unknown element type stays. No repair
changes a shape that onnxruntime gives. Where a repair is slow, an If takes it only for the inputs
that need it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.control_flow import cond
from onnx_ferry.graphs.building.idioms import (
    axis_size,
    everywhere,
    flatten,
    ordinals,
    slices_as_rows,
)
from onnx_ferry.graphs.legal import arithmetic, movement, reductions, windows
from onnx_ferry.graphs.legal.kernels import KERNELS
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.tensor_type import FLOATS, static
from onnx_ferry.graphs.value import Value

FAULTS: Final = Rewrites(arithmetic.FAULTS, movement.FAULTS, reductions.FAULTS)

_EXACT: Final = 2.0**reductions.EXACT_BITS


@FAULTS.add("Div")
def divide_by_minus_one(node: Node) -> Replacement:
    if not arithmetic.may_overflow(node):
        return None
    a = node.operands[0]
    is_safe = node.op.ReduceMin(a, keepdims=0) > np.iinfo(a.dtype).min
    return _unless(is_safe, node, lambda: [arithmetic.with_signs_flipped(node)])


@FAULTS.add("ReduceProd")
def multiply_exactly(node: Node) -> Replacement:
    """A product is no smaller than its parts, so a small one was never rounded."""
    if not reductions.may_round(node):
        return None
    (rough,) = node.again(*node.inputs)
    is_exact = _magnitude(rough) < _EXACT
    return cond(node.builder, is_exact, lambda: rough, lambda: reductions.exactly(node))


@FAULTS.add("ReduceMean")
def average_exactly(node: Node) -> Replacement:
    if not reductions.may_round(node):
        return None
    x = node.operands[0]
    is_exact = _magnitude(x) * node.op.Size(x).astype(np.float64) < _EXACT
    return _unless(is_exact, node, lambda: [reductions.mean_of_quotients(node)])


@FAULTS.add("ScatterND")
def scatter_in_order(node: Node) -> Replacement:
    """The threads race only where an index recurs."""
    if node.attributes["reduction"] == "none" or not node.is_typed:
        return None
    op, (x, indices, updates) = node.op, node.operands
    if x.dtype in FLOATS and x.dtype.itemsize == 2:  # The kernel lacks those.
        return movement.scatter_in_order(node)
    positions, row_count = movement.row_numbers(x, indices)

    def by_elements(places: Value = positions) -> Sequence[Value]:
        """ScatterElements is fastest on vectors: for rows of one element, as fast as the kernel."""
        reduction = node.attributes["reduction"]
        y = op.ScatterElements(flatten(x), places, flatten(updates), reduction=reduction)
        return [y.reshape(op.Shape(x))]

    def in_order() -> Sequence[Value]:
        width = op.Size(x) / op.Max(row_count, 1)
        return by_elements(flatten(op.Unsqueeze(positions * width, [1]) + op.Range(0, width, 1)))

    def by_rows() -> Sequence[Value] | None:
        order = op.Range(0, op.Size(positions), 1)
        last = op.ScatterElements(
            op.Expand(np.int64(0), x.builder.vector(row_count)), positions, order
        )
        is_distinct = everywhere(op.GatherElements(last, positions) == order)
        return _unless(is_distinct, node, in_order)

    has_ranks = None not in (indices.type.shape, updates.type.shape)
    if has_ranks and (row := static(updates.shape[indices.ndim - 1 :])) is not None:
        return by_elements() if math.prod(row) == 1 else by_rows()
    is_narrow = op.Size(updates) == op.Size(positions)
    return cond(x.builder, is_narrow, by_elements, lambda: by_rows() or node.again(*node.inputs))


@FAULTS.add("Unique")
def unique_keys(node: Node) -> Replacement:
    """The kernel lacks types, takes a NaN for any number, and aborts on slices of no elements."""
    op, (x,), axis = node.op, node.operands, node.attributes.get("axis")
    if not x.is_tensor or (x.dtype.kind not in "biuO" and x.dtype not in FLOATS):
        return None

    def by_keys() -> Sequence[Value]:
        flat = flatten(x)
        keys = ordinals(flat.astype(np.float32) if x.dtype.itemsize == 2 else flat)
        if axis is not None:
            keys = op.Pad(slices_as_rows(keys, x, axis), [0, 0, 0, 1])
        _, first, *others = op.Unique(
            keys, axis=0 if axis is not None else None, sorted=node.attributes["sorted"], outputs=4
        )
        values = op.Gather(flat if axis is None else x, first, axis=axis or 0)
        return [values, first, *others][: len(node.outputs)]

    if x.dtype not in KERNELS["Unique"]:
        return by_keys()
    is_right = node.builder.constant(np.True_) if axis is None else op.Size(x) > 0
    if x.dtype in FLOATS:
        is_right &= everywhere(x == x)
    return _unless(is_right, node, by_keys)


@FAULTS.add(like.Pow("base", "exponent"))
def power_by_squaring(node: Node, base: Value, exponent: Value) -> Replacement:
    """The kernel takes int64 through float64."""
    if not node.is_typed or base.dtype != np.int64 or exponent.dtype.kind != "i":
        return None
    bits = int(range_of(base).magnitude).bit_length() * range_of(exponent).high
    if bits <= reductions.EXACT_BITS or node.number(exponent) in (2, 3):  # Those it multiplies.
        return None
    op, (rough,), times = node.op, node.again(base, exponent), exponent.astype(np.int64)
    is_exact = op.Max(_magnitude(rough), _magnitude(times)) < _EXACT

    def exact() -> Value:
        return op.Where(times < 0, rough, base ** op.Max(times, 0))

    return cond(node.builder, is_exact, lambda: rough, exact)


@FAULTS.add("ReduceMax", "ReduceMin")
def any_or_all(node: Node) -> Replacement:
    """The kernels for bool fail where there are no elements."""
    x, *axes = node.operands
    if not x.is_tensor or x.dtype != bool or x.type.size:
        return None
    return node.again(x.astype(np.uint8), *axes)[0] > 0


@FAULTS.add("AveragePool", "Conv", "MaxPool")
def pad_first(node: Node) -> Replacement:
    """But for a dilated pool with SAME padding, to which onnxruntime gives a size of its own."""
    x, attributes = node.operands[0], node.attributes
    if not node.is_typed or x.dtype not in FLOATS or x.type.shape is None or node.outputs[1:]:
        return None
    is_conv = node.op_type == "Conv"
    if "kernel_shape" not in attributes and static(node.operands[1].type.shape) is None:
        return None
    if not attributes["auto_pad"].startswith("SAME"):
        return None if is_conv or attributes["ceil_mode"] else windows.pad_beyond_window(node)
    kernel, strides, dilations = windows.window_sizes(node)
    if max(dilations) > 1:
        return windows.pad_same(node) if is_conv else None
    # A convolution crops half of what is left over, rounded down.
    return windows.pad_same(node) if any(strides > kernel + 2 * is_conv) else None


@FAULTS.add(like.BatchNormalization("x", "scale", "bias", "mean", "variance", training_mode=1))
def private_statistics(
    node: Node, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> Replacement:
    """The kernel overwrites its mean and variance, which later nodes and runs may read.

    The copies depend on every input, so that they are neither folded nor shared.
    """
    if not node.is_typed:
        return None
    parts = (mean, variance, scale, bias, flatten(x)[:0])
    joined = node.op.Concat(*(part.astype(mean.dtype) for part in parts), axis=0)
    copies = joined.reshape([4, axis_size(mean, 0)])
    return node.again(x, scale, bias, copies[0], copies[1])


def _magnitude(x: Value) -> Value:
    """The largest, as a float64 scalar. It is negative if there are no elements."""
    op = x.builder.op
    low, high = (op[name](x, keepdims=0).astype(np.float64) for name in ("ReduceMin", "ReduceMax"))
    return op.Max(-low, high)


def _unless(
    is_right: Value, node: Node, repaired: Callable[[], Sequence[Value]]
) -> Sequence[Value] | None:
    if is_right.constant is not None:
        return None if is_right.constant else repaired()
    return cond(node.builder, is_right, lambda: node.again(*node.inputs), repaired)
