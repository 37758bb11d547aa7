"""What a custom operator must provide for a graph to hold it."""

from __future__ import annotations

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, Self, TypeVar

import onnx

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.ranges import Range

if TYPE_CHECKING:
    import onnx_ir as ir

    from onnx_ferry.graphs.types.tensor_type import TensorType
    from onnx_ferry.graphs.value import Value

_Item = TypeVar("_Item")

DOMAIN: Final = "onnx_ferry"
DOMAIN_VERSION: Final = 1
OPSET: Final = 21
"""The version of the standard operators that we write."""

DATA_DEPENDENT: Final = "<data dependent>"
"""In a shape rule's result, the one size that follows from the input's values."""

KNOWN: Final[dict[tuple[str, str], type[Operator]]] = {}
"""By domain and name: the package's operators, and those that this process has defined."""

NO_BODY_NOTE: Final = "Defined with onnx_ferry.operator, without a portable body."
"""The `doc_string` by which a process that lacks the definition knows such a node."""


def body_note(op_type: str) -> str:
    """The `doc_string` by which a portable body is known after a tool has renamed it."""
    return f"The portable body of {op_type}."


def check_domain_version(version: int) -> None:
    if version > DOMAIN_VERSION:
        raise FerryError(
            f"the model uses version {version} of the {DOMAIN} domain, "
            f"and this release knows only {DOMAIN_VERSION}; upgrade onnx-ferry"
        )


def numbered_type(name: str, domain: str, number: int) -> str:
    """The node type that calls an operator's body of this number."""
    return f"{name}{_separator(domain)}{number}" if number else name


def operator_name(node_type: str, domain: str = DOMAIN) -> str:
    """The operator that a node of ours is: `Rescale` for `Rescale` and for `Rescale_2`."""
    return re.sub(rf"{_separator(domain)}\d+$", "", node_type)


def _separator(domain: str) -> str:
    return "_" if domain == DOMAIN else "__"  # A user may well have both `blur` and `blur_3`.


def known_operator(domain: str, node_type: str) -> type[Operator] | None:
    return KNOWN.get((domain, operator_name(node_type, domain))) if domain else None


def is_ours(node: onnx.NodeProto | ir.Node) -> bool:
    """Whether it is a node of our domain, or of an operator that a user defined through us."""
    if not (domain := node.domain):
        return False
    known = known_operator(domain, node.op_type)
    return domain == DOMAIN or known is not None or node.doc_string == NO_BODY_NOTE


def is_body(function: onnx.FunctionProto | ir.Function) -> bool:
    """Whether it is a portable body, which we can build anew."""
    known = known_operator(function.domain, function.name)
    return function.domain == DOMAIN or (known is not None and known.has_body)


def gaps(inputs: Iterable[object]) -> tuple[int, ...]:
    """The places of the optional inputs that are left out."""
    return tuple(place for place, x in enumerate(inputs) if x is None)


def with_gaps(operands: Iterable[_Item], places: Iterable[int]) -> list[_Item | None]:
    inputs: list[_Item | None] = list(operands)
    for place in places:
        inputs.insert(place, None)
    return inputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operator(ABC):
    """One node's meaning: the class is the node type, the fields are its attributes."""

    domain: ClassVar[str] = DOMAIN
    op_type: ClassVar[str]
    has_body: ClassVar[bool] = True
    passed_attributes: ClassVar[Collection[str]] = ()
    """Integers that `body` reads only through `Builder.attribute`, so one body serves them all."""
    output_count: int = 1

    def __init_subclass__(cls) -> None:
        cls.op_type = cls.__name__

    @classmethod
    def attribute_fields(cls) -> list[dataclasses.Field[Any]]:
        return [field for field in dataclasses.fields(cls) if "kind" in field.metadata]

    def attributes(self) -> list[onnx.AttributeProto]:
        """The node's attributes, defaults included, so that a saved node reads on its own."""
        return [
            onnx.helper.make_attribute(field.name, value, attr_type=field.metadata["kind"].value)
            for field in self.attribute_fields()
            if (value := getattr(self, field.name)) is not None
        ]

    @property
    def omitted(self) -> tuple[int, ...]:
        return ()

    def omitting(self, places: tuple[int, ...]) -> Self:
        """The operator of a node with these `gaps`. Its methods get only the other inputs."""
        if places:
            raise FerryError("has no optional inputs")
        return self

    @abstractmethod
    def infer(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """The outputs' types; raises FerryError for inputs that the operator can't take."""

    @abstractmethod
    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """The same computation in standard operators, for any opset from 18 on."""

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        """What a saved body may rely on. By default that is no size, so one body serves many."""
        return [
            dataclasses.replace(x, shape=None if x.shape is None else (None,) * len(x.shape))
            for x in inputs
        ]

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> Value | Sequence[Value | None]:
        """The first input's gradient or each input's, given each output's. None is zero."""
        raise FerryError(f"{self.op_type} has no gradient")

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        """What the outputs hold before they wrap around, if the inputs lie in `ranges`."""
        return Range()

    def pointwise_input(self, inputs: Sequence[TensorType]) -> int | None:
        """The input, if any, that the outputs follow place by place, and so can be transposed."""
        return None

    def transposed(self, perm: tuple[int, ...]) -> Self:
        """The operator that means the same once `pointwise_input` is transposed by `perm`."""
        return self

    def permutation(self, rank: int) -> tuple[int, ...] | None:
        """The order that it puts the axes in, if it is a transposition."""
        return None

    def with_permutation(self, perm: tuple[int, ...]) -> Self:
        """For a transposition, the one that puts the axes in another order."""
        raise FerryError(f"{self.op_type} is not a transposition")
