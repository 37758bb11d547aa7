"""Layers that merge several tensors."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from onnx_ferry.converters.common import reductions
from onnx_ferry.converters.common.creation import full_like
from onnx_ferry.converters.common.dense import matmul, unit_length
from onnx_ferry.converters.common.elementwise import extremum
from onnx_ferry.converters.common.shaping import concat, expand_dims, squeeze
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tfjs.keras.rules.operands import per_axis
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import normalize_axis
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_PAIRWISE: dict[str, Callable[[Value, Value], Value]] = {
    "Add": Value.__add__,
    "Average": Value.__add__,
    "Maximum": partial(extremum, "Max"),
    "Minimum": partial(extremum, "Min"),
    "Multiply": Value.__mul__,
}


@RULES.add(*_PAIRWISE)
def merge(context: Context, *inputs: Value) -> Value:
    """An input of lower rank gains its axes behind the batch."""
    rank = max(x.ndim for x in inputs)
    aligned = [
        x if x.ndim == rank else context.op.Unsqueeze(x, list(range(1, 1 + rank - x.ndim)))
        for x in inputs
    ]
    y = reduce(_PAIRWISE[context.node.op], aligned)
    return y * (1 / len(inputs)) if context.node.op == "Average" else y


@RULES.add("Concatenate")
def concatenate(*inputs: Value, axis: Sequence[int] = (-1,), as_keras: bool) -> Value:
    """To TensorFlow.js, every negative axis is the last."""
    (along,) = per_axis(axis, 1, "axis")
    return concat(inputs, along if as_keras else max(along, -1))


@RULES.add("Concatenate.mask")
def concatenated_mask(*operands: Value, axis: Sequence[int] = (-1,), as_keras: bool) -> Value:
    """Takes the inputs, and then their masks or None."""
    inputs, masks = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    parts = [
        full_like(x, 1).astype(bool) if mask is None else expand_dims(mask, -1)
        for x, mask in zip(inputs, masks, strict=True)
    ]
    joined = concat(parts, per_axis(axis, 1, "axis")[0])
    return reductions.reduce(joined, "Any" if as_keras else "All", [-1])


@RULES.add("Dot")
def dot(
    a: Value, b: Value, *, axes: Sequence[int], normalize: bool = False, as_keras: bool
) -> Value:
    first, second = map(normalize_axis, per_axis(axes, 2, "axes"), (a.ndim, b.ndim))
    if not first or not second or max(a.ndim, b.ndim) > 3:
        raise FerryError(f"takes ranks 2 and 3 and keeps the batch, got {a.type} and {b.type}")
    if normalize:
        least = 1e-14 if as_keras else 1e-7
        a, b = unit_length(a, [first], least), unit_length(b, [second], least)
    if a.ndim == b.ndim == 2:
        return reductions.reduce(a * b, "Sum", [1], keep_dims=True)
    left, right = (x if x.ndim == 3 else expand_dims(x, 2) for x in (a, b))
    y = matmul(left, right, transpose_a=first == 1, transpose_b=second == 2)
    return y if a.ndim == b.ndim else squeeze(y, [a.ndim - 1])
