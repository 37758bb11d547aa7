"""Our operators, in files that were saved when they were still spelled out.

Each rewrite gives the same bits as what it replaces, whoever wrote that.
"""

import math
from typing import Final

import numpy as np

from onnx_ferry.graphs.decompositions.steps import known
from onnx_ferry.graphs.legal.nans import LARGEST
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import Pattern, constant, like
from onnx_ferry.graphs.types.permutations import broadcast
from onnx_ferry.graphs.types.tensor_type import Array, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_resize import IntegerResize, tables_to_keep
from onnx_ferry.ops.leading_zeros import LeadingZeros
from onnx_ferry.passes.pools import nan_max_pool_like

MIGRATIONS: Final = Rewrites()

_LOGARITHM = like.Log(like.Add(like.Cast("x", to=11), 0.75))
_MARKS = like.HardSigmoid("x", alpha=0.5, beta=LARGEST)
_MEANS = like.AveragePool(_MARKS), like.Conv(_MARKS, constant("weights"))
_POOL = like.MaxPool("x").called("pool")


@MIGRATIONS.add(like.Sub(31, like.Cast(like.Floor(like.Div(_LOGARITHM, math.log(2))), to=6)))
def leading_zeros(node: Node, x: Value) -> Value | None:
    if not _is(x, np.uint32):
        return None
    cast = node.producer(x)
    source = cast.operands[0] if cast and cast.op_type == "Cast" else x
    y: Value = LeadingZeros()((source if _is(source, np.int32) else x).astype(np.int32))[0]
    return y


@MIGRATIONS.add(*(like.Div(_POOL, like.Ceil(means.called("means"))) for means in _MEANS))
def nan_max_pool(
    node: Node, x: Value, pool: Node, means: Node, weights: Value | None = None
) -> Value | None:
    operator = nan_max_pool_like(pool) if _is(x, np.float32) else None
    if operator is None or nan_max_pool_like(means) != operator:
        return None
    if weights is not None:
        kernel, channels = pool.attributes["kernel_shape"], means.attributes["group"]
        even = np.float32(0.5 / math.prod(kernel))
        if weights.shape != (channels, 1, *kernel) or np.any(weights.constant != even):
            return None
    return node.builder.apply(operator, [x])[0]


def _tap(name: str) -> Pattern:
    gather = like.Gather("x", constant(name)).called(f"{name}_gather")
    return like.Mul(gather, constant(f"{name}_share"))


@MIGRATIONS.add(like.Add(_tap("near"), _tap("far")))
def integer_resize(
    node: Node,
    x: Value,
    near: Value,
    near_share: Value,
    near_gather: Node,
    far: Value,
    far_share: Value,
    far_gather: Node,
) -> Value | None:
    """One axis at a time. The second joins the first, which left it as it was."""
    axis = near_gather.attributes["axis"]
    sizes = static((x.type.shape or ())[1:]) if _is(x, np.int32) else None
    if not sizes or len(sizes) != 3 or 0 in sizes or axis not in (1, 2):
        return None
    if far_gather.attributes["axis"] != axis or near.shape != far.shape or near.ndim != 1:
        return None
    pixels = _paired(near, far).astype(np.int64)
    along = (*[1] * axis, *near.shape, *[1] * (3 - axis))
    if any(broadcast(share.shape, 4) != along for share in (near_share, far_share)):
        return None
    if not pixels.size or not 0 <= pixels.min() <= pixels.max() < sizes[axis - 1]:
        return None
    tables: list[Array | Value] = [*tables_to_keep(sizes[0]), *tables_to_keep(sizes[1])]
    own = slice(2 * axis - 2, 2 * axis)
    if (first := node.producer(x)) and isinstance(first.operator, IntegerResize):
        source, *earlier = first.operands
        pairs = zip(earlier[own], tables_to_keep(sizes[axis - 1]), strict=True)
        if all(a.constant is not None and np.array_equal(a.constant, b) for a, b in pairs):
            x, tables = source, [*earlier]
    tables[own] = pixels, _paired(near_share, far_share)
    y: Value = IntegerResize()(x, *tables)[0]
    return y


def _is(x: Value, dtype: type) -> bool:
    return x.is_tensor and x.dtype == dtype


def _paired(*taps: Value) -> Array:
    return np.stack([known(x, "a tap").ravel() for x in taps], 1)
