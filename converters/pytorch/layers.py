"""Convolution, normalization and attention."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common.creation import fill
from onnx_ferry.converters.common.elementwise import rsqrt
from onnx_ferry.converters.common.operands import Int, quotient, size_of, sizes_of
from onnx_ferry.converters.common.reductions import reduce
from onnx_ferry.converters.pytorch.elementwise import widened
from onnx_ferry.converters.pytorch.reductions import mean_over
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.building.idioms import axes_size, pad_image
from onnx_ferry.graphs.decompositions.steps import along, positions, transposed
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


def _filled(size: Int, number: float, like: Value) -> Value:
    return fill(like.builder.vector(size), like.builder.constant(np.array(number, like.dtype)))


@RULES.add("convolution.default")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    op, rank = x.builder.op, weight.ndim - 2
    stride, padding, dilation, extra = (
        list(sizes) * (rank // len(sizes)) for sizes in (stride, padding, dilation, output_padding)
    )
    window = {"strides": stride, "dilations": dilation, "group": groups}
    if not transposed:
        return op.Conv(x, weight, bias, pads=padding * 2, outputs=1, **window)[0]
    if all(np.less(extra, stride)):
        window |= {"pads": padding * 2, "output_padding": extra}
        return op.ConvTranspose(x, weight, bias, outputs=1, **window)[0]
    # onnxruntime adds no more than a stride.
    before, after = (x.builder.constant(np.subtract(n, padding)) for n in (0, extra))
    y = pad_image(op.ConvTranspose(x, weight, outputs=1, **window)[0], before, after)
    return y if bias is None else y + along(bias, 1, y.ndim)


@RULES.add(
    "native_batch_norm.default",
    "_native_batch_norm_legit.no_stats",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
)
def batch_norm(
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    mean: Value | None = None,
    variance: Value | None = None,
    *,
    training: bool = False,
    momentum: float,
    eps: float,
) -> list[Value]:
    """Then the batch's mean and inverse deviation, and the next running statistics."""
    op, axes = x.builder.op, [0, *range(2, x.ndim)]
    x = widened(x) if training or (mean is not None and mean.dtype != x.dtype) else x
    weight, bias = (
        _filled(size_of(x, 1), default, x) if y is None else y.astype(x.dtype)
        for y, default in ((weight, 1), (bias, 0))
    )
    running = [y.astype(x.dtype) for y in (mean, variance) if y is not None]
    if not training:
        y = op.BatchNormalization(x, weight, bias, *running, epsilon=eps)
        return [y, _filled(0, 0, x), _filled(0, 0, x), *running]
    mean = mean_over(x, axes)
    deviations = x - along(mean, 1, x.ndim)
    variance = mean_over(deviations * deviations, axes)
    factor = rsqrt(variance + eps)
    y = deviations * along(factor * weight, 1, x.ndim) + along(bias, 1, x.ndim)
    count = (axes_size(x, 2, None) * size_of(x, 0)).astype(x.dtype)
    pairs = zip(running, (mean, variance * count / (count - 1)), strict=False)
    return [y, mean, factor, *(old * (1 - momentum) + new * momentum for old, new in pairs)]


@RULES.add("native_group_norm.default")
def group_norm(
    x: Value, weight: Value | None = None, bias: Value | None = None, *, group: int, eps: float
) -> tuple[Value, Value, Value]:
    op, x = x.builder.op, widened(x)
    rows = x.reshape([size_of(x, 0), group, axes_size(x, 1, None) / group])
    y = op.InstanceNormalization(rows, _filled(group, 1, x), _filled(group, 0, x), epsilon=eps)
    y = y.reshape(sizes_of(x))
    y = y if weight is None else y * along(weight.astype(x.dtype), 1, x.ndim)
    y = y if bias is None else y + along(bias.astype(x.dtype), 1, x.ndim)
    mean = mean_over(rows, [2])
    deviations = rows - mean[..., None]
    return y, mean, rsqrt(mean_over(deviations * deviations, [2]) + eps)


def _shared_heads(x: Value, heads: Int) -> Value:
    *batch, own, length, depth = sizes_of(x)
    repeats = quotient(heads, own) if isinstance(own, int) else heads / own
    spread = x.builder.op.Expand(x[..., None, :, :], x.builder.vector(repeats, 1, 1))
    return spread.reshape([*batch, heads, length, depth])


@RULES.add("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    dropout_p: float,
    is_causal: bool,
    scale: float | Value | None,
    enable_gqa: bool,
) -> Value:
    """A query that may see no key gives zeros."""
    op, (query, key, value) = query.builder.op, map(widened, (query, key, value))
    if enable_gqa:
        heads = size_of(query, -3)
        key, value = (
            x if x.shape[-3] == query.shape[-3] else _shared_heads(x, heads) for x in (key, value)
        )
    if scale is None:
        depth = size_of(query, -1)
        scale = (
            1 / math.sqrt(depth or 1)
            if isinstance(depth, int)
            else rsqrt(depth.astype(query.dtype))
        )
    key = transposed(key, [*range(key.ndim - 2), key.ndim - 1, key.ndim - 2])
    scores = op.MatMul(query, key) * query.builder.value(scale).astype(query.dtype)
    zero = query.dtype.type(0)
    if is_causal:
        scores += op.Where(positions(scores, -1) <= positions(query, -2), zero, -np.inf)
    if mask is not None:
        mask = op.Where(mask, zero, -np.inf) if mask.dtype == bool else mask.astype(query.dtype)
        scores += mask
    weights = op.Softmax(scores, axis=-1)
    if dropout_p:
        weights = op.Dropout(weights, np.float32(dropout_p), np.True_)
    y = op.MatMul(weights, value)
    if mask is None:
        return y
    is_blind = reduce(mask == -np.inf, "All", [-1] * bool(mask.ndim), True)
    is_needless = is_blind.constant is not None and not is_blind.constant.any()
    return y if is_needless else op.Where(is_blind, 0, y)


@RULES.add("addbmm", "addmv", "baddbmm")
def add_product(
    context: Context, x: Value, a: Value, b: Value, *, beta: float, alpha: float
) -> Value:
    """With a `beta` of 0, `x` may hold anything, and often is uninitialised."""
    y = context.op.MatMul(a, b)
    y = reduce(y, "Sum", [0]) if context.node.op.startswith("aten.addbmm") else y
    y = y if alpha == 1 else y * alpha
    return y + (x if beta == 1 else x * beta) if beta else y
