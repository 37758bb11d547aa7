"""The stated semantics of NaN, from kernels that keep or drop one by where it stands."""

import math
from collections.abc import Callable
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.targets import add_decompositions
from onnx_ferry.graphs.value import Operand, Value

REPAIRS = Rewrites()
# Without AVX-512, OpenVINO's fused code for these spoils the operand for its other readers.
add_decompositions(REPAIRS, ("IsInf", "IsNaN"))

LARGEST: Final = float(np.finfo(np.float32).max)
_MOST_WEIGHTS: Final = 2**14


@REPAIRS.add(like.Max("a", "b", nan="ignore"), like.Min("a", "b", nan="ignore"))
def extremum_ignoring(node: Node, a: Value, b: Value) -> Replacement:
    return node.again(_without_nan(a, b), _without_nan(b, a), nan=None)


@REPAIRS.add(like.Max("a", "b", nan="propagate"), like.Min("a", "b", nan="propagate"))
def extremum_propagating(node: Node, a: Value, b: Value) -> Replacement:
    """Release 1.18 may drop a NaN here. Clip keeps one in every release."""
    for x, other in ((a, b), (b, a)):
        if (bound := node.number(other)) is not None and not math.isnan(bound):
            limits = (bound, np.inf) if node.op_type == "Max" else (-np.inf, bound)
            return node.op.Clip(x, *limits)
    (y,) = node.again(a, b, nan=None)
    for x in filter(_may_hold_nan, (a, b)):
        y *= node.op.Clip(x, 1, 1)
    return y


@REPAIRS.add(like.Clip("x", "low", "high", nan="ignore"))
def clip_ignoring(node: Node, x: Value, low: Value, high: Value) -> Replacement:
    return node.op.Clip(_without_nan(x, low), low, high)


@REPAIRS.add(like.Clip(nan="propagate"))
def clip_propagating(node: Node) -> Replacement:
    return node.again(*node.inputs, nan=None)


@REPAIRS.add("ReduceMax", "ReduceMin")
def reduce_extreme(node: Node) -> Replacement:
    if "nan" not in node.attributes:
        return None
    op, (x, *axes), keepdims = node.op, node.operands, node.attributes["keepdims"]

    def extreme(x: Value) -> Value:
        return node.again(x, *axes, nan=None)[0]

    if node.attributes["nan"] == "ignore":
        return skipping_nan(x, _loser(node), extreme)
    # Clipping keeps a NaN and zeroes all else, and a sum can't skip it.
    return extreme(x) - op.ReduceSum(op.Clip(x, 0, 0), *axes, keepdims=keepdims)


@REPAIRS.add(like.ArgMax("x", nan="first"), like.ArgMin("x", nan="first"))
def position_unless_first(node: Node, x: Value) -> Replacement:
    op, start = node.op, [0] if node.attributes["keepdims"] else 0
    (best,) = node.again(_without_nan(x, _loser(node)), nan=None)
    return op.Where(op.IsNaN(op.Gather(x, start, axis=node.attributes["axis"])), 0, best)


@REPAIRS.add("ArgMax", "ArgMin")
def position_of_extreme(node: Node) -> Replacement:
    """The place of an element that equals the extreme. That serves int64 too, which 1.18 lacks."""
    op, (x,), attributes = node.op, node.operands, dict(node.attributes)
    if (nan := attributes.pop("nan", None)) is None and x.dtype not in (np.int64, np.uint32):
        return None
    extreme = op[node.ir.op_type.replace("Arg", "Reduce")](x, [attributes["axis"]], nan=nan)
    found = op.Equal(x, extreme)
    if nan:
        found |= op.IsNaN(x) & op.IsNaN(extreme)
    return op.ArgMax(found.astype(np.uint8), outputs=1, **attributes)


@REPAIRS.add("MaxPool")
def max_pool(node: Node) -> Replacement:
    if "nan" not in node.attributes:
        return None

    def pool(x: Value) -> Value:
        # The kernel may skip a NaN, and gives the least finite number for a window of -inf.
        # This divisor is NaN in the first case, 0 in the second and otherwise 1.
        marks = node.op.HardSigmoid(x, alpha=0.5, beta=LARGEST)
        return node.again(x, nan=None)[0] / node.op.Ceil(_window_means(node, marks))

    (x,) = node.operands
    return skipping_nan(x, -np.inf, pool) if node.attributes["nan"] == "ignore" else pool(x)


def _window_means(pool: Node, x: Value) -> Value:
    """At most each window's mean. onnxruntime convolves several times as fast as it averages."""
    names = ("auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides")
    window = {name: pool.attributes[name] for name in names if name in pool.ir.attributes}
    channels, kernel = x.shape[1], window["kernel_shape"]
    area = math.prod(kernel)
    if not isinstance(channels, int) or channels * area > _MOST_WEIGHTS or "ceil_mode" in window:
        return pool.op.AveragePool(x, outputs=1, **window)[0]
    weights = np.full((channels, 1, *kernel), 0.5 / area, np.float32)
    return pool.op.Conv(x, weights, group=channels, outputs=1, **window)[0]


def _loser(node: Node) -> float:
    return -np.inf if node.ir.op_type.endswith("Max") else np.inf


def _may_hold_nan(x: Value) -> bool:
    return x.constant is None or bool(np.isnan(x.constant).any())


def _without_nan(x: Value, replacement: Operand) -> Value:
    op = x.builder.op
    return op.Where(op.IsNaN(x), replacement, x) if _may_hold_nan(x) else x


def skipping_nan(x: Value, loser: float, extreme: Callable[[Value], Value]) -> Value:
    """`extreme` of each group of `x`, which is NaN only where the whole group is."""
    op, sign = x.builder.op, x.dtype.type(np.sign(loser))
    all_nan = op.Equal(extreme(op.Where(op.IsNaN(x), sign, -sign)), sign)
    return op.Where(all_nan, np.nan, extreme(_without_nan(x, loser)))
