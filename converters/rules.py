"""Lowering rules: how one source operator becomes ONNX nodes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value

Lowering: TypeAlias = Callable[..., "Value | Sequence[Value]"]
_LoweringT = TypeVar("_LoweringT", bound=Lowering)


@dataclass(frozen=True)
class Context:
    """A rule's first argument: the node that it lowers, and the graph that it adds to."""

    builder: Builder
    node: SourceNode
    graph: SourceGraph
    lower_body: Callable[[SourceGraph, Sequence[Value]], list[Value]]
    """Lowers a control-flow body on the given arguments, and returns its results."""

    @property
    def op(self) -> StandardOps:
        return self.builder.op

    def declared_input(self, index: int = 0) -> SourceTensor:
        key = self.node.inputs[index]
        assert key is not None
        return self.graph.tensors[key]

    def declared_output(self, index: int = 0) -> SourceTensor:
        if index >= len(self.node.outputs):
            raise FerryError(f"needs output {index}, but has {len(self.node.outputs)} outputs")
        return self.graph.tensors[self.node.outputs[index]]


def constant_of(value: Value, role: str) -> Array:
    """The contents of an input that ONNX needs before the model runs."""
    if value.constant is None:
        raise FerryError(f"{role} must be a constant")
    return value.constant


class Rule:
    """A function `(context, *inputs, **attributes)`, whose signature is the operator's.

    Positional parameters are the inputs, optional where they have a default. Keyword-only
    parameters are the attributes that the rule reads.
    """

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        parameters = list(inspect.signature(lowering).parameters.values())[1:]
        self._inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._attributes = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self._variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)

    def __call__(self, context: Context, inputs: Sequence[Value | None]) -> Sequence[Value]:
        required = sum(p.default is p.empty for p in self._inputs)
        too_many = len(inputs) > len(self._inputs) and not self._variadic
        if too_many or len(inputs) < required or any(x is None for x in inputs[:required]):
            names = [p.name if p.default is p.empty else f"[{p.name}]" for p in self._inputs]
            expected = ", ".join(names + ["..."] * self._variadic)
            raise FerryError(f"takes the inputs ({expected}), got {len(inputs)}")
        results = self.lowering(context, *inputs, **self._arguments(context.node.attributes))
        return [results] if isinstance(results, Value) else results

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for parameter in self._attributes:
            if parameter.default is parameter.empty and parameter.name not in given:
                raise FerryError(f"lacks the attribute {parameter.name!r}")
        return {p.name: given[p.name] for p in self._attributes if p.name in given}


class RuleTable(Mapping[str, Rule]):
    """Rules by source operator. Each file of rules fills one; a dialect joins its files'."""

    def __init__(self, *parts: RuleTable) -> None:
        self._rules: dict[str, Rule] = {}
        for part in parts:
            for op, rule in part.items():
                self.add(op)(rule.lowering)

    def add(self, *ops: str) -> Callable[[_LoweringT], _LoweringT]:
        """Decorate the rule for `ops`."""

        def register(lowering: _LoweringT) -> _LoweringT:
            assert self._rules.keys().isdisjoint(ops), f"two rules for one of {ops}"
            self._rules.update(dict.fromkeys(ops, Rule(lowering)))
            return lowering

        return register

    def __getitem__(self, op: str) -> Rule:
        return self._rules[op]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)

    def __len__(self) -> int:
        return len(self._rules)
