"""The `.ms` flatbuffer, schema MSL2."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnx_ferry.converters.flatbuffer import Table
from onnx_ferry.converters.limits import ELEMENTS_PER_BYTE, SPARE_ELEMENTS
from onnx_ferry.converters.nnacl.constants import channel_axis, read_tensor, real_weights
from onnx_ferry.converters.nnacl.primitives import read_primitive
from onnx_ferry.converters.nnacl.tensor import Tensor
from onnx_ferry.converters.source import (
    Obstacle,
    SourceGraph,
    SourceModel,
    SourceNode,
    TensorKey,
    unhandled,
)
from onnx_ferry.errors import FerryError, located

_GRAPH = (
    "name:str version:str _ inputs:u32[] outputs:u32[] _ nodes:table[] tensors:table[] "
    "subgraphs:table[] obfuscated:bool _"
)
_NODE = "name:str _ primitive:table inputs:u32[] outputs:u32[] quantized:i32 _"
# Nodes of these quantization types compute in floats, on weights that were stored as integers.
_WEIGHTS_ONLY = (2, 4, 6)
_CONTROL_FLOW = {"Call", "PartialFusion", "Switch", "SwitchLayer"}
_OPTIMIZERS = {"Adam", "AdamWeightDecay", "ApplyMomentum", "SGD"}
# Exporters list outputs behind these that only training fills.
_INFERENCE_OUTPUTS = {"BatchNorm": 1, "FusedBatchNorm": 1, "LSTM": 3}


def read(data: bytes, path: Path) -> SourceModel:
    root = Table.root(data).record(_GRAPH)
    if root["obfuscated"]:  # Its primitives and edges are scrambled, so nothing more is known.
        raise FerryError("the model is obfuscated")
    version, inputs, outputs = root["version"], root["inputs"], root["outputs"]
    records, tensor_tables = [table.record(_NODE) for table in root["nodes"]], root["tensors"]
    nodes, obstacles = [], []
    for index, record in enumerate(records):
        name = record["name"] or f"node_{index}"
        with located(f"node {name!r}"):
            op, attributes, unread = read_primitive(record["primitive"])
        results = record["outputs"][: _INFERENCE_OUTPUTS.get(op)]
        nodes.append(SourceNode(op, name, record["inputs"], results, attributes))
        obstacles += unhandled(nodes[-1], unread)
    obstacles[:0] = _obstacles(nodes, len(root["subgraphs"]))

    computed = {*inputs, *(key for record in records for key in record["outputs"])}
    used = {*computed, *outputs, *(key for record in records for key in record["inputs"])}
    if max(used, default=-1) >= len(tensor_tables):
        raise FerryError(f"refers to tensor {max(used)}, but has {len(tensor_tables)} tensors")
    tensors: dict[TensorKey, Tensor] = {}
    unreadable: set[TensorKey | None] = set()
    room = ELEMENTS_PER_BYTE * len(data) + SPARE_ELEMENTS
    for key, name in _names(tensor_tables, [*inputs, *outputs, *sorted(used)]).items():
        try:
            tensor = read_tensor(tensor_tables[key], name, constant=key not in computed, room=room)
        except FerryError as error:
            obstacles.append(Obstacle(f"tensor {name!r}: {error}", [key]))
            tensors[key] = Tensor(name)
            unreadable.add(key)
        else:
            tensors[key] = tensor
            room -= 0 if tensor.data is None else tensor.data.size

    axes: dict[TensorKey, int] = {}
    for node, record in zip(nodes, records, strict=True):
        if unreadable.isdisjoint(node.inputs):
            with located(node):
                _settle_inputs(node, tensors, axes, version, record["quantized"] in _WEIGHTS_ONLY)
    named_inputs, named_outputs = (
        [(tensors[key].name, key) for key in dict.fromkeys(keys)] for keys in (inputs, outputs)
    )
    graph = SourceGraph(root["name"], named_inputs, named_outputs, nodes, tensors)
    return SourceModel(version, graph, obstacles)


def _obstacles(nodes: Sequence[SourceNode], subgraph_count: int) -> Iterator[Obstacle]:
    ops = {node.op for node in nodes}
    if ops & _OPTIMIZERS or any("Grad" in op for op in ops):
        yield Obstacle("it is a training graph")
    if subgraph_count > 1 or ops & _CONTROL_FLOW:
        yield Obstacle("it has control flow")
    if custom := [node for node in nodes if node.op == "Custom"]:
        vendors = sorted({node.attributes["type"] for node in custom})
        yield Obstacle(
            f"its Custom primitives hold a vendor's own code, of the types {vendors}",
            [key for node in custom for key in node.outputs],
        )


def _names(tables: Sequence[Table], keys: Sequence[int]) -> dict[int, str]:
    """A name of its own for each tensor; earlier keys have first claim. Files may repeat names."""
    owners: dict[str, int] = {}
    for key in dict.fromkeys(keys):
        name = tables[key].string(9) or f"tensor_{key}"
        while name in owners:
            name = f"{name}_{key}"
        owners[name] = key
    return {key: name for name, key in owners.items()}


def _settle_inputs(
    node: SourceNode,
    tensors: dict[TensorKey, Tensor],
    axes: dict[TensorKey, int],
    version: str,
    weights_only: bool,
) -> None:
    """Turn stored weights into the float32 that the runtime computes with, or note their axis."""
    keys = [key for key in node.inputs if key is not None]
    for position, key in enumerate(keys):
        tensor, data = tensors[key], tensors[key].data
        if data is not None and data.dtype == np.float16:
            tensors[key] = replace(tensor, data=data.astype(np.float32))
        elif tensor.quantization and (data is None or data.dtype.kind == "i"):
            axis = channel_axis(node, position, tensors[keys[-1]].data, version)
            if weights_only and data is not None:
                data = real_weights(tensor, axis)
                tensors[key] = replace(tensor, dtype=data.dtype, data=data, quantization=None)
                continue
            place = axis % len(tensor.shape) if tensor.shape else axis
            if tensor.quantization.channels > 1 and axes.setdefault(key, place) != place:
                raise FerryError(f"another node has the scales of {tensor.name!r} on another axis")
            tensors[key] = replace(tensor, quantization=replace(tensor.quantization, axis=axis))
