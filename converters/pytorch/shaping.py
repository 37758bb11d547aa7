"""Making, rearranging and padding tensors."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common.operands import Int
from onnx_ferry.converters.common.shaping import concat, squeeze
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("arange")
def arange(
    context: Context, *, start: float | Value = 0, end: float | Value, step: float | Value = 1
) -> Value:
    """Floats are multiples of the step, not its running sum."""
    op, bounds = context.op, [context.builder.value(n) for n in (start, end, step)]
    dtype = context.output_dtype()
    if dtype not in FLOATS and not any(x.dtype in FLOATS for x in bounds):
        return op.Range(*(x.astype(np.int64) for x in bounds))
    start, end, step = (x.astype(np.float64) for x in bounds)
    count = context.declared_output().shape[0]  # type: ignore[index]
    count = count if isinstance(count, int) else op.Ceil((end - start) / step).astype(np.int64)
    if dtype not in FLOATS:
        start, step = (x.astype(np.int64).astype(np.float64) for x in (start, step))
    return start + op.Range(0, count, 1).astype(np.float64) * step


@RULES.add("cat.default")
def cat(parts: Sequence[Value], *, dim: int) -> Value:
    """An empty vector may stand among tensors of any rank."""
    kept = [x for x in parts if x.shape != (0,)]
    return concat(kept, dim) if len(kept) > 1 else (kept or parts)[0]


@RULES.add("squeeze.default", "squeeze.dim", "squeeze.dims")
def squeeze_ones(x: Value, *, dim: int | Sequence[int] | None = None) -> Value:
    """A symbolic size stays, even where it turns out to be 1: the rank is fixed."""
    dims = [dim] if isinstance(dim, int) else range(x.ndim) if dim is None else dim
    axes = [axis for axis in dims if x.ndim and x.shape[axis] == 1]
    return squeeze(x, axes) if axes else x


@RULES.add(*(f"{kind}_pad{n}d" for kind in ("reflection", "replication") for n in "123"))
def pad_with_own(context: Context, x: Value, *, padding: Sequence[Int]) -> Value:
    """A negative amount crops, but only once the other side is padded."""
    op, builder = context.op, context.builder
    axes = [x.ndim - 1 - i for i in range(len(padding) // 2)]
    amounts = builder.vector(*padding[::2], *padding[1::2])
    mode = "reflect" if "reflection" in context.node.op else "edge"
    if amounts.constant is not None and amounts.constant.min() >= 0:
        return op.Pad(x, amounts, None, axes, mode=mode)
    return op.Pad(
        op.Pad(x, op.Max(amounts, 0), None, axes, mode=mode), op.Min(amounts, 0), None, axes
    )


@RULES.add("bartlett_window", "blackman_window", "hamming_window", "hann_window")
def window(
    context: Context,
    *,
    window_length: Int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
) -> Value:
    op, name = context.op, context.node.op.split(".")[1]
    length = context.builder.value(window_length).astype(np.float64)
    places = op.Range(0, window_length, 1).astype(np.float64)
    turns = op.Where(length > 1, places / op.Max(length - int(not periodic), 1), 0.5)
    if name == "bartlett_window":
        return 1 - abs(2 * turns - 1)
    cosine = op.Cos(turns * (2 * math.pi))
    if name == "blackman_window":
        return 0.34 + cosine * (0.16 * cosine - 0.5)
    alpha, beta = (0.5, 0.5) if name == "hann_window" else (alpha, beta)
    return op.Where(length > 1, alpha - beta * cosine, 1)
