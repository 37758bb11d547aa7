"""The walk over a source graph that every dialect shares."""

import graphlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx_ir as ir

from onnx_ferry.converters.limits import MAX_NAME_LENGTH, LimitedBuilder
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.source import (
    SourceGraph,
    SourceModel,
    SourceNode,
    SourceTensor,
    TensorKey,
)
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.files.export import export
from onnx_ferry.graphs.rewriting.probing import check_kernels
from onnx_ferry.graphs.rewriting.transposes import cancel_transposes
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value


@dataclass(frozen=True)
class Dialect:
    """A file format and the meaning of its operators."""

    name: str
    read: Callable[[bytes, Path], SourceModel]
    """Takes the file's contents and its path."""
    rules: RuleTable
    check_results: Callable[[Context, Sequence[Value]], None] | None = None
    """Holds a node's results against what the file declares, where that can be trusted."""
    adapt_output: Callable[[Value, SourceTensor], Value] | None = None
    """Gives one of the model's outputs the form that the file declares for it."""
    rewrites: Sequence[Callable[[ir.Model], object]] = ()
    """Passes of its own, which run once transposes have cancelled."""

    def obstacles(self, source: SourceModel) -> list[str]:
        """Everything that is known to stand in the way, before any node is lowered."""
        missing = Counter(n.op for n in source.graph.all_nodes() if n.op not in self.rules)
        if not missing:
            return list(source.obstacles)
        first = {node.op: node.name for node in reversed(list(source.graph.all_nodes()))}
        listed = [
            f"{op} (node {first[op]!r}{f' and {count - 1} more' if count > 1 else ''})"
            for op, count in sorted(missing.items())
        ]
        return [*source.obstacles, f"unsupported operators: {', '.join(listed)}"]


def lower_model(dialect: Dialect, source: SourceModel) -> ir.Model:
    """The ONNX model for `source`, or one refusal that lists every known obstacle."""
    if obstacles := dialect.obstacles(source):
        raise FerryError("; ".join(obstacles))
    graph = source.graph
    builder = LimitedBuilder(graph.name or "main", sum(1 for _ in graph.all_nodes()))
    arguments = [_add_input(builder, graph, name, key) for name, key in graph.inputs]
    results = _lower_graph(dialect, builder, graph, arguments)
    for (name, key), value in zip(graph.outputs, results, strict=True):
        if dialect.adapt_output:
            value = dialect.adapt_output(value, graph.tensors[key])
        builder.output(name, value)
    model = export(builder, [cancel_transposes, *dialect.rewrites])
    check_kernels(model)
    # Only now, so that no pass takes a default for a constant.
    for port, (_, key) in zip(model.graph.inputs, graph.inputs, strict=True):
        if (default := graph.tensors[key].default) is not None:
            port.const_value = ir.tensor(default)
            model.graph.register_initializer(port)
    return model


def _add_input(builder: Builder, graph: SourceGraph, name: str, key: TensorKey) -> Value:
    tensor = graph.tensors.get(key)
    if tensor is None or tensor.dtype is None:
        raise FerryError(f"input {name!r} has no declared element type")
    if len(name) > MAX_NAME_LENGTH:
        raise FerryError(f"input {name!r:.40}: a name has at most {MAX_NAME_LENGTH} characters")
    with located(f"input {name!r}"):
        return builder.input(name, TensorType(tensor.dtype, tensor.shape))


def _lower_graph(
    dialect: Dialect, builder: LimitedBuilder, graph: SourceGraph, arguments: Sequence[Value]
) -> list[Value]:
    if len(arguments) != len(graph.inputs):
        raise FerryError(f"{graph.name!r} takes {len(graph.inputs)} inputs, got {len(arguments)}")
    values = {key: value for (_, key), value in zip(graph.inputs, arguments, strict=True)}

    def lookup(key: TensorKey) -> Value:
        if key not in values:
            tensor = graph.tensors.get(key)
            if tensor is None or tensor.data is None:
                raise FerryError(f"nothing produces the tensor {_name(graph, key)!r}")
            values[key] = builder.constant(tensor.data, tensor.name)
        return values[key]

    lower_body = partial(_lower_graph, dialect, builder)
    for node in _in_order(graph):
        with located(node), builder.named(node.name[:MAX_NAME_LENGTH]):
            builder.count_tensors(len(node.outputs))  # Even a rule that makes none takes time.
            context = Context(builder, node, graph, lower_body)
            inputs = [None if key is None else lookup(key) for key in node.inputs]
            results = dialect.rules[node.op](context, inputs)
            if len(results) < len(node.outputs):
                raise FerryError(f"gives {len(results)} outputs, but lists {len(node.outputs)}")
            if dialect.check_results:
                dialect.check_results(context, results)
        for key, value in zip(node.outputs, results, strict=False):
            builder.suggest_name(value, _name(graph, key))
            values[key] = value
    return [lookup(key) for _, key in graph.outputs]


def _name(graph: SourceGraph, key: TensorKey) -> str:
    return (graph.tensors[key].name if key in graph.tensors else str(key))[:MAX_NAME_LENGTH]


def _in_order(graph: SourceGraph) -> Iterator[SourceNode]:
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
