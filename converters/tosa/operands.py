"""Checks and conversions of operands that rules of every family need."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.rules import Context
from onnx_ferry.converters.source import SourceTensor
from onnx_ferry.converters.tosa.tensors import TosaTensor
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.tensor_type import FLOATS, intersect_shapes
from onnx_ferry.graphs.value import Value


def check_declared(role: str, declared: Sequence[SourceTensor], values: Sequence[Value]) -> None:
    """Hold what the file declares against what the graph computes."""
    if len(declared) != len(values):
        raise FerryError(f"{len(declared)} {role} are declared, but there are {len(values)}")
    for tensor, value in zip(declared, values, strict=True):
        if (tensor.dtype, tensor.shape) == (value.dtype, value.type.shape):
            continue
        with located(f"{tensor.name!r} is declared as {tensor}, but is {value.type}"):
            if tensor.dtype != value.dtype:
                raise FerryError("the element types differ")
            intersect_shapes(tensor.shape, value.type.shape)


def as_outputs(context: Context, values: Sequence[Value]) -> Sequence[Value]:
    check_declared("outputs", [context.graph.tensors[key] for key in context.node.outputs], values)
    return values


def element_of(tensor: SourceTensor) -> str:
    assert isinstance(tensor, TosaTensor)
    return tensor.element


def nan_meaning(nan_mode: str, x: Value) -> str | None:
    """What a node on `x` must state for this `nan_mode`."""
    if x.dtype not in FLOATS:
        return None
    if nan_mode not in ("PROPAGATE", "IGNORE"):
        raise FerryError(f"nan_mode must be PROPAGATE or IGNORE, got {nan_mode}")
    return nan_mode.lower()


def scalar(x: Value, role: str) -> Value:
    if x.type.size != 1:
        raise FerryError(f"{role} must have one element, got {x.type}")
    return x.reshape([])


def zero_point(context: Context, value: Value, index: int, role: str) -> Value:
    """The node's input `index` as a scalar. Only INT8 may have a zero point other than 0."""
    value, element = scalar(value, role), element_of(context.declared_input(index))
    if element == "INT8":
        return value
    if value.constant is not None and value.constant != 0:
        raise FerryError(f"{role} must be 0 for {element}, got {value.constant}")
    return context.builder.constant(np.zeros((), value.dtype))


def checked_axis(axis: int, x: Value) -> int:
    if not 0 <= axis < x.ndim:
        raise FerryError(f"axis {axis} is not an axis of {x.type}, counted from 0")
    return axis


def pairs(numbers: Sequence[int], count: int, role: str) -> list[tuple[int, int]]:
    if len(numbers) != 2 * count:
        raise FerryError(f"{role} must have {2 * count} entries, got {list(numbers)}")
    return list(zip(numbers[::2], numbers[1::2], strict=True))
