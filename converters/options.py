"""What a caller may ask of a conversion, whatever the source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from onnx_ferry.graphs.types.tensor_type import Dim

InputShapes: TypeAlias = Mapping[str, Sequence[Dim]]


@dataclass(frozen=True)
class ConversionOptions:
    """The arguments of `convert`. Each field is a flag too, in `onnx_ferry.cli.options`."""

    input_shapes: InputShapes = field(default_factory=dict)
    """By input, and in the source's own axis order."""
    outputs: Sequence[str] | None = None
    """The tensors that become the outputs, in place of the source's own."""
    channels_first: Sequence[str] = ()
    """The inputs and outputs whose last axis moves to second place."""
    opset: int | None = None
    """The version of the standard operators to write, in place of ours."""
    signature: str | None = None
    """The entry point to convert, of a file that has several."""
    member: str | None = None
    """The model to convert, of a bundle that has several."""
    qdq: bool = False
    """Whether quantized layers become float ones between DequantizeLinear and QuantizeLinear."""


DEFAULT_OPTIONS: Final = ConversionOptions()
