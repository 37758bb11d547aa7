"""Small steps that add no node where they would change nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.types.permutations import inverse
from onnx_ferry.graphs.types.tensor_type import Array, TensorType, static
from onnx_ferry.graphs.value import Operand, Value

Entries: TypeAlias = Mapping[str, Callable[..., Value | Sequence[Value] | None]]


def known(x: Value | None, role: str) -> Array:
    if x is None or x.constant is None:
        raise FerryError(f"{role} must be constant")
    return x.constant


def sizes_of(result: TensorType) -> tuple[int, ...]:
    if (sizes := static(result.shape)) is None:
        raise FerryError(f"needs a fixed shape, but gives {result}")
    return sizes


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else x.reshape([int(size) for size in shape])


def transposed(x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else x.builder.op.Transpose(x, perm=list(perm))


def as_image(x: Value, axes: Sequence[int], resize: Callable[[Value], Value]) -> Value:
    """Apply `resize` to `x` as NHWC, with one or two `axes` as the image. One is the width."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    batch, channels = others[:1] if 0 in others else [], [axis for axis in others if axis]
    perm = (*batch, *axes, *channels)
    outer, image, inner = ([x.static_shape[n] for n in part] for part in (batch, axes, channels))
    y = resize(
        reshaped(transposed(x, perm), [math.prod(outer), *[1, *image][-2:], math.prod(inner)])
    )
    counts = y.static_shape[3 - len(axes) : 3]
    return transposed(reshaped(y, [*outer, *counts, *inner]), inverse(perm))


def sliced(x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    if (start, stop, step) == (0, x.shape[axis], 1):
        return x
    return x.builder.op.Slice(x, [start], [stop], [axis], [step])


def padded(x: Value, axis: int, before: int, after: int, fill: Operand | None = None) -> Value:
    pads = np.zeros((2, x.ndim), np.int64)
    pads[:, axis] = before, after
    return x.builder.op.Pad(x, pads.ravel(), fill) if pads.any() else x


def halves(x: Value) -> tuple[Value, Value]:
    """Two float32 of 12 bits each that add up to `x`, so that their products are exact."""
    spread = x * (2**12 + 1)
    high = spread - (spread - x)
    return high, x - high


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector` in a shape that broadcasts along one axis of a tensor."""
    behind = rank - 1 - axis % rank
    return vector.builder.op.Unsqueeze(vector, range(1, 1 + behind)) if behind else vector


def positions(x: Value, axis: int) -> Value:
    """Each element's int64 index along `axis`, in a shape that broadcasts against `x`."""
    return along(x.builder.op.Range(0, axis_size(x, axis), 1), axis, -axis if axis < 0 else x.ndim)
