"""The softmax of 8-bit numbers along the last axis, in gemmlowp's fixed point, and its parts."""

import numpy as np

from onnx_ferry.converters.common import gemmlowp
from onnx_ferry.converters.common.lookups import Function, tabulated
from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.converters.common.shaping import as_rows, shaped_like
from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value


def softmax(x: Value, exponential: Function, dtype: DType) -> Value:
    """The whole range of `dtype` stands for 0..1."""
    powers, total = exponentials(below_largest(x), exponential)
    inverse, shift = gemmlowp.reciprocal(total)
    shift = shift + (12 - 8 * dtype.itemsize)
    zero = int(np.iinfo(dtype).min)
    y = rescale(powers, inverse, shift, dtype, axis=0, double_round=1, output_zero_point=zero)
    return shaped_like(x, y)


def exponentials(below: Value, exponential: Function) -> tuple[Value, Value]:
    """`exponential` takes -255..0 to Q0. Its results, and each row's sum in Q12."""
    index = rescale(below, 1, 0, np.int8, output_zero_point=127)
    powers = tabulated(index, lambda q: exponential(q - 127), np.dtype(np.int32))
    return powers, below.builder.op.ReduceSum(rescale(powers, 2**30, 42), [1], keepdims=0)


def below_largest(x: Value) -> Value:
    """As rows of int32."""
    rows = as_rows(x)
    return rows.astype(np.int32) - x.builder.op.ReduceMax(rows, [1]).astype(np.int32)
