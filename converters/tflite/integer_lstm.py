"""The LSTM with int8 inputs, weights and outputs, and int16 gates and cells."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Final

import numpy as np

from onnx_ferry.converters.common import gemmlowp, integer_layers
from onnx_ferry.converters.common.lookups import tabulated
from onnx_ferry.converters.common.quantization import requantize, rescale
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.converters.tflite.cells import Given, LstmWeights, by_column, joined, limited
from onnx_ferry.converters.tflite.lookups import power_of_two
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

_INT16: Final = Quantization.of(np.int16, 1)
_INT32: Final = Quantization.of(np.int32, 1)
_WITH_TANH: Final = range(-15, -8)
"""For a cell whose scale has another exponent, the runtime skips the tanh. The buffer for its
result then still holds the input gate."""


@dataclass(frozen=True)
class IntegerLstm:
    weights: LstmWeights
    source: Quantization
    output: Quantization
    cell: Quantization
    intermediates: Sequence[SourceTensor]
    """They hold the scales of the four gates before normalization, and of the product."""
    cell_clip: float
    projection_clip: float

    def __post_init__(self) -> None:
        if len(self.intermediates) != 5 or self.cell.dtype != np.int16:
            raise FerryError("an integer LSTM needs an int16 cell and five intermediate tensors")
        # Without an input gate, what stands in for a missing tanh is memory that nothing wrote.
        allowed = range(-30, 0) if "i" in self.weights.input else _WITH_TANH
        if power_of_two(self.cell.scale) not in allowed:
            raise FerryError(
                f"the cell's scale must be one of 2**{allowed[0]}..2**{allowed[-1]}, "
                f"got {self.cell.scale}"
            )
        if power_of_two(self.cell.scale) not in _WITH_TANH:
            logging.getLogger("onnx_ferry").warning(
                "LiteRT skips the tanh of an LSTM whose cell has the scale %s, and so does the "
                "converted model. Both differ from the float model",
                self.cell.scale,
            )

    def driven(self, x: Value) -> Value:
        """What the gates get from the input, for all steps at once."""
        sums, factors = self._sums(x, self.weights.input, self.source)
        return requantize(self.weights.biased(sums), factors, _INT16)

    def step(self, driven: Value, hidden: Value, cell: Value) -> list[Value]:
        weights, exponent = self.weights, power_of_two(self.cell.scale) or 0
        recurring = requantize(*self._sums(hidden, weights.recurrent, self.output), _INT32)
        sums = weights.by_gate(_sum(driven, recurring))

        def gate(name: str, cell: Value) -> Value:
            y = sums[name]
            if name in weights.peephole:
                peephole = weights.peephole[name]
                factor = 2.0**exponent * peephole.quantization.scale / self._gate_scale(name)
                y = _sum(y, _peeped(cell, peephole.value, factor))
            if weights.norm:
                y = _normalized(y, weights.norm[name], weights.bias[name].value)
            return _squashed(y, "tanh" if name == "c" else "logistic", 3)

        kept = gate("f", cell)
        admitted = gate("i", cell) if "i" in sums else 32767 - kept.astype(np.int32)
        new = gemmlowp.shifted(_product(admitted, gate("c", cell)), -30 - exponent)
        new = new.astype(np.int16) if exponent < -15 else new  # It wraps around.
        cell = _sum(gemmlowp.shifted(_product(kept, cell), -15), new)
        cell = limited(cell, _steps(self.cell_clip, self.cell))
        inner = self.intermediates[4].required_quantization
        shown = _squashed(cell, "tanh", 15 + exponent) if exponent in _WITH_TANH else admitted
        product = _product(gate("o", cell), shown)
        factor = np.float32(2.0**-30 / inner.step)
        zero = inner.zero if weights.projection is None else -inner.zero  # So has the runtime.
        hidden = requantize(product, factor, Quantization.of(np.int8, 1, zero))
        if weights.projection is None:
            return [hidden, cell]
        y = integer_layers.matmul(hidden, joined([weights.projection]), (zero, 0))
        if weights.projection_bias is not None:
            y = y + weights.projection_bias.value
        factor = weights.projection.quantization.scale * inner.scale / self.output.scale
        y = requantize(y, factor, self.output)
        return [limited(y, _steps(self.projection_clip, self.output)), cell]

    def _gate_scale(self, gate: str) -> np.float32:
        if not self.weights.norm:
            return np.float32(2**-12)
        return self.intermediates["ifco".index(gate)].required_quantization.scale

    def _sums(self, x: Value, gates: dict[str, Given], source: Quantization) -> tuple[Value, Array]:
        """The raw sums, and the factors that take them to the gates' scales."""
        matrices = [*gates.values()]
        factors = [
            w.quantization.scale * source.scale / self._gate_scale(g) for g, w in gates.items()
        ]
        sums = integer_layers.matmul(x, joined(matrices), (source.zero, 0))
        return sums, by_column(matrices, factors)


def _steps(limit: float, target: Quantization) -> int:
    return int(min(float(limit / target.scale), target.limits[1])) if limit > 0 else 0


def _sum(a: Value, b: Value) -> Value:
    total = a.astype(np.int32) + b.astype(np.int32)
    return a.builder.op.Clip(total, *_INT16.limits).astype(np.int16)


def _product(a: Value, b: Value) -> Value:
    return a.astype(np.int32) * b.astype(np.int32)


def _peeped(cell: Value, weights: Value, factor: np.floating) -> Value:
    """The kernel takes whole runs of 16 cells with vector code, in which ties round up."""
    (multiplier, shift), count = fixed_point(factor), weights.static_shape[-1]
    high = rescale(_product(cell, weights), multiplier, min(int(shift), 31))
    if shift <= 31:
        return high
    in_the_rest = np.arange(count) >= count - count % 16
    return rescale(high - ((high < 0) & in_the_rest).astype(np.int32), 2**30, shift - 1)


def _squashed(x: Value, function: str, integer_bits: int) -> Value:
    return tabulated(x, lambda q: _table(function, integer_bits)[q], _INT16.dtype)


@cache
def _table(function: str, integer_bits: int) -> Array:
    every = np.arange(2**16).astype(np.int16).astype(np.int64)
    return (gemmlowp.tanh if function == "tanh" else gemmlowp.logistic)(every, integer_bits, 16)


def _normalized(x: Value, weights: Given, bias: Value) -> Value:
    """The mean and the normalized values have 10 more bits."""
    op, count, scale = x.builder.op, weights.value.static_shape[-1], weights.quantization.scale
    wide = x.astype(np.int64)
    mean = op.ReduceSum(wide, [1]) * 1024 / count
    spread = op.ReduceSum(wide * wide, [1]) * (2**20 // max(count, 1)) - mean * mean
    variance = (spread / 2**20).astype(np.int32).reshape([-1])
    variance = op.Where(variance < 1, max(1, int(min(float(10000 * scale), 2**30))), variance)
    deviation = (wide * 1024 - mean).astype(np.int32)
    y = gemmlowp.scaled(deviation, *gemmlowp.inverse_sqrt(variance))
    y = rescale((_product(y, weights.value) + bias).astype(np.int64), 2**-10, 0)
    return requantize(y, float(scale) * 2**12, _INT16)
