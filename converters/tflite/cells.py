"""Recurrent cells on floats, whose weights may be floats or integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from onnx_ferry.converters.common import dense
from onnx_ferry.converters.common.shaping import concat
from onnx_ferry.converters.common.slicing import split
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.converters.tflite import hybrid
from onnx_ferry.converters.tflite.operands import activated
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value


class Given(NamedTuple):
    """An input, and what the file declares of it."""

    value: Value
    tensor: SourceTensor

    @property
    def quantization(self) -> Quantization:
        return self.tensor.required_quantization

    @property
    def real(self) -> Value:
        is_real = self.value.dtype.kind == "f"
        return self.value if is_real else hybrid.real_weights(self.value, self.quantization)


@dataclass(frozen=True)
class LstmWeights:
    """Each mapping has the gates "ifco" that the layer has: input, forget, cell and output."""

    input: dict[str, Given]
    recurrent: dict[str, Given]
    peephole: dict[str, Given]
    bias: dict[str, Given]
    norm: dict[str, Given]
    projection: Given | None
    projection_bias: Given | None

    @classmethod
    def of(cls, given: Sequence[Given | None], norm: Sequence[Given | None] = ()) -> Self:
        """From the 17 inputs that follow `x`, and the 4 of layer normalization."""

        def by_gate(items: Sequence[Given | None], gates: str = "ifco") -> dict[str, Given]:
            return {gate: x for gate, x in zip(gates, items, strict=False) if x is not None}

        parts = [by_gate(given[:4]), by_gate(given[4:8]), by_gate(given[11:15])]
        gates, norms = "".join(parts[0]), by_gate(norm)
        if gates not in ("ifco", "fco") or any("".join(x) != gates for x in [*parts, norms] if x):
            raise FerryError(
                "each gate needs both weights and a bias; only the first may be absent"
            )
        if not all(parts):
            raise FerryError("lacks its recurrent weights or its biases")
        return cls(parts[0], parts[1], by_gate(given[8:11], "ifo"), parts[2], norms, *given[15:17])

    def biased(self, joined: Value) -> Value:
        """With layer normalization, the biases come only after that."""
        return joined if self.norm else joined + concat([x.value for x in self.bias.values()], 0)

    def by_gate(self, joined: Value) -> dict[str, Value]:
        return dict(zip(self.input, split(joined, len(self.input), -1), strict=True))


def joined(matrices: Sequence[Given]) -> Value:
    """Matrices of [outputs, inputs], side by side as one of [inputs, all outputs]."""
    if any(x.value.ndim != 2 for x in matrices):
        raise FerryError(f"weights must be matrices, got {matrices[0].value.type}")
    return dense.swapped(concat([x.value for x in matrices], 0))


def by_column(matrices: Sequence[Given], numbers: Sequence[np.floating]) -> Array:
    """One number for each matrix, as one for each column of `joined`."""
    return np.repeat(numbers, [x.value.static_shape[0] for x in matrices])


def product(x: Value, matrices: Sequence[Given], asymmetric: bool) -> Value:
    """`x` times each matrix, side by side. A vector stands for a diagonal."""
    if matrices[0].value.ndim == 1:
        return concat([x * diagonal.real for diagonal in matrices], -1)
    weights = joined(matrices)
    if weights.dtype.kind == "f":
        return dense.matmul(x, weights)
    scales = by_column(matrices, [item.quantization.scale for item in matrices])
    return hybrid.matmul(x, weights, Quantization(weights.dtype, scales, np.zeros(1)), asymmetric)


def squashed(x: Value, activation: str) -> Value:
    return x.builder.op.Tanh(x) if activation == "tanh" else activated(x, activation)


def limited(x: Value, limit: float) -> Value:
    return x.builder.op.Clip(x, -limit, limit) if limit > 0 else x


@dataclass(frozen=True)
class Lstm:
    weights: LstmWeights
    activation: str
    cell_clip: float
    projection_clip: float
    asymmetric: bool

    def driven(self, x: Value) -> Value:
        """What the gates get from the input, for all steps at once."""
        return self.weights.biased(product(x, [*self.weights.input.values()], self.asymmetric))

    def step(self, driven: Value, hidden: Value, cell: Value) -> list[Value]:
        op, weights = driven.builder.op, self.weights
        recurring = product(hidden, [*weights.recurrent.values()], self.asymmetric)
        sums = weights.by_gate(driven + recurring)

        def gate(name: str, cell: Value) -> Value:
            y = sums[name]
            if name in weights.peephole:
                y = y + cell * weights.peephole[name].real
            if weights.norm:
                scale, bias = weights.norm[name].value, weights.bias[name].value
                y = op.LayerNormalization(y, scale, bias, epsilon=1e-8)
            return squashed(y, self.activation) if name == "c" else op.Sigmoid(y)

        kept = gate("f", cell)
        admitted = gate("i", cell) if "i" in sums else 1 - kept
        cell = limited(kept * cell + admitted * gate("c", cell), self.cell_clip)
        hidden = gate("o", cell) * squashed(cell, self.activation)
        if weights.projection is not None:
            hidden = product(hidden, [weights.projection], self.asymmetric)
            if weights.projection_bias is not None:
                hidden = hidden + weights.projection_bias.value
            hidden = limited(hidden, self.projection_clip)
        return [hidden, cell]
