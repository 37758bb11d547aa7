"""From a graph of TOSA's operators to the flatbuffer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.flatbuffer_writer import Record, serialize
from onnx_ferry.converters.tosa import schema
from onnx_ferry.converters.tosa.tensors import pack
from onnx_ferry.converters.tosa.writer.elements import element_of
from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.rewriting.inspection import captured_by, shape_of
from onnx_ferry.graphs.state import next_name
from onnx_ferry.graphs.types.tensor_type import Array

_VERSION: Final = {"major": 1, "minor": 0, "patch": 0, "draft": False}
_SHARED_BYTES: Final = 1024  # Equal constants up to this size are stored once.


def emit(graph: ir.Graph, state: Mapping[str | None, Array]) -> bytes:
    """Each input that has a first `state` is a variable, which the output `<name>_next` sets."""
    variables = {x.name: x for x in graph.inputs if x.name in state}
    updates = {next_name(name): x for name, x in variables.items()}
    regions: list[Record] = []
    names = Counter({x.name or "" for x in (*graph.inputs, *graph.outputs)} | {"main"})
    main = _Block("main", regions, names, ports={*graph.inputs, *graph.outputs})
    inputs = [main.declare(x) for x in graph.inputs if x.name not in state]
    stores = {x: main.variable(x, state[name]) for name, x in variables.items()}
    main.add_nodes(graph)
    outputs = []
    for y in graph.outputs:
        if y.name in updates:
            main.operator("IDENTITY", [main.name_of(y)], [stores[updates[y.name]]])
        else:
            outputs.append(main.name_of(y))
    main.close(inputs, outputs)
    fields = {"version": Record(schema.VERSION, _VERSION), "regions": regions[::-1]}
    return serialize(Record(schema.GRAPH, fields), b"TOSA")


class _Block:
    """One graph's tables. It has a copy of each constant, and is passed all else that it reads."""

    def __init__(
        self, name: str, regions: list[Record], names: Counter[str], ports: set[ir.Value]
    ) -> None:
        self._name, self._regions, self._taken, self._ports = name, regions, names, ports
        self._names: dict[object, str] = {}
        self._tables: dict[str, list[Record]] = {"operators": [], "tensors": [], "shapes": []}

    def add_nodes(self, graph: ir.Graph) -> None:
        for node in graph:
            captured = [x for x in dict.fromkeys(captured_by(node)) if not x.is_initializer()]
            inputs = [self.name_of(x) for x in (*node.inputs, *captured) if x is not None]
            outputs = [self.declare(y) for y in node.outputs]
            carried = captured if node.op_type == "WHILE_LOOP" else []
            attributes = {
                role: self._body(item.value, captured, carried if role == "body_graph" else [])
                if item.type == ir.AttributeType.GRAPH
                else item.value
                for role, item in node.attributes.items()
            }
            # Identity is the one standard operator that is left.
            self.operator(
                node.op_type.upper(), inputs, [*outputs, *map(self._tensor, carried)], attributes
            )

    def operator(
        self,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any] = {},
    ) -> None:
        code = schema.OPERATORS.index(name)
        values = {
            key: schema.ENUMERATIONS[key].index(value) if key in schema.ENUMERATIONS else value
            for key, value in attributes.items()
        }
        table = Record(schema.ATTRIBUTES.get(name, ""), values)
        fields = {"op": code, "attribute_type": code, "attribute": table}
        fields |= {"inputs": inputs, "outputs": outputs}
        self._tables["operators"].append(Record(schema.OPERATOR, fields))

    def declare(self, value: ir.Value) -> str:
        self._names[value] = self._tensor(value, value.name if value in self._ports else None)
        return self._names[value]

    def variable(self, value: ir.Value, initial: Array) -> str:
        """The variable's name. `value` is what it holds as a run begins."""
        data = pack(initial, element_of(value))
        store = self._tensor(value, value.name, data=data, variable=True, variable_name=value.name)
        self._names[value] = self._tensor(value)
        self.operator("IDENTITY", [store], [self._names[value]])
        return store

    def name_of(self, value: ir.Value) -> str:
        return self._names[value] if value in self._names else self._constant(value)

    def close(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        fields = {"name": self._name, **self._tables, "inputs": inputs, "outputs": outputs}
        region = {"name": self._name, "blocks": [Record(schema.BLOCK, fields)]}
        self._regions.append(Record(schema.REGION, region))

    def _body(self, graph: ir.Graph, taken: Sequence[ir.Value], given: Sequence[ir.Value]) -> str:
        name = unique_name(graph.name or "body", self._taken)
        block = _Block(name, self._regions, self._taken, set())
        inputs = [block.declare(x) for x in (*graph.inputs, *taken)]
        block.add_nodes(graph)
        outputs = [block.name_of(y) for y in graph.outputs]
        for x in given:
            outputs.append(block._tensor(x))
            block.operator("IDENTITY", [block.name_of(x)], outputs[-1:])
        block.close(inputs, outputs)
        return name

    def _constant(self, value: ir.Value) -> str:
        assert value.const_value is not None
        element, shape = element_of(value), shape_of(value)
        data = pack(value.const_value.numpy(), element)
        key = (element, shape, data.tobytes()) if data.size < _SHARED_BYTES else value
        if key in self._names:
            return self._names[key]
        if element == "SHAPE":
            name = unique_name("shape", self._taken)
            fields = {"name": name, "rank": value.const_value.size, "data": data}
            self._tables["shapes"].append(Record(schema.SHAPE, fields))
        else:
            name = self._tensor(value, data=data)
        self.operator("CONST_SHAPE" if element == "SHAPE" else "CONST", [], [name])
        self._names[value] = self._names[key] = name
        return name

    def _tensor(self, like: ir.Value, name: str | None = None, **fields: Any) -> str:
        name = name or unique_name(like.name or "tensor", self._taken)
        code = schema.ELEMENTS.index(element_of(like))
        fields |= {"name": name, "shape": np.array(shape_of(like)), "type": code}
        self._tables["tensors"].append(Record(schema.TENSOR, fields))
        return name
