"""model.json as a source graph: the part of its GraphDef that the outputs need."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from onnx_ferry.converters.limits import check_output_count, check_tensor_count
from onnx_ferry.converters.source import (
    Obstacle,
    SourceGraph,
    SourceModel,
    SourceNode,
    SourceTensor,
    TensorKey,
)
from onnx_ferry.converters.tfjs import fields
from onnx_ferry.converters.tfjs.fields import Json, expect, field, items
from onnx_ferry.converters.tfjs.weights import read_weights
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.types.tensor_type import Array

_REFUSED_FAMILIES = {
    "control flow": "(Stateless)?(If|While)|Enter|Exit|LoopCond|Merge|NextIteration|Switch",
    "tensor lists": r"\w*Tensor(List|Array)\w*",
    "sparse tensors": r"Sparse\w*",
    "hash tables": r"\w*(HashTable|LookupTable|InitializeTable)\w*",
}


class _Output(NamedTuple):
    """One of a node's outputs, which the file calls `node` or `node:number`."""

    node: str
    number: int = 0

    @classmethod
    def parse(cls, reference: str) -> "_Output":
        node, *rest = reference.split(":")
        with located(repr(reference)):
            number = fields.whole_number(rest[-1]) if rest else 0
            if number < 0:
                raise FerryError("a node's outputs are numbered from 0")
            check_output_count(number + 1)
        return cls(node, number)

    def __str__(self) -> str:
        return f"{self.node}:{self.number}" if self.number else self.node


class _Port(NamedTuple):
    """An input or output of the model."""

    name: str
    tensor: _Output
    declared: Json


def read(data: bytes, path: Path) -> SourceModel:
    try:
        model = expect(json.loads(data), dict, "model.json")
    except (RecursionError, ValueError) as error:
        raise FerryError(f"not valid JSON: {error}") from None
    topology = field(model, "modelTopology", dict)
    if model.get("format") == "layers-model" or topology.keys() & {"model_config", "class_name"}:
        raise FerryError(
            "this is a Layers model (layers-model); make a graph model of it with `tensorflowjs_"
            "converter --input_format=tfjs_layers_model --output_format=tfjs_graph_model`"
        )
    if "node" not in topology:
        raise FerryError("not a TensorFlow.js graph model: it has no modelTopology with nodes")

    obstacles = []
    try:
        weights, shards = read_weights(items(model, "weightsManifest", dict), path)
    except FerryError as error:
        weights, shards, obstacles = None, [], [Obstacle(str(error))]
    metadata = field(model, "userDefinedMetadata", dict)
    signature = field(metadata, "signature", dict) or field(model, "signature", dict)
    graph = _graph(_nodes_by_name(topology), signature, weights)
    version = field(model, "convertedBy", str) or "unknown"
    return SourceModel(version, graph, [*obstacles, *_obstacles(graph)], shards)


def _nodes_by_name(topology: Json) -> dict[str, Json]:
    nodes: dict[str, Json] = {}
    for node in items(topology, "node", dict):
        name = field(node, "name", str)
        if not name or not field(node, "op", str):
            raise FerryError(f"each node needs a name and an op, got {node!r:.80}")
        if nodes.setdefault(name, node) is not node:
            raise FerryError(f"two nodes are named {name!r}")
    return nodes


def _graph(
    nodes: Mapping[str, Json], signature: Json, weights: Mapping[str, Array] | None
) -> SourceGraph:
    """Inputs and weights have numbers for keys, and reach the graph through their nodes."""
    outputs = list(_ports(signature, "outputs")) or _sinks(nodes)
    inputs = _inputs(nodes, signature)
    fed = {port.tensor.node for port in inputs}
    output_counts = _needed(nodes, (port.tensor for port in outputs), fed)
    check_tensor_count(sum(output_counts.values()), len(nodes))
    inputs += [
        _Port(name, _Output(name), {})
        for name, node in nodes.items()
        if node["op"] == "Placeholder" and name not in fed and (not fed or name in output_counts)
    ]

    tensors: dict[TensorKey, SourceTensor] = {
        number: _input_tensor(port, nodes[port.tensor.node]) for number, port in enumerate(inputs)
    }
    input_keys = {port.tensor.node: number for number, port in enumerate(inputs)}
    source_nodes = []
    for name, node in nodes.items():
        if name not in output_counts:
            continue
        results = [_Output(name, number) for number in range(output_counts[name])]
        with located(f"node {name!r}"):
            source = SourceNode(node["op"], name, [], results, fields.attributes(node))
            if name in input_keys:
                source = replace(source, op="Placeholder", inputs=[input_keys[name]])
            elif source.op != "Const":
                source = replace(source, inputs=_operands(node))
            elif weights is not None:
                source = replace(source, inputs=[len(tensors)])
                tensors[len(tensors)] = _weight(name, weights)
        source_nodes.append(source)
    for port in outputs:
        declared = fields.data_type(port.declared.get("dtype"))
        tensors[port.tensor] = SourceTensor(str(port.tensor), declared)
    return SourceGraph(
        "main",
        [(port.name, number) for number, port in enumerate(inputs)],
        [(_output_name(port, inputs, outputs), port.tensor) for port in outputs],
        source_nodes,
        tensors,
    )


def _output_name(port: _Port, inputs: Sequence[_Port], outputs: Sequence[_Port]) -> str:
    """A signature may use one key on both sides, where ONNX has one name a tensor."""
    if not any(x.name == port.name and x.tensor != port.tensor for x in inputs):
        return port.name
    return unique_name(f"{port.name}_out", Counter(x.name for x in (*inputs, *outputs)))


def _operands(node: Json) -> list[_Output]:
    """Control inputs, marked with ^, only order nodes, and none of ours has a side effect."""
    return [_Output.parse(name) for name in items(node, "input", str) if not name.startswith("^")]


def _ports(signature: Json, side: str) -> Iterator[_Port]:
    for name, declared in field(signature, side, dict).items():
        with located(f"the signature's {expect(name, str, 'a key')!r}"):
            reference = field(expect(declared, dict, "it"), "name", str)
            yield _Port(name, _Output.parse(reference or name), declared)


def _inputs(nodes: Mapping[str, Json], signature: Json) -> list[_Port]:
    """Converters leave inputs in the signature that they have frozen into weights or removed."""
    ports = [
        port
        for port in _ports(signature, "inputs")
        if port.tensor.node in nodes and nodes[port.tensor.node]["op"] != "Const"
    ]
    fed = [port.tensor.node for port in ports if port.tensor.number == 0]
    if len(set(fed)) < len(ports):
        raise FerryError("each of the signature's inputs must be the first output of its own node")
    return ports


def _sinks(nodes: Mapping[str, Json]) -> list[_Port]:
    """The outputs of a model without a signature: the nodes that no other reads."""
    references = (name for node in nodes.values() for name in items(node, "input", str))
    used = {_Output.parse(name.removeprefix("^")).node for name in references}
    return [
        _Port(name, _Output(name), {})
        for name, node in nodes.items()
        if name not in used and node["op"] != "NoOp"
    ]


def _needed(nodes: Mapping[str, Json], outputs: Iterable[_Output], fed: set[str]) -> dict[str, int]:
    """The nodes that `outputs` depend on, and how many outputs each must have."""
    counts: dict[str, int] = {}
    pending = list(outputs)
    while pending:
        name, number = pending.pop()
        if name not in nodes:
            raise FerryError(f"the model refers to a node {name!r}, which it doesn't have")
        if name not in counts and name not in fed:
            pending += _operands(nodes[name])
        counts[name] = max(counts.get(name, 0), number + 1)
    return counts


def _input_tensor(port: _Port, node: Json) -> SourceTensor:
    with located(f"input {port.name!r}"):
        attributes = field(node, "attr", dict)
        dtype = field(attributes, "dtype", dict).get("type") or port.declared.get("dtype")
        shape = fields.tensor_shape(field(attributes, "shape", dict), "shape")
        if not shape and (declared := fields.tensor_shape(port.declared, "tensorShape")):
            shape = declared
    dims = [
        size if size >= 0 else f"{port.name}_dim{axis}" for axis, size in enumerate(shape or ())
    ]
    return SourceTensor(port.name, fields.data_type(dtype), None if shape is None else tuple(dims))


def _weight(name: str, weights: Mapping[str, Array]) -> SourceTensor:
    if name not in weights:
        raise FerryError("the weights manifest has no weight of this name")
    return SourceTensor(name, weights[name].dtype, weights[name].shape, weights[name])


def _obstacles(graph: SourceGraph) -> Iterator[Obstacle]:
    ops = {node.op for node in graph.nodes}
    for family, pattern in _REFUSED_FAMILIES.items():
        if found := {op for op in ops if re.fullmatch(pattern, op[:100])}:
            yield Obstacle(
                f"models with {family} are not converted ({', '.join(sorted(found))})",
                [node.outputs[0] for node in graph.nodes if node.op in found],
            )
    foreign: dict[str, list[SourceNode]] = {}
    for node in graph.nodes:
        for value in node.attributes.values():
            if isinstance(value, fields.ForeignType):
                foreign.setdefault(value, []).append(node)
    for name, nodes in foreign.items():
        results = [node.outputs[0] for node in nodes]
        yield Obstacle(f"unsupported element type {name} in {nodes[0]}", results)
