"""Matrix products and normalization over a last axis of channels."""

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value


def matmul(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The product over the last two axes. The axes before them broadcast."""
    return a.builder.op.MatMul(swapped(a) if transpose_a else a, swapped(b) if transpose_b else b)


def batch_norm(
    x: Value,
    scale: Value | None,
    offset: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
) -> Value:
    """(x - mean) * scale / sqrt(variance + epsilon) + offset, each broadcast from the last axis."""
    factor = (1 if scale is None else scale) / x.builder.op.Sqrt(variance + epsilon)
    # Folding the mean into the offset would cancel digits where the mean dwarfs the deviation.
    y = (x - mean) * factor
    return y if offset is None else y + offset


def swapped(x: Value) -> Value:
    if x.ndim < 2:
        raise FerryError(f"can't transpose {x.type} as a matrix")
    return x.builder.op.Transpose(x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
