"""AVG_POOL2D and MAX_POOL2D."""

from collections.abc import Sequence

from onnx_ferry.converters.common import integer_layers, nhwc
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa.operands import nan_meaning, zero_point
from onnx_ferry.converters.tosa.windows import check_accumulator, window_padding
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_average_pool import IntegerAveragePool, has_short_sums

RULES = RuleTable()

Sizes = Sequence[int]


@RULES.add("MAX_POOL2D")
def max_pool2d(x: Value, *, kernel: Sizes, stride: Sizes, pad: Sizes, nan_mode: str) -> Value:
    padding = _padding(x, kernel, stride, pad)
    if x.dtype not in FLOATS:
        return integer_layers.max_pool(x, kernel, strides=stride, padding=padding)
    return nhwc.max_pool(x, kernel, strides=stride, padding=padding, nan=nan_meaning(nan_mode, x))


@RULES.add("AVG_POOL2D")
def avg_pool2d(
    context: Context,
    x: Value,
    input_zp: Value,
    output_zp: Value,
    *,
    kernel: Sizes,
    stride: Sizes,
    pad: Sizes,
    acc_type: str,
) -> Value:
    check_accumulator(context, acc_type, for_int16="INT32")
    padding = _padding(x, kernel, stride, pad)
    before = zero_point(context, input_zp, 1, "input_zp")
    after = zero_point(context, output_zp, 2, "output_zp")
    if x.dtype in FLOATS:
        return nhwc.average_pool(x, kernel, strides=stride, padding=padding)
    window = integer_layers.pooling(x, kernel, stride, padding)
    operator = IntegerAveragePool(**window, reciprocal=int(not has_short_sums(kernel, x.dtype)))
    return context.builder.apply(operator, [x, before, after])[0]


def _padding(x: Value, kernel: Sizes, stride: Sizes, pad: Sizes) -> list[tuple[int, int]]:
    padding = window_padding(x, kernel, stride, [1, 1], pad)
    if any(max(amounts) >= size for amounts, size in zip(padding, kernel, strict=True)):
        raise FerryError(f"pad {list(pad)} must be less than the kernel {list(kernel)}")
    return padding
