"""Lowering rules: how one source operator becomes ONNX nodes."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypeVar

from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.standard import StandardOps
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import DType
from onnx_ferry.graphs.value import Value

Lowering: TypeAlias = Callable[..., "Value | Sequence[Value]"]
_LoweringT = TypeVar("_LoweringT", bound=Lowering)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Context:
    """The node that a rule lowers, and the graph that it adds to."""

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

    def output_dtype(self, index: int = 0) -> DType:
        dtype = self.declared_output(index).dtype
        assert dtype is not None  # A tensor that can't be read is an obstacle.
        return dtype

    def is_quantized(self, index: int = 0) -> bool:
        """Whether an input is an activation or weight with a scale. Wider integers are plain."""
        quantization = self.declared_input(index).quantization
        return quantization is not None and quantization.dtype.itemsize <= 2

    def input_quantization(self, index: int = 0) -> Quantization:
        return self.declared_input(index).required_quantization

    def output_quantization(self, index: int = 0) -> Quantization:
        return self.declared_output(index).required_quantization


def by_name(rows: Mapping[str, _T]) -> dict[str, _T]:
    """A table in which a row may list several names, with spaces between them."""
    return {name: entry for names, entry in rows.items() for name in names.split()}


class Rule:
    """A function `([context,] *inputs, **attributes)`, whose signature is the operator's.

    Positional parameters are the inputs, optional where they have a default. Keyword-only
    parameters are the attributes that the rule reads.
    """

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        declared = inspect.signature(lowering).parameters
        self._takes_context = "context" in declared
        parameters = list(declared.values())[self._takes_context :]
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
        operands = [context, *inputs] if self._takes_context else inputs
        results = self.lowering(*operands, **self._arguments(context.node.attributes))
        return [results] if isinstance(results, Value) else results

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for parameter in self._attributes:
            if parameter.default is parameter.empty and parameter.name not in given:
                raise FerryError(f"lacks the attribute {parameter.name!r}")
        return {p.name: given[p.name] for p in self._attributes if p.name in given}


class RuleTable(dict[str, Rule]):
    """Rules by source operator. Each file of rules fills one; a dialect joins its files'."""

    def __init__(self, *parts: Mapping[str, Lowering]) -> None:
        for part in parts:
            self.add_all(part)

    @classmethod
    def of_files(cls, package: str, names: str) -> Self:
        """The `RULES` of these modules of a package."""
        return cls(*(importlib.import_module(f"{package}.{name}").RULES for name in names.split()))

    def add(self, *ops: str) -> Callable[[_LoweringT], _LoweringT]:
        """Decorate the rule for `ops`."""

        def register(lowering: _LoweringT) -> _LoweringT:
            assert self.keys().isdisjoint(ops), f"two rules for one of {ops}"
            rule = lowering if isinstance(lowering, Rule) else Rule(lowering)
            self.update(dict.fromkeys(ops, rule))
            return lowering

        return register

    def add_all(self, lowerings: Mapping[str, Lowering]) -> None:
        """A key may name several operators, with spaces between them."""
        for ops, lowering in lowerings.items():
            self.add(*ops.split())(lowering)
