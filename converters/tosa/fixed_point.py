"""Building Rescale nodes from operands that may be known only at run time."""

import numpy as np
import numpy.typing as npt

from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.graphs.types.tensor_type import as_dtype
from onnx_ferry.graphs.value import Value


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
    bias: Value | int = 0
    if input_zero is not None and input_zero.constant is None:
        bias -= input_zero.astype(np.int32)
    adds_later = output_zero is not None and output_zero.constant is None
    y = rescale(
        x,
        multiplier,
        shift,
        np.int32 if adds_later else dtype,
        bias=bias,
        input_zero_point=_known(input_zero),
        output_zero_point=_known(output_zero),
        double_round=int(double_round),
    )
    if output_zero is None or not adds_later:
        return y
    return saturated(y + output_zero.astype(np.int32), dtype)


def saturated(x: Value, dtype: npt.DTypeLike) -> Value:
    """`x`, whose type holds the limits of the integer `dtype`, clipped to them and cast."""
    limits = np.iinfo(as_dtype(dtype))
    return x.builder.op.Clip(x, limits.min, limits.max).astype(dtype)


def _known(zero: Value | None) -> int:
    return 0 if zero is None or zero.constant is None else int(zero.constant)
