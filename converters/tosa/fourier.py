"""FFT2D and RFFT2D."""

from collections.abc import Sequence

from onnx_ferry.converters.common.shaping import stack
from onnx_ferry.converters.rules import RuleTable
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("FFT2D")
def fft2d(real: Value, imaginary: Value, *, inverse: bool) -> Sequence[Value]:
    # TOSA's inverse isn't divided by the size: it is the forward transform with the parts swapped.
    order = -1 if inverse else 1
    return _transform([real, imaginary][::order])[::order]


@RULES.add("RFFT2D")
def rfft2d(real: Value) -> Sequence[Value]:
    return _transform([real])


def _transform(parts: Sequence[Value]) -> list[Value]:
    op = parts[0].builder.op
    if not all(isinstance(size, int) and size.bit_count() == 1 for size in parts[0].shape[1:]):
        raise FerryError(f"height and width must be powers of two, got {parts[0].type}")
    rows = op.DFT(stack(parts, 3), None, 2, onesided=int(len(parts) == 1))
    spectrum = op.DFT(rows, None, 1)
    return [op.Gather(spectrum, part, axis=3) for part in (0, 1)]
