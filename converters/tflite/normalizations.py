"""Rules that normalize along the last axis.

On quantized numbers, whatever depends on one element is a table. Only the one reciprocal, root or
logarithm of each row is computed in fixed point as the model runs.
"""

import numpy as np

from onnx_ferry.converters.common import dense, gemmlowp, integer_softmax
from onnx_ferry.converters.common.integer_arithmetic import centred
from onnx_ferry.converters.common.integer_softmax import below_largest
from onnx_ferry.converters.common.quantization import requantize, rescale
from onnx_ferry.converters.common.shaping import as_rows, shaped_like
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tflite import lookups
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

RULES = RuleTable()
# The window reaches `radius` to each side, as in every kernel but the reference one.
RULES.add("LOCAL_RESPONSE_NORMALIZATION")(dense.local_response_norm)


@RULES.add("SOFTMAX")
def softmax(context: Context, x: Value, *, beta: float) -> Value:
    if not context.is_quantized():
        return context.op.Softmax(x if beta == 1 else x * beta, axis=-1)
    scale, dtype = context.input_quantization().step, context.output_dtype()
    if x.dtype == np.int16:
        return shaped_like(x, _softmax_int16(below_largest(x), scale * beta))
    if dtype not in (x.dtype, np.int16):
        raise FerryError(f"can't give {dtype} for {x.dtype}")
    return integer_softmax.softmax(x, _Exponent(scale * beta).powers, dtype)


@RULES.add("LOG_SOFTMAX")
def log_softmax(context: Context, x: Value) -> Value:
    op = context.op
    if not context.is_quantized():
        return op.LogSoftmax(x, axis=-1)
    if x.dtype.itemsize != 1:
        raise FerryError(f"the runtime has no quantized kernel for {x.dtype}")
    exponent, below = _Exponent(context.input_quantization().step), below_largest(x)
    logarithm = op.Unsqueeze(
        gemmlowp.log(integer_softmax.exponentials(below, exponent.powers)[1]), [1]
    )
    # Whatever the kernel cuts off, at -32 or below, is far under the least result, which is -16.
    q5 = op.Max(exponent.in_q5(op.Max(below, exponent.least)), -(2**30)) - logarithm
    limits = np.iinfo(x.dtype)
    y = rescale(q5, 2**30, 52, x.dtype, input_zero_point=1, output_zero_point=int(limits.max))
    return shaped_like(x, op.Where(below < exponent.least, int(limits.min), y))


@RULES.add("L2_NORMALIZATION")
def l2_normalization(context: Context, x: Value, *, activation: str) -> Value:
    op = context.op
    if activation != "none":
        raise FerryError("the runtime takes no fused activation here")
    if not context.is_quantized():
        return x / op.Max(op.Sqrt(op.ReduceSum(x * x, [-1])), 1e-6)
    if x.dtype.itemsize != 1:
        raise FerryError(f"the runtime has no quantized kernel for {x.dtype}")
    rows = centred(as_rows(x), context.input_quantization().zero)
    root, shift = gemmlowp.inverse_sqrt(op.ReduceSum(rows * rows, [1], keepdims=0))
    rows, shift, zero = (rows * 128, shift, 128) if x.dtype == np.uint8 else (rows, shift - 7, 0)
    y = rescale(rows, root, shift, x.dtype, axis=0, double_round=1, output_zero_point=zero)
    return shaped_like(x, y)


class _Exponent:
    """Takes the distance of an 8-bit element from the largest of its row to a power of e."""

    def __init__(self, scale: float) -> None:
        if not scale * 2**26 > 1:
            raise FerryError(f"beta times the input's scale is too small: {scale}")
        self._multiplier, shift = fixed_point(min(scale, 32 - 2**-26))
        self._shift = int(shift) - 26
        self.least = -((31 << 26) >> 31 - self._shift)
        """Anything farther counts for nothing."""

    def in_q5(self, below: gemmlowp.Raw) -> gemmlowp.Raw:
        return gemmlowp.scaled(below, self._multiplier, self._shift)

    def powers(self, below: Array) -> Array:
        """In Q0."""
        return np.where(below < self.least, 0, gemmlowp.exp_of_negative(self.in_q5(below), 5))


def _softmax_int16(below: Value, scale: float) -> Value:
    step, unit = np.float64(10 / 65535), np.float64(2 / 65535)
    exponentials = lookups.points(np.exp, (step, 32767), unit)
    inverses = lookups.points(lambda x: 1 / (1 + x), (unit / 2, -32768), unit)
    index = requantize(below, scale / step, Quantization.of(np.int16, 1, 32767))
    powers = lookups.interpolated(index, exponentials).astype(np.int32)
    total = below.builder.op.ReduceSum(powers, [1], keepdims=0)
    length = gemmlowp.bit_length(total)
    fraction = rescale(total, 2**30, length + 13, np.int16, output_zero_point=-(3 << 15))
    inverse = lookups.interpolated(fraction, inverses)
    return rescale(powers, inverse, length - 1, np.int16, (0, 32767), axis=0)
