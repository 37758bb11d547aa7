"""What TOSA demands of a convolution's or a pool's window and accumulator."""

from collections.abc import Sequence
from typing import Final

from onnx_ferry.converters.common.nhwc_window import Window
from onnx_ferry.converters.rules import Context
from onnx_ferry.converters.tosa.operands import element_of, pairs
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

_ACCUMULATORS: Final = {"INT8": ["INT32"], "FP16": ["FP16", "FP32"], "BF16": ["FP32"]}


def check_accumulator(context: Context, acc_type: str, for_int16: str) -> None:
    """Beyond this check it doesn't matter: sums are exact, or in float32, which is never worse."""
    element = element_of(context.declared_input())
    allowed = [for_int16] if element == "INT16" else _ACCUMULATORS.get(element, [element])
    if acc_type not in allowed:
        raise FerryError(f"acc_type must be {' or '.join(allowed)} for {element}, got {acc_type}")


def window_padding(
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    pad: Sequence[int],
) -> list[tuple[int, int]]:
    """`pad` as pairs. The last window must end where the padded image does."""
    padding = pairs(pad, x.ndim - 2, "pad")
    if not stride or not dilation or min(pad) < 0:
        raise FerryError(f"needs a stride, a dilation and no negative pad, got pad {list(pad)}")
    spans = Window.of(x, kernel, stride, dilation).span.tolist()
    for size, span, step, amounts in zip(x.shape[1:-1], spans, stride, padding, strict=True):
        room = size + sum(amounts) - span if isinstance(size, int) else 0
        if room < 0 or room % step:
            raise FerryError(
                f"windows of {spans} at the stride {list(stride)} must exactly cover "
                f"{x.type} with pad {list(pad)}"
            )
    return padding
