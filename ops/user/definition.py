"""The `Operator` that stands for a user's function."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import onnx

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.types.tensor_type import STRING, Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator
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
            onnx.helper.make_attribute(name, value, attr_type=item.kind.value)
            for name, item in self.definition.attributes.items()
            if (value := self.settings[name]) is not None
        ]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)  # It tells -0.0 from 0.0.

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def rule(self) -> ShapeRule:
        names = [port.name for port in self.input_ports]
        return ShapeRule(self.definition.shape, names, self.settings)

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        results, _ = self.rule.infer(inputs)
        if len(results) != self.output_count:
            raise FerryError(f"the shape rule has {len(results)} outputs, got {self.output_count}")
        return results

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        return list(inputs)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        if self.definition.body is None:
            raise FerryError(f"{self.domain}::{self.op_type} has no portable body")
        builder = inputs[0].builder
        was_users, builder.is_users = builder.is_users, True
        try:
            result = self.definition.body(*inputs, **self.settings)
        finally:
            builder.is_users = was_users
        results = list(map(builder.value, listed(result, self.output_count)))
        check_results([x.type for x in results], self.infer([x.type for x in inputs]))
        return results

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> Value | Sequence[Value | None]:
        if self.definition.gradient is None:
            return super().gradient(inputs, outputs, upstream)
        builder = inputs[0].builder
        filled = [
            zeros(builder.op.Shape(y), y.dtype) if dy is None else dy
            for y, dy in zip(outputs, upstream, strict=True)
        ]
        with located(f"the gradient of {self.op_type}"):
            result = self.definition.gradient(*inputs, *outputs, *filled, **self.settings)
            shares = [x if x is None else builder.value(x) for x in listed(result, len(inputs))]
            if len(shares) != len(inputs):
                raise FerryError(f"needs a value or None for each input, got {len(shares)}")
            for port, x, share in zip(self.input_ports, inputs, shares, strict=True):
                if share is not None and not fits(share.type, x.type):
                    raise FerryError(f"{port.name} is {x.type}, but its gradient is {share.type}")
        return shares

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        from onnx_ferry.ops.user.launching import Launcher

        return Launcher(self).in_process(inputs)

    def standalone_launch(self, inputs: Sequence[TensorType]) -> Launch:
        from onnx_ferry.ops.user.launching import Launcher

        return Launcher(self).standalone(inputs)

    def has_kernel_for(self, inputs: Sequence[TensorType]) -> bool:
        if all(x.dtype != STRING for x in (*inputs, *self.infer(inputs))):
            return True
        if not self.has_body:
            raise FerryError("in a session, only a portable body can take or give strings")
        return False

    def compute(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        from onnx_ferry.ops.user.launching import Launcher

        # A view of an input is read-only here, and the caller expects arrays of their own.
        return tuple(np.require(x, requirements=["C", "W"]) for x in Launcher(self).run(arrays))
