"""Source values that are no tensors, such as lists, held as a few tensors while converting."""

from collections.abc import Sequence
from typing import ClassVar, NoReturn, Self

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.value import Value


class Compound(Value):
    """Passes between rules, and through control flow. A rule that needs a tensor refuses it."""

    description: ClassVar[str]

    def __init__(self, builder: Builder, *parts: Value) -> None:
        self.builder, self.parts = builder, parts
        self.constant = self.dims = None

    @classmethod
    def expected(cls, value: Value) -> Self:
        if not isinstance(value, cls):
            raise FerryError(f"needs {cls.description}, got {value!r}")
        return value

    def with_parts(self, parts: Sequence[Value]) -> Self:
        return type(self)(self.builder, *parts)

    def settled_like(self, other: Self) -> Self:
        """A compound without parts, given some of the types that `other` has."""
        return self

    def is_like(self, other: Value) -> bool:
        """Whether the two can be one value on two paths of control flow."""
        return isinstance(other, type(self)) and len(self.parts) == len(other.parts)

    def _refuse(self) -> NoReturn:
        raise FerryError(f"needs a tensor, got {self.description}")

    ir = value_type = property(_refuse)

    @property
    def is_tensor(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.description
