"""The description of a user's kernel. Its `repr` is part of the kernel's name in the cache."""

from dataclasses import dataclass

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.user.shapes import Case


@dataclass(frozen=True)
class Plan:
    """All that the kernel depends on, but for the function."""

    name: str
    inputs: tuple[TensorType, ...]
    """A size is None unless the `cases` count on it."""
    settings: tuple[object, ...]
    """The attributes, with `int`, `float` or `bool` for each number that is a parameter."""
    cases: tuple[Case, ...]

    @property
    def parameter_types(self) -> list[type]:
        items = (x for item in self.settings for x in (item if type(item) is tuple else [item]))
        return [item for item in items if isinstance(item, type)]
