"""Sizes, axes and counts, which a source model gives as attributes or as tensors."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from onnx_ferry.converters.limits import MAX_ENTRIES, MAX_OUTPUTS
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size, checked
from onnx_ferry.graphs.decompositions import steps
from onnx_ferry.graphs.types.tensor_type import Dim, normalize_axis
from onnx_ferry.graphs.value import Value

Int: TypeAlias = int | Value
"""A number, or a scalar that is known only at run time."""
Ints: TypeAlias = Sequence[Int] | Value


def integers(value: Value, role: str) -> list[int]:
    """The flattened contents of a constant."""
    _check_entries(value, role)
    return [int(item) for item in steps.known(value, role).flat]


def integer(value: Value, role: str) -> int:
    """The one number in a constant."""
    numbers = integers(value, role)
    if len(numbers) != 1:
        raise FerryError(f"{role} must be one number, got {value.type}")
    return numbers[0]


def entries(given: Ints, role: str, count: int | None = None, most: int = MAX_ENTRIES) -> list[Int]:
    """A short integer tensor flattened: numbers where they are known, else int64 scalars."""
    size = _check_entries(given, role) if isinstance(given, Value) else len(given)
    if count not in (None, size):
        raise FerryError(f"{role} must have {count} entries, got {size}")
    if size > most:
        raise FerryError(f"{role} may have at most {most} entries, got {size}")
    if not isinstance(given, Value):
        return list(given)
    if given.constant is not None:
        return list(integers(given, role))
    flat = given.astype(np.int64) if given.ndim == 1 else given.astype(np.int64).reshape([size])
    return [known(given.builder.op.Gather(flat, index)) for index in range(size)]


def known(scalar: Value) -> Int:
    """An integer scalar as a number, if it is one while building."""
    return scalar if scalar.constant is None else int(scalar.constant)


def is_number(size: Int, number: int) -> bool:
    """Whether `size` is known to be `number`. `==` would add a node."""
    return isinstance(size, int) and size == number


def is_finite_constant(x: Value) -> bool:
    return x.constant is not None and bool(np.isfinite(x.constant).all())


def quotient(size: Int, divisor: int) -> Int:
    """Rounded down, of a size that isn't negative. On a value, `//` would allow for any sign."""
    return size // divisor if isinstance(size, int) else size / divisor


def size_of(x: Value, axis: int) -> Int:
    """The size of one axis."""
    size = x.shape[axis]
    return size if isinstance(size, int) else axis_size(x, axis)


def sizes_of(x: Value) -> list[Int]:
    return [size_of(x, axis) for axis in range(x.ndim)]


def dim_of(size: Int) -> Dim:
    """What a shape can say of an axis with this size."""
    if isinstance(size, int):
        return size
    dim: Dim = None if size.dims is None else size.dims.item()
    return dim


def distinct_axes(axes: Iterable[int], rank: int) -> list[int]:
    """`axes` counted from the front, in order and without repeats."""
    return sorted({normalize_axis(axis, rank) for axis in axes})


def required(vector: Value, conditions: Iterable[bool | Value], message: str) -> Value:
    """`vector`, refused now or failing at run time unless every condition holds."""
    for condition in conditions:
        condition = vector.builder.value(condition)
        if condition.constant is None:
            vector = checked(vector, condition, message)
        elif not condition.constant.all():
            raise FerryError(message)
    return vector


def _check_entries(value: Value, role: str) -> int:
    size = value.type.size
    if value.dtype.kind not in "iu" or size is None or size > MAX_OUTPUTS:
        raise FerryError(f"{role} must be a short list of integers, got {value.type}")
    return size
