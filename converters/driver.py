"""The walk over a source graph that every dialect shares."""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnx_ferry.converters.limits import MAX_NAME_LENGTH, LimitedBuilder
from onnx_ferry.converters.notes import (
    Notes,
    as_metadata,
    merged,
    note_inner_quantization,
    quantization_notes,
)
from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.ports import Ports
from onnx_ferry.converters.rules import Context, Rule, RuleTable
from onnx_ferry.converters.source import (
    SourceGraph,
    SourceModel,
    SourceNode,
    SourceTensor,
    TensorKey,
)
from onnx_ferry.errors import FerryError, first_of, listed, located, shortened
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.files.naming import shorten_names
from onnx_ferry.graphs.legal import legalise
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.lowering import set_opset
from onnx_ferry.passes.openvino_guard import guard
from onnx_ferry.passes.pipeline import simplify, tabulate
from onnx_ferry.passes.pools import NAN_POOLS

_OPERATORS_WITH_NODES = 6


@dataclass(frozen=True)
class Dialect:
    """A file format and the meaning of its operators."""

    name: str
    read: Callable[[bytes, Path], SourceModel]
    """Takes the file's contents and its path."""
    rules: RuleTable
    apply: Callable[[Rule, Context, Sequence[Any]], Sequence[Value]] = Rule.__call__
    """Runs a rule on a node's inputs, with whatever the dialect does around every rule."""
    adapt_output: Callable[[Value, SourceTensor], Value] = lambda value, declared: value
    """Gives one of the model's outputs the form that the file declares for it."""
    port_notes: Callable[[SourceGraph], Mapping[TensorKey, Mapping[str, str]]] = lambda graph: {}
    """By tensor, what the model's metadata should say of it if it is an input or output."""
    as_qdq: Callable[[SourceGraph], SourceGraph] | None = None
    """The graph with its quantized nodes computing in floats, for the option `qdq`."""
    for_given_shapes: Callable[[SourceGraph], SourceGraph] = lambda graph: graph
    """The graph with what it assumes of its inputs' shapes fitted to those that the caller gave."""
    variants: Mapping[type[SourceModel], "Dialect"] = field(default_factory=dict)
    """Where one kind of file holds other operators too: by the class that `read` then gives."""

    def obstacles(self, source: SourceModel) -> list[str]:
        """Everything that is known to stand in the way, before any node is lowered.

        Operators lead, since much else follows from them, such as weights that nothing uses.
        """
        missing = defaultdict(list)
        for node in source.graph.all_nodes():
            if node.op not in self.rules:
                missing[node.op].append(node.name)
        reasons = [shortened(obstacle.reason) for obstacle in source.obstacles]
        if not missing:
            return reasons
        ops = [f"{op} ({first_of(nodes)})" for op, nodes in sorted(missing.items())]
        names = ", ".join(ops if len(ops) <= _OPERATORS_WITH_NODES else sorted(missing))
        return [shortened(f"unsupported operators: {names}"), *reasons]


@dataclass(frozen=True)
class TypedGraph:
    """What a source model means, before any pass has run or any target is considered."""

    builder: Builder
    types: Mapping[TensorKey, TensorType]
    """Of the source's tensors."""
    defaults: Mapping[str | None, Array]
    """What some inputs hold when the caller doesn't feed them."""
    notes: Notes
    metadata: Mapping[str, str]


def build_graph(
    dialect: Dialect, source: SourceModel, options: ConversionOptions, *, unrolls: bool = False
) -> TypedGraph:
    """Lower every node of `source`, or give one refusal that lists every known obstacle."""
    builder = _builder_for(dialect, source)
    graph = dialect.for_given_shapes(source.graph)
    builder.unrolls = unrolls
    ports = Ports(builder, graph, options.channels_first)
    arguments = [ports.add_input(name, key) for name, key in graph.inputs]
    values = _lower_nodes(dialect, builder, graph, arguments)
    for name, key in graph.outputs:
        with located(f"output {name!r}"):
            value = dialect.adapt_output(values[key], graph.tensor(key))
        ports.add_output(name, value)
    noted = dialect.port_notes(graph)
    notes = {name: noted[key] for name, key in (*graph.inputs, *graph.outputs) if key in noted}
    scales = quantization_notes(
        map(builder.lookup, (*builder.graph.inputs, *builder.graph.outputs))
    )
    types = {key: value.type for key, value in values.items() if value.is_tensor}
    all_notes = merged(notes, scales, source.port_notes())
    return TypedGraph(builder, types, ports.defaults, all_notes, source.metadata)


def constant_outputs(dialect: Dialect, graph: SourceGraph) -> list[Array | None]:
    """The outputs of a graph without inputs, as far as folding computes them."""
    builder = _builder_for(dialect, SourceModel("", graph))
    return [value.constant for value in _lower_body(dialect, builder, graph, [])]


def finish_model(typed: TypedGraph, options: ConversionOptions) -> ir.Model:
    """The portable ONNX model of a typed graph."""
    model = export(typed.builder, [simplify, tabulate, NAN_POOLS, legalise], copy=False)
    if options.opset is not None:
        set_opset(model, options.opset)
    shorten_names(model)
    guard(model)
    # Only now, so that no pass takes a default for a constant.
    for port in model.graph.inputs:
        if port.name in typed.defaults:
            port.const_value = ir.tensor(typed.defaults[port.name])
            model.graph.register_initializer(port)
    model.metadata_props.update(as_metadata(typed.notes, typed.metadata))
    note_inner_quantization(model.graph)
    return model


def _builder_for(dialect: Dialect, source: SourceModel) -> LimitedBuilder:
    if obstacles := dialect.obstacles(source):
        raise FerryError(listed(obstacles))
    return LimitedBuilder(source.graph.name or "main", sum(1 for _ in source.graph.all_nodes()))


def _lower_body(
    dialect: Dialect, builder: LimitedBuilder, graph: SourceGraph, arguments: Sequence[Value]
) -> list[Value]:
    values = _lower_nodes(dialect, builder, graph, arguments)
    return [values[key] for _, key in graph.outputs]


def _lower_nodes(
    dialect: Dialect, builder: LimitedBuilder, graph: SourceGraph, arguments: Sequence[Value]
) -> dict[TensorKey, Value]:
    """The value of each tensor that the graph takes, computes or gives."""
    if len(arguments) != len(graph.inputs):
        raise FerryError(f"{graph.name!r} takes {len(graph.inputs)} inputs, got {len(arguments)}")
    values = {key: value for (_, key), value in zip(graph.inputs, arguments, strict=True)}
    for key, value in values.items():
        if not value.is_quantized:
            value.quantization = graph.tensor(key).quantization

    def lookup(key: TensorKey) -> Value:
        if key not in values:
            tensor = graph.tensors.get(key)
            if tensor is None or tensor.data is None:
                raise FerryError(f"nothing produces the tensor {_name(graph, key)!r}")
            values[key] = builder.constant(tensor.data, tensor.name)
            values[key].quantization = tensor.quantization
        return values[key]

    lower_body = partial(_lower_body, dialect, builder)
    for node in in_order(graph):
        with located(node), builder.named(node.name[:MAX_NAME_LENGTH]):
            builder.count_tensors(len(node.outputs))  # Even a rule that makes none takes time.
            context = Context(builder, node, graph, lower_body)
            inputs = [None if key is None else lookup(key) for key in node.inputs]
            results = dialect.apply(dialect.rules[node.op], context, inputs)
            if len(results) < len(node.outputs):
                raise FerryError(f"gives {len(results)} outputs, but lists {len(node.outputs)}")
        for key, value in zip(node.outputs, results, strict=False):
            if value.is_tensor:
                builder.suggest_name(value, _name(graph, key))
            values[key] = _quantized_as(graph.tensor(key), value, inputs)
    return values | {key: lookup(key) for _, key in graph.outputs}


def _quantized_as(tensor: SourceTensor, value: Value, inputs: Sequence[Value | None]) -> Value:
    """A node may give its input's integers another scale. They are another value then."""
    if (
        tensor.quantization
        and value.is_tensor
        and (record := tensor.quantization.fitted(value.type))
    ):
        if any(value is x for x in inputs) and value.quantization != record:
            builder, known = value.builder, value.constant
            value = builder.copy(value) if known is None else builder.constant(known, tensor.name)
        value.quantization = record
    return value


def _name(graph: SourceGraph, key: TensorKey) -> str:
    return graph.tensor(key).name[:MAX_NAME_LENGTH]


def in_order(graph: SourceGraph) -> Iterator[SourceNode]:
    """Each node after those that it reads, and otherwise in the file's order."""
    inputs = {key for _, key in graph.inputs}
    producers: dict[TensorKey | None, int] = {}
    for index, node in enumerate(graph.nodes):
        for key in node.outputs:
            if key in producers or key in inputs:
                raise FerryError(f"{node}: the tensor {_name(graph, key)!r} is defined twice")
            producers[key] = index
    sorter = graphlib.TopologicalSorter(
        {
            index: [producers[key] for key in node.inputs if key in producers]
            for index, node in enumerate(graph.nodes)
        }
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise FerryError(f"{graph.nodes[error.args[1][0]]} is part of a cycle") from None
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        index = heapq.heappop(ready)
        yield graph.nodes[index]
        sorter.done(index)
