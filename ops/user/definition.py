"""The `Operator` that stands for a user's function."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import onnx

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.aliases import Aliases
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.operator import gaps, with_gaps
from onnx_ferry.graphs.types.tensor_type import STRING, Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import ELEMENT_TYPES, FerryOperator
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.user.attributes import Attribute, Setting
from onnx_ferry.ops.user.results import check_results, fits, listed
from onnx_ferry.ops.user.shapes import ShapeRule


@dataclass(frozen=True)
class Definition:
    """What `operator` was given."""

    function: Any
    shape: Callable[..., Any]
    body: Callable[..., Any] | None
    gradient: Callable[..., Any] | None
    compile: bool | None
    bounds_check: bool
    attributes: Mapping[str, Attribute]
    entries: dict[str, bytes] = dataclasses.field(default_factory=dict)
    """What has been compiled or refused so far, by symbol."""
    logged: set[str] = dataclasses.field(default_factory=set)


class UserOperator(FerryOperator):
    """Each definition is a subclass. Attributes aren't fields, so that they may have any name."""

    definition: ClassVar[Definition]
    settings: Mapping[str, Setting]
    omitted: tuple[int, ...] = ()

    @classmethod
    def with_settings(cls, given: Mapping[str, object], output_count: int = 1) -> Self:
        attributes = cls.definition.attributes
        for name in given.keys() - attributes.keys():
            raise FerryError(f"unknown attribute {name!r}; it has {sorted(attributes)}")
        settings = {}
        for name, item in attributes.items():
            if name not in given and item.default is dataclasses.MISSING:
                raise FerryError(f"needs the attribute {name!r}")
            settings[name] = item.checked(given[name]) if name in given else item.default
        return cls(settings=settings, output_count=output_count)

    @classmethod
    def from_attributes(cls, attributes: Iterable[onnx.AttributeProto], output_count: int) -> Self:
        given = {item.name: onnx.helper.get_attribute_value(item) for item in attributes}
        return cls.with_settings(given, output_count)

    @classmethod
    def attribute_fields(cls) -> list[dataclasses.Field[Any]]:
        return [item.field() for item in cls.definition.attributes.values()]

    def attributes(self) -> list[onnx.AttributeProto]:
        return [
            item.proto(value)
            for name, item in self.definition.attributes.items()
            if (value := self.settings[name]) is not None
        ]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        """Bytes tell -0.0 from 0.0, and compare tensors."""
        return self.output_count, self.omitted, *(x.SerializeToString() for x in self.attributes())

    def omitting(self, places: tuple[int, ...]) -> Self:
        return dataclasses.replace(self, omitted=places) if places != self.omitted else self

    def arguments(self, operands: Iterable[Any]) -> list[Any]:
        """What the user's functions take: None stands for each optional input that is left out."""
        ports = [port for port in self.input_ports if port.option != "Variadic"]
        inputs = with_gaps(operands, self.omitted)
        if len(inputs) > len(ports) == len(self.input_ports):
            names = ", ".join(port.name for port in ports)
            raise FerryError(f"takes the inputs ({names}), got {len(inputs)}")
        inputs += [None] * (len(ports) - len(inputs))
        for place in gaps(inputs):
            if place >= len(ports) or ports[place].option != "Optional":
                raise FerryError(f"needs the input {self._input_name(place)}")
        if len(gaps(inputs)) == len(inputs):
            raise FerryError("needs at least one input")
        return inputs

    def _input_name(self, place: int) -> str:
        last = len(self.input_ports) - 1
        port = self.input_ports[min(place, last)]
        return f"{port.name}[{place - last}]" if port.option == "Variadic" else port.name

    @property
    def tensors(self) -> list[Array]:
        """The attributes that a compiled kernel takes as further inputs."""
        items = (x if isinstance(x, tuple) else (x,) for x in self.settings.values())
        arrays = (x for item in items for x in item if isinstance(x, np.ndarray))
        may_compile = self.definition.compile is not False
        return [x for x in arrays if may_compile and x.dtype.kind in "biuf"]

    def rule(self, inputs: Sequence[TensorType]) -> ShapeRule:
        arguments = self.arguments(inputs)
        given = {self._input_name(i): x for i, x in enumerate(arguments) if x is not None}
        for name, x in given.items():
            if x.dtype not in ELEMENT_TYPES:
                raise FerryError(f"{name} must hold real numbers, booleans or strings; got {x}")
        return ShapeRule(self.definition.shape, list(given), gaps(arguments), self.settings)

    def infer(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return self.shape_rule(inputs)

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        results, _ = self.rule(inputs).infer(inputs)
        if len(results) != self.output_count:
            raise FerryError(f"the shape rule has {len(results)} outputs, got {self.output_count}")
        return results

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return list(inputs)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        if self.definition.body is None:
            raise FerryError(f"{self.domain}::{self.op_type} has no portable body")
        builder = inputs[0].builder
        outer = builder.is_users, builder.aliases
        aliases = Aliases() if self.definition.body is self.definition.function else None
        builder.is_users, builder.aliases = True, aliases
        try:
            result = self.definition.body(*self.arguments(inputs), **self.settings)
        finally:
            builder.is_users, builder.aliases = outer
        results = list(map(builder.value, listed(result, self.output_count)))
        if aliases:
            aliases.check(results)
        check_results([x.type for x in results], self.infer([x.type for x in inputs]))
        return results

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> list[Value | None]:
        if self.definition.gradient is None:
            raise FerryError(f"{self.op_type} has no gradient; define it with gradient=")
        builder, arguments = inputs[0].builder, self.arguments(inputs)
        filled = [
            zeros(builder.op.Shape(y), y.dtype) if dy is None else dy
            for y, dy in zip(outputs, upstream, strict=True)
        ]
        with located(f"the gradient of {self.op_type}"):
            result = self.definition.gradient(*arguments, *outputs, *filled, **self.settings)
            shares = [x if x is None else builder.value(x) for x in listed(result, len(arguments))]
            if len(shares) != len(arguments):
                raise FerryError(f"needs a value or None for each input, got {len(shares)}")
            for place, (x, share) in enumerate(zip(arguments, shares, strict=True)):
                if x is not None and share is not None and not fits(share.type, x.type):
                    name = self._input_name(place)
                    raise FerryError(f"{name} is {x.type}, but its gradient is {share.type}")
        return [share for x, share in zip(arguments, shares, strict=True) if x is not None]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        from onnx_ferry.ops.user.launching import Launcher

        return Launcher(self).in_process(inputs)

    def standalone_launch(self, inputs: Sequence[TensorType]) -> Launch:
        from onnx_ferry.ops.user.launching import Launcher

        return Launcher(self).standalone(inputs)

    def has_kernel_for(self, inputs: Sequence[TensorType]) -> bool:
        """On strings a body goes first: the function could only run as Python."""
        return not self.has_body or all(x.dtype != STRING for x in (*inputs, *self.infer(inputs)))

    def compute(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        from onnx_ferry.ops.user.launching import Launcher

        # A view of an input is read-only here, and the caller expects arrays of their own.
        return tuple(np.require(x, requirements=["C", "W"]) for x in Launcher(self).run(arrays))
