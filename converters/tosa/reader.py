"""From a `.tosa` file to a source model."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from onnx_ferry.converters.flatbuffer import Table
from onnx_ferry.converters.limits import check_nesting
from onnx_ferry.converters.scopes import close_main
from onnx_ferry.converters.source import (
    Obstacle,
    SourceGraph,
    SourceModel,
    SourceNode,
    TensorKey,
    unhandled,
)
from onnx_ferry.converters.tosa import schema
from onnx_ferry.converters.tosa.signatures import check_signature
from onnx_ferry.converters.tosa.tensors import TosaTensor, read_shape, read_tensor
from onnx_ferry.errors import FerryError, located

_KNOWN_FEATURES: Final = 0b111  # Each of these shows again in the type or attribute that needs it.


def read(data: bytes, path: Path) -> SourceModel:
    root = Table.root(data).record(schema.GRAPH)
    version = _version(root["version"])
    if root["compatibility"] and root["compatibility"].scalar(1, "u64") & ~_KNOWN_FEATURES:
        raise FerryError(f"this TOSA {version} file needs features of a later serializer")
    reader = _Reader(root["regions"])
    graph = reader.graph(reader.main, {}, depth=0)
    return SourceModel(version, close_main(graph), reader.obstacles())


def _version(table: Table | None) -> str:
    """Checked before all else, because other versions give the same codes other meanings."""
    if table is None:
        raise FerryError("the file states no TOSA version")
    major, minor, patch, draft = table.record(schema.VERSION).values()
    version = f"{major}.{minor}.{patch}{'-draft' * draft}"
    if (major, minor) != (1, 0) and version != "1.1.0-draft":
        raise FerryError(f"this is TOSA {version}; only 1.0.x and 1.1.0-draft are read")
    return version


class _Reader:
    """Reads the main block, and those that its control flow names."""

    def __init__(self, regions: list[Table]) -> None:
        records = [region.record(schema.REGION) for region in regions]
        if not records or not records[0]["blocks"]:
            raise FerryError("the file holds no graph")
        # A name stands for a region's first block, or else for the block of that name.
        self._blocks: dict[str, Table] = {
            **{block.string(0): block for region in records for block in region["blocks"]},
            **{region["name"]: region["blocks"][0] for region in records if region["blocks"]},
        }
        self.main: Table = self._blocks.get("main", records[0]["blocks"][0])
        self._expanded: set[Table] = set()
        self._unsupported: dict[str, list[TosaTensor]] = {}
        self._invalid: list[Obstacle] = []

    def obstacles(self) -> list[Obstacle]:
        unsupported = [
            Obstacle(
                f"unsupported element type {element}{', a float8' * element.startswith('FP8')} "
                f"(tensor {tensors[0].name!r})",
                _keys(tensors),
            )
            for element, tensors in self._unsupported.items()
        ]
        return unsupported + self._invalid

    def graph(self, table: Table, outer: Mapping[TensorKey, TosaTensor], depth: int) -> SourceGraph:
        block = table.record(schema.BLOCK)
        declared = [read_tensor(tensor) for tensor in block["tensors"]]
        declared += map(read_shape, block["shapes"])
        own: dict[TensorKey, TosaTensor] = {}
        for tensor in declared:
            if own.setdefault(tensor.name, tensor) is not tensor:
                raise FerryError(f"block {block['name']!r} declares {tensor.name!r} twice")
            if tensor.dtype is None:
                self._unsupported.setdefault(tensor.element, []).append(tensor)
        tensors = ChainMap(own, outer) if outer else own  # type: ignore[arg-type]
        nodes = [
            self._node(operator, f"{block['name']}#{index}", tensors, depth)
            for index, operator in enumerate(block["operators"])
        ]
        inputs, outputs = ([(name, name) for name in block[side]] for side in ("inputs", "outputs"))
        with located(f"block {block['name']!r}"):
            _check_declared(block["inputs"] + block["outputs"], tensors)
        return SourceGraph(block["name"], inputs, outputs, nodes, tensors)

    def _node(
        self, table: Table, place: str, tensors: Mapping[TensorKey, TosaTensor], depth: int
    ) -> SourceNode:
        fields = table.record(schema.OPERATOR)
        op = schema.name_of(fields["op"], schema.OPERATORS)
        inputs, outputs = fields["inputs"], fields["outputs"]
        own = fields["attribute"] if fields["attribute_type"] == fields["op"] else None
        layout = schema.ATTRIBUTES.get(op, "")
        attributes = _with_names(own.fields(layout)) if own else {}
        if op == "CUSTOM":  # No rule has this name, so the refusal lists it.
            op = f"CUSTOM {attributes.get('operator_name', '')!r}"
        elif op == "VARIABLE":  # The tensor says all that the declaration does.
            inputs = outputs = []
        node = SourceNode(op, outputs[0] if outputs else place, inputs, outputs, attributes)
        self._invalid += unhandled(node, own.unhandled(layout) if own else [])
        with located(node):
            _check_declared(inputs + outputs, tensors)
            for role in [role for role in attributes if role.endswith("_graph")]:
                attributes[role] = self._body(attributes[role], tensors, depth + 1)
        try:
            check_signature(op, [tensors[x] for x in inputs], [tensors[y] for y in outputs])
        except FerryError as error:
            if all(tensors[name].dtype is not None for name in inputs + outputs):
                results = _keys([tensors[y] for y in outputs])
                self._invalid.append(Obstacle(f"{node}: {error}", results))
        return node

    def _body(self, name: str, outer: Mapping[TensorKey, TosaTensor], depth: int) -> SourceGraph:
        table = self._blocks.get(name)
        if table is None:
            raise FerryError(f"the file has no block {name!r}")
        check_nesting(depth)
        # Blocks that use a block twice, and are used twice, could double the graph at each level.
        if table in self._expanded:
            raise FerryError(f"block {name!r} holds control flow and is used more than once")
        body = self.graph(table, outer, depth)
        if any(node.op in ("COND_IF", "WHILE_LOOP") for node in body.nodes):
            self._expanded.add(table)
        return body


def _keys(tensors: list[TosaTensor]) -> list[str]:
    """Empty if one is a variable, whose writes get keys of their own later."""
    return [] if any(x.variable for x in tensors) else [x.name for x in tensors]


def _with_names(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: schema.name_of(value, names) if (names := schema.ENUMERATIONS.get(name)) else value
        for name, value in attributes.items()
    }


def _check_declared(names: list[str], tensors: Mapping[TensorKey, TosaTensor]) -> None:
    for name in names:
        if name not in tensors:
            raise FerryError(f"the tensor {name!r} is not declared")
