"""model.json as a source graph: the part of its GraphDef that the outputs need."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from onnx_ferry.converters.source import Obstacle, SourceGraph, SourceModel, SourceTensor
from onnx_ferry.converters.tensorflow import fields
from onnx_ferry.converters.tensorflow.fields import Json, expect, field, items
from onnx_ferry.converters.tfjs.flow import Flow
from onnx_ferry.converters.tfjs.keras.reader import is_layers_model, read_layers_model
from onnx_ferry.converters.tfjs.node_defs import NodeDef, Nodes, Output, read_nodes
from onnx_ferry.converters.tfjs.structuring import Structurer
from onnx_ferry.converters.tfjs.tables import with_tables
from onnx_ferry.converters.tfjs.weights import Weights, read_weights
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import unique_name

_REFUSED_FAMILIES = {
    "ragged tensors": r"Ragged\w*",
    "operators on text": r"String\w*|\w*Regex\w*",
    "random numbers": r"Random\w*|Multinomial|TruncatedNormal",
}


class _Port(NamedTuple):
    """An input or output of the model."""

    name: str
    tensor: Output
    declared: Json


def read(data: bytes, path: Path) -> SourceModel:
    try:
        model = expect(json.loads(data), dict, "model.json")
    except (RecursionError, ValueError) as error:
        raise FerryError(f"not valid JSON: {error}") from None
    if is_layers_model(model):
        return read_layers_model(model, path)
    if "class_name" in model and "modelTopology" not in model:
        raise FerryError(
            "this is a topology without weights, as Keras's to_json() writes; "
            "tensorflowjs_converter --input_format=keras makes a model.json of the whole model"
        )
    if "node" not in field(model, "modelTopology", dict):
        raise FerryError("not a TensorFlow.js model: it has no modelTopology with nodes or layers")

    weights, shards, faults = read_weights(model, path)
    metadata = field(model, "userDefinedMetadata", dict)
    signature = field(metadata, "signature", dict) or field(model, "signature", dict)
    graph = _graph(model, signature, weights)
    version = field(model, "convertedBy", str) or "unknown"
    return SourceModel(version, graph, [*faults, *_obstacles(graph)], shards)


def _graph(model: Json, signature: Json, weights: Weights) -> SourceGraph:
    topology = model["modelTopology"]
    nodes = read_nodes(items(topology, "node", dict))
    own_names = list(nodes)
    nodes = with_tables(nodes, model, signature)
    inputs = _inputs(nodes, signature)
    fed = {port.tensor.node for port in inputs}
    nodes |= {name: NodeDef(name, "Placeholder", nodes[name].attributes) for name in fed}
    outputs = list(_ports(signature, "outputs")) or _sinks(nodes, own_names)
    flow = Flow(nodes, [port.tensor for port in outputs])
    inputs += [
        _Port(name, Output(name), {})
        for name, node in nodes.items()
        if node.op == "Placeholder" and name not in fed and (not fed or name in flow.output_counts)
    ]

    structurer = Structurer(topology, weights)
    for number, port in enumerate(inputs):
        structurer.tensors[number] = _input_tensor(port, nodes[port.tensor.node])
        structurer.fed[port.tensor.node] = number
    source_nodes = structurer.main(flow, [port.tensor for port in outputs])
    for _, key, declared in outputs:
        structurer.tensors[key] = SourceTensor(str(key), fields.data_type(declared.get("dtype")))
    return SourceGraph(
        "main",
        [(port.name, number) for number, port in enumerate(inputs)],
        [(_output_name(port, inputs, outputs), port.tensor) for port in outputs],
        source_nodes,
        structurer.tensors,
    )


def _output_name(port: _Port, inputs: Sequence[_Port], outputs: Sequence[_Port]) -> str:
    """A signature may use one key on both sides, where ONNX has one name a tensor."""
    if not any(x.name == port.name and x.tensor != port.tensor for x in inputs):
        return port.name
    return unique_name(f"{port.name}_out", Counter(x.name for x in (*inputs, *outputs)))


def _ports(signature: Json, side: str) -> Iterator[_Port]:
    for name, declared in field(signature, side, dict).items():
        with located(f"the signature's {expect(name, str, 'a key')!r}"):
            reference = field(expect(declared, dict, "it"), "name", str)
            yield _Port(name, Output.parse(reference or name), declared)


def _inputs(nodes: Nodes, signature: Json) -> list[_Port]:
    """Converters leave inputs in the signature that they have frozen into weights or removed."""
    ports = [
        port
        for port in _ports(signature, "inputs")
        if port.tensor.node in nodes and nodes[port.tensor.node].op not in ("Const", "HashTableV2")
    ]
    fed = [port.tensor.node for port in ports if port.tensor.number == 0]
    if len(set(fed)) < len(ports):
        raise FerryError("each of the signature's inputs must be the first output of its own node")
    return ports


def _sinks(nodes: Nodes, candidates: Sequence[str]) -> list[_Port]:
    """The outputs of a model without a signature: what no node reads, and every run computes."""
    used = {x.node for node in nodes.values() for x in node.inputs}
    used.update(name for node in nodes.values() for name in node.controls)
    sinks = [
        Output(name)
        for name in candidates
        if name not in used and nodes[name].op not in ("Assert", "NoOp", "TensorArrayCloseV3")
    ]
    flow = Flow(nodes, sinks)
    return [_Port(sink.node, sink, {}) for sink in sinks if not flow.guard(sink)]


def _input_tensor(port: _Port, node: NodeDef) -> SourceTensor:
    with located(f"input {port.name!r}"):
        attributes = node.attributes
        dtype = field(attributes, "dtype", dict).get("type") or port.declared.get("dtype")
        shape = fields.tensor_shape(field(attributes, "shape", dict), "shape")
        if not shape and (declared := fields.tensor_shape(port.declared, "tensorShape")):
            shape = declared
    dims = [
        size if size >= 0 else f"{port.name}_dim{axis}" for axis, size in enumerate(shape or ())
    ]
    return SourceTensor(port.name, fields.data_type(dtype), None if shape is None else tuple(dims))


def _obstacles(graph: SourceGraph) -> Iterator[Obstacle]:
    ops = {node.op for node in graph.all_nodes()}
    for family, pattern in _REFUSED_FAMILIES.items():
        if found := {op for op in ops if re.fullmatch(pattern, op[:100])}:
            yield Obstacle(
                f"models with {family} are not converted ({', '.join(sorted(found))})",
                [node.outputs[0] for node in graph.all_nodes() if node.op in found],
            )
    foreign = defaultdict(list)
    for node in graph.all_nodes():
        for value in node.attributes.values():
            if isinstance(value, fields.ForeignType):
                foreign[value].append(node)
    for name, nodes in foreign.items():
        results = [node.outputs[0] for node in nodes]
        yield Obstacle(f"unsupported element type {name} in {nodes[0]}", results)
