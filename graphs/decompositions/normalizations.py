"""Softmax, its relatives and the normalizations."""

from collections.abc import Sequence
from typing import Final

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.decompositions.allowance import unrolled
from onnx_ferry.graphs.decompositions.steps import Entries, along, padded, positions
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value


def softmax_over(op: StandardOps, x: Value, axes: Sequence[int]) -> Value:
    powers = op.Exp(x - op.ReduceMax(x, axes))
    return powers / assume(op.ReduceSum(powers, axes), Range(0.5))  # One power is about 1.


def _log_softmax(op: StandardOps, x: Value, *, axis: int) -> Value:
    shifted = x - op.ReduceMax(x, [axis])
    return shifted - op.Log(op.ReduceSum(op.Exp(shifted), [axis]))


def _hardmax(op: StandardOps, x: Value, *, axis: int) -> Value:
    return (op.ArgMax(x, axis=axis) == positions(x, axis)).astype(x.dtype)


def _by_norm(op: StandardOps, x: Value, *, axis: int, p: int) -> Value:
    norm = op[f"ReduceL{p}"](x, [axis])
    return op.Where(norm == 0, 0, x / norm)


def _by_batch(
    op: StandardOps, x: Value, *vectors: Value, epsilon: float, training_mode: int
) -> Value:
    if training_mode:
        raise FerryError("it is in training mode")
    scale, bias, mean, variance = (vector.astype(x.dtype) for vector in vectors)
    factor = scale / op.Sqrt(variance + epsilon)
    return _by_channel(x, factor, bias - mean * factor)


def _by_layer(
    op: StandardOps, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float
) -> Sequence[Value]:
    y, mean, deviation = _standardized(x, range(axis if axis < 0 else axis - x.ndim, 0), epsilon)
    return y * scale if bias is None else y * scale + bias, mean, op.Reciprocal(deviation)


def _by_instance(op: StandardOps, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return _by_channel(_standardized(x, range(2, x.ndim), epsilon)[0], scale, bias)


def _by_group(
    op: StandardOps, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int
) -> Value:
    y = _standardized(op.Reshape(x, [0, num_groups, -1]), [2], epsilon)[0]
    return _by_channel(y.reshape(op.Shape(x)), scale, bias)


def _by_neighbors(
    op: StandardOps, x: Value, *, alpha: float, beta: float, bias: float, size: int
) -> Value:
    squares, channels = padded(x * x, 1, (size - 1) // 2, size // 2), axis_size(x, 1)
    starts = unrolled(x, size, "taps", nodes=2)
    total = op.Sum(*(squares[:, start : start + channels] for start in starts))
    return x * op.Pow(total * (alpha / size) + bias, -beta)


def by_mean_and_variance(op: StandardOps, x: Value, *, axes: Sequence[int]) -> Value:
    centred = x - op.ReduceMean(x, axes)
    return centred / (op.Sqrt(op.ReduceMean(centred * centred, axes)) + 1e-9)


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with a mean of 0 and a variance of 1; its mean; and its deviation."""
    op = x.builder.op
    mean = op.ReduceMean(x, axes)
    centred = x - mean
    deviation = op.Sqrt(op.ReduceMean(centred * centred, axes) + epsilon)
    return centred / deviation, mean, deviation


def _by_channel(x: Value, scale: Value, bias: Value) -> Value:
    return x * along(scale, 1, x.ndim) + along(bias, 1, x.ndim)


ENTRIES: Final[Entries] = {
    "BatchNormalization": _by_batch,
    "GroupNormalization": _by_group,
    "Hardmax": _hardmax,
    "InstanceNormalization": _by_instance,
    "LayerNormalization": _by_layer,
    "LogSoftmax": _log_softmax,
    "LpNormalization": _by_norm,
    "LRN": _by_neighbors,
    "Softmax": lambda op, x, *, axis: softmax_over(op, x, [axis]),
}
