"""Building Rescale nodes from operands that may be known only at run time."""

import numpy as np
import numpy.typing as npt

from onnx_ferry.graphs.types.tensor_type import as_dtype, element_code
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import Rescale


def scale(
    x: Value,
    multiplier: Value | int,
    shift: Value | int,
    dtype: npt.DTypeLike,
    *,
    input_zero: Value | None = None,
    output_zero: Value | None = None,
    double_round: bool = False,
) -> Value:
    """`(x - input_zero) * multiplier / 2**shift + output_zero`, rounded, saturated to `dtype`."""
    builder = x.builder
    bias = builder.constant(np.zeros(1, np.int32))
    if input_zero is not None and input_zero.constant is None:
        bias -= input_zero.astype(np.int32)
    adds_later = output_zero is not None and output_zero.constant is None
    operator = Rescale(
        input_zero_point=_known(input_zero),
        output_zero_point=_known(output_zero),
        output_type=element_code(as_dtype(np.int32 if adds_later else dtype)),
        double_round=int(double_round),
    )
    multiplier, shift = (
        _vector(builder.value(item), kind)
        for item, kind in ((multiplier, np.int32), (shift, np.int8))
    )
    (y,) = builder.apply(operator, [x, multiplier, shift, bias])
    if output_zero is None or not adds_later:
        return y
    return saturated(y + output_zero.astype(np.int32), dtype)


def saturated(x: Value, dtype: npt.DTypeLike) -> Value:
    """`x`, whose type holds the limits of the integer `dtype`, clipped to them and cast."""
    limits = np.iinfo(as_dtype(dtype))
    return x.builder.op.Clip(x, limits.min, limits.max).astype(dtype)


def _known(zero: Value | None) -> int:
    return 0 if zero is None or zero.constant is None else int(zero.constant)


def _vector(x: Value, dtype: npt.DTypeLike) -> Value:
    return (x if x.ndim == 1 else x.reshape([-1])).astype(dtype)
