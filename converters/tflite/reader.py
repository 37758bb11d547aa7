"""The `.tflite` flatbuffer, schema version 3."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Final

from onnx_ferry.converters.flatbuffer import Table, named
from onnx_ferry.converters.limits import ELEMENTS_PER_BYTE, SPARE_ELEMENTS, check_nesting
from onnx_ferry.converters.source import (
    Obstacle,
    SourceGraph,
    SourceModel,
    SourceNode,
    SourceTensor,
    TensorKey,
    unhandled,
)
from onnx_ferry.converters.tflite import flex, schema
from onnx_ferry.converters.tflite.complex_numbers import in_parts
from onnx_ferry.converters.tflite.custom_options import read_custom_options
from onnx_ferry.converters.tflite.metadata import TfliteModel, with_metadata
from onnx_ferry.converters.tflite.state import STATE_INPUTS, Evaluate, with_explicit_state
from onnx_ferry.converters.tflite.tensors import Tensor, block_scales, read_tensor
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import unique_name

_Port = tuple[str, TensorKey]
_SYMMETRIC_LAYERS: Final = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_READERS_OF_BLOCKS: Final = {"DEQUANTIZE": 0, "EMBEDDING_LOOKUP": 1, "FULLY_CONNECTED": 1}
_ADVICE: Final = {  # By the start of a custom operator's name.
    "edgetpu-custom-op": "it is compiled for an Edge TPU; start from the file before that step",
    "ethos-u": "it is compiled for an Ethos-U by Vela; start from the file before that step",
}


def read(data: bytes, evaluate: Evaluate, signature: str | None = None) -> SourceModel:
    """The model of one signature; by default, that of the first subgraph, which LiteRT runs."""
    file = _File(data)
    entries = {entry["name"]: entry for entry in reversed(file.signatures)}
    main = (entry for entry in file.signatures if entry["subgraph"] == 0)
    entry: Mapping[str, Any] = next(main, {}) if signature is None else entries[signature]
    graph = stored = _with_ports(file.graph(index := entry.get("subgraph", 0)), entry)
    obstacles = [*file.obstacles, *_advice(graph), *_ignored_zero_points(graph)]
    obstacles += flex.misplaced_lists(graph)
    obstacles += _misplaced_blocks(graph)
    try:
        graph = in_parts(with_explicit_state(graph, evaluate))
    except FerryError as error:
        obstacles.append(Obstacle(str(error)))
    readers = {name: partial(read, data, evaluate, name) for name in reversed(entries)}
    source = TfliteModel(
        str(schema.VERSION), graph, obstacles, signatures=readers, signature=entry.get("name", "")
    )
    return with_metadata(source, data, stored, index)


class _File:
    """Reads subgraphs on demand. They share one table of tensors, keyed by subgraph and number."""

    def __init__(self, data: bytes) -> None:
        root = Table.root(data).record(schema.MODEL)
        if root["version"] != schema.VERSION:
            raise FerryError(f"has schema version {root['version']}; only {schema.VERSION} is read")
        self._subgraphs: list[Table] = root["subgraphs"]
        self._buffers: list[Table] = root["buffers"]
        self._operators = [_operator_name(**x.record(schema.OPERATOR_CODE)) for x in root["codes"]]
        self._room = ELEMENTS_PER_BYTE * len(data) + SPARE_ELEMENTS
        self._tensors: dict[TensorKey, SourceTensor] = {}
        self._names: Counter[str] = Counter()
        self.signatures = [table.record(schema.SIGNATURE) for table in root["signatures"]]
        self.obstacles: list[Obstacle] = []

    def graph(self, index: int, depth: int = 0) -> SourceGraph:
        if not 0 <= index < len(self._subgraphs):
            raise FerryError(f"refers to subgraph {index}, but has {len(self._subgraphs)}")
        check_nesting(depth)
        fields = self._subgraphs[index].record(schema.SUBGRAPH)
        key_of = partial(self._tensor, index, fields["tensors"])
        inputs, outputs = (
            [(self._tensors[key].name, key) for key in map(key_of, fields[side])]
            for side in ("inputs", "outputs")
        )
        nodes = []
        for number, table in enumerate(fields["operators"]):
            with located(f"operator {number} of subgraph {index}"):
                operator = table.record(schema.OPERATOR)
                op = named("operator code", operator["code"], self._operators)
                attributes, unread = _options(op, table, operator)
                if op not in flex.RULES:
                    _gather_geometry(attributes)
                operands = [None if item == -1 else key_of(item) for item in operator["inputs"]]
                while op not in STATE_INPUTS and operands[-1:] == [None]:
                    operands.pop()
                if op not in STATE_INPUTS and op in schema.OPERATORS and None in operands:
                    raise FerryError(f"{op} lacks its input {operands.index(None)}")
                results = [key_of(item) for item in operator["outputs"]]
                if inner := [self._tensors[key_of(item)] for item in operator["intermediates"]]:
                    attributes["intermediates"] = inner
            for role in [role for role in attributes if role.endswith("_graph")]:
                attributes[role] = self.graph(attributes[role], depth + 1)
            if "combiner" in attributes:  # The runtime looks only at its operator.
                body = self.graph(attributes["combiner"], depth + 1)
                attributes["combiner"] = " and ".join(node.op for node in body.nodes)
            name = self._tensors[results[0]].name if results else f"operator_{number}"
            nodes.append(SourceNode(op, name, operands, results, attributes))
            self.obstacles += unhandled(nodes[-1], unread)
        return SourceGraph(fields["name"], inputs, outputs, nodes, self._tensors)

    def _tensor(self, subgraph: int, tables: Sequence[Table], index: int) -> TensorKey:
        if not 0 <= index < len(tables):
            raise FerryError(f"refers to tensor {index}, but has {len(tables)} tensors")
        key = (str(subgraph), index)
        if key in self._tensors:
            return key
        with located(f"tensor {index}"):
            fields = tables[index].record(schema.TENSOR)
        name = unique_name(fields["name"] or f"tensor_{index}", self._names)
        try:
            tensor = read_tensor(fields, name, self._buffers, self._room, tables)
        except FerryError as error:
            self.obstacles.append(Obstacle(f"tensor {name!r}: {error}", [key]))
            tensor = Tensor(name)
        if tensor.sparse and tensor.data is not None:
            self._room -= tensor.data.size
        self._tensors[key] = replace(tensor, variable=name) if fields["is_variable"] else tensor
        return key


def _options(op: str, table: Table, operator: Mapping[str, Any]) -> schema.Options:
    if op in schema.OPERATORS:
        return schema.read_options(op, operator)
    custom = operator["custom"]
    if operator["custom_offset"] > 1:
        custom = table.bytes_at(operator["custom_offset"], operator["custom_size"])
    read_options = flex.read_options if op in flex.RULES else read_custom_options
    return read_options(op, custom.tobytes())


def _gather_geometry(options: dict[str, Any]) -> None:
    """`padding`, `stride_h`, `stride_w` and so on become one option, as our layers take them."""
    if "padding" in options:
        options["geometry"] = geometry = {"padding": options.pop("padding")}
        for name, stem in schema.GEOMETRY_FIELDS.items():
            if keys := [key for axis in "dhw" if (key := f"{stem}_{axis}") in options]:
                geometry[name] = [options.pop(key) for key in keys]


def _operator_name(short_code: int, custom: str, version: int, code: int) -> str:
    code = max(code, short_code)
    name = schema.OPERATORS[code] if 0 <= code < len(schema.OPERATORS) else f"builtin {code}"
    if name != "CUSTOM":
        return name
    return f"custom {custom}" if custom in schema.OPERATORS or not custom else custom


def _with_ports(graph: SourceGraph, signature: Mapping[str, Any]) -> SourceGraph:
    """With the signature's names, each used once, and a symbol for each free size of an input."""
    uses: Counter[str] = Counter()

    def aliased(ports: Sequence[_Port], side: str) -> Iterator[_Port]:
        aliases: dict[TensorKey, list[str]] = {}
        for port in (table.fields(schema.PORT) for table in signature.get(side, ())):
            tensor = (str(signature["subgraph"]), port["tensor"])
            aliases.setdefault(tensor, []).append(port["name"])
        for name, key in ports:
            alias = aliases[key].pop(0) if aliases.get(key) else ""
            yield unique_name(alias or name, uses), key

    inputs, outputs = [*aliased(graph.inputs, "inputs")], [*aliased(graph.outputs, "outputs")]
    tensors = dict(graph.tensors)
    for name, key in inputs:
        sizes = enumerate(tensors[key].shape or ())
        shape = tuple(f"{name}_{axis}" if size is None else size for axis, size in sizes)
        tensors[key] = replace(tensors[key], shape=shape, data=None)
    return replace(graph, inputs=inputs, outputs=outputs, tensors=tensors)


def _advice(graph: SourceGraph) -> Iterator[Obstacle]:
    for start, advice in _ADVICE.items():
        if nodes := [node for node in graph.all_nodes() if node.op.startswith(start)]:
            yield Obstacle(advice, [key for node in nodes for key in node.outputs])


def _misplaced_blocks(graph: SourceGraph) -> Iterator[Obstacle]:
    """Any other rule would take such weights for plain integers."""
    for node in graph.all_nodes():
        for place, x in enumerate(graph.tensor(key or "") for key in node.inputs):
            if block_scales(x) is not None and _READERS_OF_BLOCKS.get(node.op) != place:
                reason = f"{x.name!r} is quantized in blocks, which this operator can't read"
                yield Obstacle(f"{node}: {reason}", node.outputs)


def _ignored_zero_points(graph: SourceGraph) -> Iterator[Obstacle]:
    """LiteRT's back ends drop, apply or reject these, so the file has no one meaning."""
    for node in graph.all_nodes():
        if node.op in _SYMMETRIC_LAYERS and len(node.inputs) > 1 and node.outputs:
            weights, y = (graph.tensor(key or "") for key in (node.inputs[1], node.outputs[0]))
            stated = weights.quantization
            if not stated or stated.dtype.kind == "u" or not y.quantization:
                continue
            if stated.zero_points.any() and (node.op != "FULLY_CONNECTED" or stated.channels > 1):
                reason = f"the weights {weights.name!r} have a zero point, which LiteRT ignores"
                yield Obstacle(f"{node}: {reason}", node.outputs)
