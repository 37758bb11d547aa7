"""From a graph of builtin operators to the flatbuffer."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.flatbuffer_writer import Record, serialize
from onnx_ferry.converters.tflite import schema
from onnx_ferry.converters.tflite.metadata import ENTRY
from onnx_ferry.converters.tflite.state import STATE_INPUTS
from onnx_ferry.converters.tflite.tensors import pack
from onnx_ferry.converters.tflite.writer import versions
from onnx_ferry.converters.tflite.writer.carrying import Carried, with_archive
from onnx_ferry.converters.tflite.writer.instructions import (
    ELEMENT_KEY,
    OPTIONS_KEY,
    STORED_SHAPE_KEY,
)
from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.rewriting.inspection import captured_by, original, tensor_type_of
from onnx_ferry.graphs.state import next_name, updates_of
from onnx_ferry.graphs.types.quantization import QUANTIZATION_KEY, Quantization
from onnx_ferry.graphs.types.tensor_type import Array, as_array, type_name

_LAST_SHORT_CODE: Final = 127
_HANDLE: Final = versions.Tensor("resource", (), 0)


def ports_of(graph: ir.Graph, state: Collection[str | None]) -> dict[str, list[ir.Value]]:
    """The file's "inputs" and "outputs", among which no variable is."""
    updates = updates_of(state)
    return {
        "inputs": [x for x in graph.inputs if x.name not in state],
        "outputs": [y for y in graph.outputs if y.name in state or y.name not in updates],
    }


def emit(graph: ir.Graph, state: Mapping[str | None, Array], carried: Carried) -> bytes:
    """Each input that has a first `state` is a variable, which the output `<name>_next` sets."""
    file = _File({x.name or "" for x in (*graph.inputs, *graph.outputs)})
    main = file.subgraph("main", ports={*graph.inputs, *graph.outputs})
    changed = {x for node in graph for x in _changed_in_place(node)}
    variables = {x: state[x.name] for x in graph.inputs if x.name in state and x not in changed}
    ports, updates = ports_of(graph, state), {y.name: y for y in graph.outputs}
    inputs = [main.tensor(x) for x in ports["inputs"]]
    for x in changed.intersection(graph.inputs):
        main.declare(x, is_variable=True)
    if variables:
        first = file.subgraph("initialize")
        main.operator("CALL_ONCE", [], [], {"body_graph": first.index})
        for x, contents in variables.items():
            first.operator("ASSIGN_VARIABLE", [first.handle(x), first.declare(x, contents)], [])
    handles = {x: main.handle(x) for x in variables}
    for x, handle in handles.items():
        main.operator("READ_VARIABLE", [handle], [main.tensor(x)])
    main.add_nodes(graph)
    for x, handle in handles.items():
        main.operator("ASSIGN_VARIABLE", [handle, main.tensor(updates[next_name(x.name)])], [])
    main.close(inputs, [main.tensor(y) for y in ports["outputs"]])
    signature = {
        side: [Record(schema.PORT, {"name": x.name, "tensor": main.tensor(x)}) for x in values]
        for side, values in ports.items()
    }
    named = Record(schema.SIGNATURE, {**signature, "name": carried.signature})
    data = file.finish(named, carried.metadata)
    return data if carried.files is None else with_archive(data, carried.files)


class _File:
    """What the subgraphs share. Equal constants have one buffer."""

    def __init__(self, port_names: set[str]) -> None:
        self.names = Counter(port_names)
        self._subgraphs: list[_Subgraph] = []
        self._codes: dict[tuple[str, int], int] = {}
        self._buffers = [Record(schema.BUFFER, {})]
        self._stored: dict[bytes, int] = {}

    def subgraph(self, name: str, ports: set[ir.Value] | None = None) -> "_Subgraph":
        self._subgraphs.append(_Subgraph(self, len(self._subgraphs), name, ports or set()))
        return self._subgraphs[-1]

    def code(self, name: str, version: int) -> int:
        return self._codes.setdefault((name, version), len(self._codes))

    def buffer(self, data: Array) -> int:
        index = self._stored.setdefault(hashlib.sha256(data.data).digest(), len(self._buffers))
        if index == len(self._buffers):
            self._buffers.append(Record(schema.BUFFER, {"data": data}))
        return index

    def finish(self, signature: Record, metadata: bytes | None) -> bytes:
        numbered = ((schema.OPERATORS.index(name), version) for name, version in self._codes)
        codes = [
            {"short_code": min(code, _LAST_SHORT_CODE), "version": version, "code": code}
            for code, version in numbered
        ]
        fields = {
            "buffers": self._buffers,  # A flatbuffer grows backwards, so these end the file.
            "version": schema.VERSION,
            "codes": [Record(schema.OPERATOR_CODE, code) for code in codes],
            "subgraphs": [Record(schema.SUBGRAPH, x.fields) for x in self._subgraphs],
            "signatures": [signature],
        }
        if metadata is not None:
            entry = {"name": ENTRY, "buffer": self.buffer(np.frombuffer(metadata, np.uint8))}
            fields["metadata"] = [Record(schema.METADATA, entry)]
        return serialize(Record(schema.WRITTEN_MODEL, fields), b"TFL3")


class _Subgraph:
    """It has a tensor for each constant that it reads, and is passed all else."""

    def __init__(self, file: _File, index: int, name: str, ports: set[ir.Value]) -> None:
        self._file, self.index, self._ports = file, index, ports
        self._numbers: dict[ir.Value, int] = {}
        self._kinds: list[versions.Tensor] = []
        self.fields: dict[str, Any] = {"name": name, "tensors": [], "operators": []}
        self.close([], [])

    def close(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self.fields |= {"inputs": inputs, "outputs": outputs}

    def add_nodes(self, graph: ir.Graph) -> None:
        for node in graph:
            if not node.domain:  # The Identity that gives a variable its next value.
                self._numbers[node.outputs[0]] = self.tensor(original(node.outputs[0]))
                continue
            captured = [x for x in dict.fromkeys(captured_by(node)) if not x.is_initializer()]
            inputs = [-1 if x is None else self.tensor(x) for x in (*node.inputs, *captured)]
            inputs += [-1] * (node.meta[OPTIONS_KEY].get("input_count", 0) - len(inputs))
            changed = _changed_in_place(node)
            given = len(node.outputs) - len(changed)
            self._numbers |= zip(node.outputs[given:], map(self.tensor, changed), strict=True)
            outputs = [self.tensor(y) for y in node.outputs[:given]]
            carried = captured if node.op_type == "WHILE" else []
            outputs += [self._like(x) for x in carried]
            bodies = {
                role: self._body(item.value, captured, carried if role == "body_graph" else [])
                for role, item in node.attributes.items()
            }
            self.operator(node.op_type, inputs, outputs, {**node.meta[OPTIONS_KEY], **bodies})

    def operator(
        self,
        name: str,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Mapping[str, Any] = {},
    ) -> None:
        given = [self._kinds[index] for index in inputs if index >= 0]
        version = versions.version(
            name, given, self._kinds[outputs[0]] if outputs else None, options
        )
        fields = {"code": self._file.code(name, version), "inputs": inputs, "outputs": outputs}
        if inner := options.get("intermediates"):
            fields["intermediates"] = [
                self._add(x.name, type_name(x.dtype), x.stored_shape, x.quantization) for x in inner
            ]
        fields |= schema.options_table(name, options)
        self.fields["operators"].append(Record(schema.OPERATOR, fields))

    def tensor(self, value: ir.Value) -> int:
        if value not in self._numbers:
            stored = value.const_value if value.is_initializer() else None
            self.declare(value, None if stored is None else as_array(stored.numpy()))
        return self._numbers[value]

    def declare(self, value: ir.Value, contents: Array | None = None, **fields: Any) -> int:
        if contents is not None:
            fields["buffer"] = self._file.buffer(pack(contents, _element(value)))
        self._numbers[value] = self._like(value, **fields)
        if value in self._ports:
            self.fields["tensors"][-1].fields["name"] = value.name
        return self._numbers[value]

    def handle(self, variable: ir.Value) -> int:
        handle = self._add(f"{variable.name}/handle", *_HANDLE[:2])
        self.operator("VAR_HANDLE", [], [handle], {"container": "", "name": variable.name})
        return handle

    def _body(self, graph: ir.Graph, taken: Sequence[ir.Value], given: Sequence[ir.Value]) -> int:
        body = self._file.subgraph(graph.name or "body")
        inputs = [body.tensor(x) for x in (*graph.inputs, *taken)]
        body.add_nodes(graph)
        body.close(inputs, [body.tensor(y) for y in (*graph.outputs, *given)])
        return body.index

    def _like(self, value: ir.Value, **fields: Any) -> int:
        shape, record = tensor_type_of(value).shape or (), value.meta.get(QUANTIZATION_KEY)
        stored = value.meta.get(STORED_SHAPE_KEY, ())
        return self._add(value.name or "tensor", _element(value), shape, record, stored, **fields)

    def _add(
        self,
        name: str,
        element: str,
        shape: Sequence[Any],
        record: Quantization | None = None,
        stored: Sequence[int] = (),
        **fields: Any,
    ) -> int:
        """A size that is known only at run time starts as the `stored` one, or else as 1."""
        signature = np.array([size if isinstance(size, int) else -1 for size in shape], np.int32)
        first = np.where(signature < 0, stored if len(stored) == len(shape) else 1, signature)
        fields |= {"name": unique_name(name, self._file.names), "has_rank": True}
        fields |= {"type": schema.ELEMENTS.index(element), "shape": first}
        if -1 in signature:
            fields["signature"] = signature
        if record:
            scales, zeros = np.broadcast_arrays(record.scales, record.zero_points)
            axis = record.axis % len(shape) if record.channels > 1 else 0
            stated = {"scales": scales, "zeros": zeros, "axis": axis}
            fields["quantization"] = Record(schema.QUANTIZATION, stated)
        self.fields["tensors"].append(Record(schema.TENSOR, fields))
        self._kinds.append(versions.Tensor(element, tuple(shape), record.channels if record else 0))
        return len(self._kinds) - 1


def _changed_in_place(node: ir.Node) -> list[ir.Value]:
    """A recurrent layer's state. The node's last outputs stand for these same tensors."""
    return [x for x in node.inputs[STATE_INPUTS.get(node.op_type, slice(0))] if x and node.domain]


def _element(value: ir.Value) -> str:
    return str(value.meta.get(ELEMENT_KEY) or type_name(tensor_type_of(value).dtype))
