"""Checks and conversions of operands that rules of every family need."""

from collections.abc import Sequence

from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.tensor_type import intersect_shapes
from onnx_ferry.graphs.value import Value


def check_declared(role: str, declared: Sequence[SourceTensor], values: Sequence[Value]) -> None:
    """Hold what the file declares against what the graph computes."""
    if len(declared) != len(values):
        raise FerryError(f"{len(declared)} {role} are declared, but there are {len(values)}")
    for tensor, value in zip(declared, values, strict=True):
        with located(f"{tensor.name!r} is declared as {tensor}, but is {value.type}"):
            if tensor.dtype != value.dtype:
                raise FerryError("the element types differ")
            intersect_shapes(tensor.shape, value.type.shape)
