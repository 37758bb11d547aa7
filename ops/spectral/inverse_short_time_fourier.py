"""InverseShortTimeFourier: a signal from its frames' spectra."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size, checked, flatten, scatter_add
from onnx_ferry.graphs.operator import DATA_DEPENDENT
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import flag, integer
from onnx_ferry.ops.base import WIDE_FLOATS, FerryOperator, Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.kernels.spectral import LEAST_ENVELOPE, LONGEST
from onnx_ferry.ops.spectral.fourier import require_parts, spectral_launch


class InverseShortTimeFourier(FerryOperator):
    """Transforms each frame back, weights it by the window, and adds the frames where they overlap.

    Each sample is divided by the sum of the squared weights that met there; a sum below 1e-11 is an
    error. Samples behind the last frame are zeros.
    """

    input_ports = (
        Port("spectrum", "T", "[batch, bins, frames, 2], with at least one frame.", rank=4),
        Port("window", "T", "A factor for each sample of a frame.", rank=1),
        Port("length", "Count", "A scalar: the number of samples to give.", rank=0),
    )
    output_ports = (Port("y", "T", "[batch, length, 1], or if not `onesided` [batch, length, 2]."),)
    type_variables: ClassVar = {"T": WIDE_FLOATS, "Count": (np.dtype(np.int64),)}

    hop: int = integer(1, "The samples from one frame to the next.")
    onesided: int = flag("Whether the signal is real, and a frame of n has `n // 2 + 1` bins.", 1)
    start: int = integer(0, "The number of samples to drop at the front.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        spectrum, window, _ = inputs
        (batch, bins, _, _), (size,) = spectrum.shape or [None] * 4, window.shape or [None]
        require_parts(spectrum, (2,))
        if not (0 < self.hop <= LONGEST and 0 <= self.start <= LONGEST):
            raise FerryError(f"the hop {self.hop} or the start {self.start} is out of range")
        if isinstance(bins, int) and isinstance(size, int) and bins != self._bins(size):
            raise FerryError(f"a window of {size} needs {self._bins(size)} bins, got {spectrum}")
        return [TensorType(spectrum.dtype, (batch, DATA_DEPENDENT, 2 - self.onesided))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return spectral_launch("overlapped", inputs[0], self.hop, self.onesided, self.start)

    def data_dependent_bound(self, arrays: Sequence[Array]) -> int:
        return length if 0 <= (length := int(arrays[2])) <= LONGEST else 0

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        (spectrum, window, length), builder = inputs, inputs[0].builder
        op, size, parts = builder.op, axis_size(window, 0), 2 - self.onesided
        batch, bins, frames = (axis_size(spectrum, axis) for axis in range(3))
        fits = (bins == (size / 2 + 1 if self.onesided else size)) & (frames > 0) & (length >= 0)
        size = checked(size, fits, "the spectrum, the window and the length do not fit")
        pieces = op.DFT(spectrum, size, 1, inverse=1, onesided=self.onesided)
        weights = window.reshape([size, 1, 1, 1])
        places = flatten(op.Range(0, frames, 1)[:, None] * self.hop + op.Range(0, size, 1))
        covered, end = (frames - 1) * self.hop + size, length + self.start

        def overlaid(terms: Value, width: Value | int) -> Value:
            """[samples, width], from [size, frames, ...]."""
            rows = op.Transpose(terms, perm=[1, 0, 2, 3]).reshape([size * frames, width])
            return scatter_add(rows, places, covered)[self.start : end]

        sums = overlaid(op.Transpose(pieces, perm=[1, 2, 0, 3]) * weights, batch * parts)
        envelope = overlaid(op.Expand(weights * weights, builder.vector(1, frames, 1, 1)), 1)
        has_no_gap = ~(envelope < LEAST_ENVELOPE) | (batch == 0)
        missing = checked(length - axis_size(sums, 0), has_no_gap, "the windows leave a gap")
        y = op.Pad(sums / envelope, builder.vector(0, 0, missing, 0))
        return [op.Transpose(y.reshape([length, batch, parts]), perm=[1, 0, 2])]

    def _bins(self, size: int) -> int:
        return size // 2 + 1 if self.onesided else size
