"""Sums of integer products that are exact on every CPU.

onnxruntime's uint8 x int8 products saturate on x86 without VNNI, and its int8 x int8 ones are
slow there. That leaves uint8 x uint8, and floats for as long as no sum can outgrow their digits.
"""

import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import numpy.typing as npt

from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import DType, TensorType, static
from onnx_ferry.graphs.value import Value

BYTES: Final = (np.dtype(np.int8), np.dtype(np.uint8))
ACTIVATIONS: Final = (*BYTES, np.dtype(np.int16))
SUMS: Final = (np.dtype(np.int32), np.dtype(np.int64))

# How many products of two differences of bytes each type is sure to add up exactly.
TERMS_IN_FLOAT32: Final = 2**24 // 255**2
TERMS_IN_INT32: Final = 2**31 // 255**2


def sum_type(*factors: TensorType) -> DType:
    return np.dtype(np.int32 if all(x.dtype in BYTES for x in factors) else np.int64)


def sum_range(inputs: Sequence[Value], ranges: Sequence[Range], axes: Sequence[int]) -> Range:
    """Of a layer of `x`, `w` and their zero points, which sums along these axes of `w`."""
    (_, w, _, w_zero), x = inputs, ranges[0] - ranges[2]
    if w.constant is not None and w_zero.constant is not None:
        sizes = np.subtract(w.constant, w_zero.constant, dtype=f"i{2 * w.dtype.itemsize}")
        gain = int(np.abs(sizes, out=sizes).sum(tuple(axes), np.int64).max(initial=0))
    elif w.type.shape and (terms := static([w.shape[axis] for axis in axes])) is not None:
        gain = (ranges[1] - ranges[3]).magnitude * math.prod(terms)
    else:
        return Range()
    return x * Range(-gain, gain)


def centred(x: Value, zero: Value, dtype: npt.DTypeLike) -> Value:
    """`x - zero`, in a type that holds it."""
    return x.astype(dtype) - zero.astype(dtype)


def as_uint8(x: Value) -> Value:
    """int8 `x` plus 128. With its zero point moved likewise, it stands for the same numbers."""
    return x if x.dtype == np.uint8 else x.builder.op.BitwiseXor(x.astype(np.uint8), 128)


def byte_by_byte(layer: Callable[[Value, Value], Value], x: Value, zero: Value) -> Value:
    """`layer(x, zero)`, where `layer` takes 8 bits and is linear in `x - zero`.

    Each byte of an int16 is measured from that byte of the zero point, so padding stays zero.
    """
    if x.dtype in BYTES:
        return layer(x, zero)
    high = layer(_high_byte(x), _high_byte(zero))
    low = layer(x.astype(np.uint8), zero.astype(np.uint8))
    return high.astype(np.int64) * 256 + low.astype(np.int64)


def _high_byte(x: Value) -> Value:
    """Plus 128. onnxruntime multiplies floats faster than it divides or shifts integers."""
    return (x.astype(np.float32) * (1 / 256) + 128).astype(np.uint8)
