"""ShortTimeFourier: the standard STFT, with all its digits, and in either layout."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import flag, integer
from onnx_ferry.ops.base import WIDE_FLOATS, FerryOperator, Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.spectral.fourier import require_parts, spectral_launch


class ShortTimeFourier(FerryOperator):
    """The transform of each windowed frame of a signal, as the standard STFT defines it.

    onnxruntime's STFT loses digits unless the window's length is a power of two, and the body makes
    up for that. The kernel also gives PyTorch's layout without a transposition.
    """

    input_ports = (
        Port("signal", "T", "[batch, samples, 1 or 2]: real, or real and imaginary.", rank=3),
        Port("window", "T", "A factor for each sample of a frame.", rank=1),
    )
    output_ports = (Port("y", "T", "[batch, frames, bins, 2], or [batch, bins, frames, 2]."),)
    type_variables: ClassVar = {"T": WIDE_FLOATS}

    hop: int = integer(1, "The samples from one frame to the next.")
    onesided: int = flag("Whether to give only the first `length // 2 + 1` bins.", 1)
    bins_first: int = flag("Whether the bins come before the frames.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        signal, window = inputs
        (batch, size, _), (length,) = signal.shape or [None] * 3, window.shape or [None]
        require_parts(signal, (1, 2))
        if self.hop < 1:
            raise FerryError(f"the hop must be positive, got {self.hop}")
        frames = bins = None
        if isinstance(length, int):
            bins = length // 2 + 1 if self.onesided else length
            if not 0 < length <= (size if isinstance(size, int) else length):
                raise FerryError(f"the window {window} does not fit the signal {signal}")
            frames = (size - length) // self.hop + 1 if isinstance(size, int) else None
        middle = (bins, frames) if self.bins_first else (frames, bins)
        return [TensorType(signal.dtype, (batch, *middle, 2))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return spectral_launch("framed", inputs[0], self.hop, self.onesided, self.bins_first)

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """The parts of a sample and the window's length tell which repairs it needs."""
        signal, window = inputs
        return [TensorType(signal.dtype, (None, None, (signal.shape or [None])[-1])), window]

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        (signal, window), op = inputs, inputs[0].builder.op
        y = op.STFT(signal, np.int64(self.hop), window, onesided=self.onesided)
        return [op.Transpose(y, perm=[0, 2, 1, 3]) if self.bins_first else y]
