"""Turns every kind of state into the variables that `scopes` makes inputs and outputs of.

Streaming models reach a variable through a handle, and fill it in a subgraph that runs once.
Recurrent layers change some of their inputs in place. A random operator with seeds counts its
draws. A hash table, filled once too, is constant.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Final, TypeAlias

import numpy as np

from onnx_ferry.converters.limits import SPARE_ELEMENTS
from onnx_ferry.converters.scopes import close_main
from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor, TensorKey
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.types.tensor_type import Array

Evaluate: TypeAlias = Callable[[SourceGraph], Sequence[Array | None]]
"""Gives the outputs of a graph without inputs, where they are constants."""
_Handles: TypeAlias = Mapping[TensorKey | None, str]

STATE_INPUTS: Final = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": slice(35, 39),
    "BIDIRECTIONAL_SEQUENCE_RNN": slice(4, 9, 4),
    "LSTM": slice(18, 20),
    "RNN": slice(4, 5),
    "SVDF": slice(4, 5),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": slice(18, 20),
    "UNIDIRECTIONAL_SEQUENCE_RNN": slice(4, 5),
}
"""The inputs that an operator changes. Its rule gives their new values as further results."""
_ON_HANDLES: Final = {
    *("ASSIGN_VARIABLE", "READ_VARIABLE"),
    *("HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"),
}
_MOST_ZEROS: Final = 64 * SPARE_ELEMENTS


def with_explicit_state(graph: SourceGraph, evaluate: Evaluate) -> SourceGraph:
    state = _State(graph, evaluate)
    resolved = state.resolved(graph, {})
    used = {key for node in resolved.all_nodes() for key in (*node.inputs, *node.outputs)}
    uses = Counter(name for name, _ in (*graph.inputs, *graph.outputs))
    inputs, room = {key: name for name, key in graph.inputs}, _MOST_ZEROS
    for key, tensor in list(state.tensors.items()):
        if tensor.variable is None:
            continue
        if key in inputs or key not in used:  # An input keeps its name, and has no default.
            state.tensors[key] = replace(tensor, variable=inputs.get(key) if key in used else None)
            continue
        if tensor.data is None:
            zeros = _zeros(tensor, room)
            tensor, room = replace(tensor, data=zeros), room - zeros.size
        state.tensors[key] = replace(tensor, variable=unique_name(tensor.variable or "", uses))
    return close_main(resolved)


class _State:
    def __init__(self, graph: SourceGraph, evaluate: Evaluate) -> None:
        self.tensors = dict(graph.tensors)
        self._evaluate = evaluate

    def resolved(self, graph: SourceGraph, arguments: _Handles) -> SourceGraph:
        """`graph` with no handle in it. `arguments` names those among its inputs."""
        handles, nodes = dict(arguments), []
        for node in graph.nodes:
            with located(node):
                if node.op in ("VAR_HANDLE", "HASHTABLE"):
                    name = "/".join(str(part) for part in node.attributes.values() if part != "")
                    handles |= dict.fromkeys(node.outputs, name or node.name)
                elif node.op == "CALL_ONCE":
                    self._initialize(node.attributes["body_graph"])
                elif node.op in _ON_HANDLES:
                    nodes.append(self._access(node, handles))
                elif node.attributes.get("seed") or node.attributes.get("seed2"):
                    nodes.append(self._counting(node))
                else:
                    nodes.append(self._without_handles(node, handles))
        inputs, outputs = (
            [(name, key) for name, key in ports if key not in handles]
            for ports in (graph.inputs, graph.outputs)
        )
        return SourceGraph(graph.name, inputs, outputs, nodes, self.tensors)

    def _access(self, node: SourceNode, handles: _Handles) -> SourceNode:
        if not node.inputs or node.inputs[0] not in handles:
            raise FerryError("its first input must be the handle of a variable or table")
        name, operands = handles[node.inputs[0]], node.inputs[1:]
        table: list[TensorKey] = [(f"table {name}", part) for part in (0, 1)]
        keys = table if node.op.startswith("HASHTABLE") else [name]
        writes = node.op in ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")
        if writes or node.op == "READ_VARIABLE":
            for key, seen in zip(keys, operands if writes else node.outputs, strict=False):
                if seen is not None and key not in self.tensors:
                    variable = name if key == name else None
                    tensor = replace(self.tensors[seen], name=name, data=None, variable=variable)
                    self.tensors[key] = tensor
        if writes:
            return replace(node, inputs=operands, outputs=keys)
        return replace(node, inputs=[*keys, *operands])

    def _counting(self, node: SourceNode) -> SourceNode:
        name, key = f"{node.name}/draws", (f"draws of {node.name}", 0)
        self.tensors[key] = SourceTensor(name, np.dtype(np.int64), (), variable=name)
        return replace(node, inputs=[*node.inputs, key], outputs=[*node.outputs, key])

    def _without_handles(
        self, node: SourceNode, handles: dict[TensorKey | None, str]
    ) -> SourceNode:
        """Bodies find a variable by its name, so a loop need not carry the handle."""
        bodies = {}
        for role, body in node.bodies.items():
            pairs = zip(body.inputs, node.inputs[node.op == "IF" :], strict=False)
            given: _Handles = {key: handles[x] for (_, key), x in pairs if x in handles}
            bodies[role] = self.resolved(body, given)
        if node.op == "WHILE":
            carried = zip(node.inputs, node.outputs, strict=False)
            handles |= {result: handles[x] for x, result in carried if x in handles}
        changed = node.inputs[STATE_INPUTS.get(node.op, slice(0))]
        if any(key is None or not self.tensors[key].variable for key in changed):
            raise FerryError("its state must be in tensors that are marked as variables")
        return replace(
            node,
            inputs=[key for key in node.inputs if not bodies or key not in handles],
            outputs=[key for key in (*node.outputs, *changed) if key and key not in handles],
            attributes={**node.attributes, **bodies},
        )

    def _initialize(self, body: SourceGraph) -> None:
        body = self.resolved(body, {})
        assigning = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")
        sources = {
            key: source
            for node in body.nodes
            if node.op in assigning
            for key, source in zip(node.outputs, node.inputs, strict=False)
            if source is not None
        }
        nodes = [node for node in body.nodes if node.op not in assigning]
        outputs = [("", source) for source in sources.values()]
        arrays = self._evaluate(replace(body, nodes=nodes, outputs=outputs))
        for key, array in zip(sources, arrays, strict=True):
            tensor = self.tensors[key]
            if array is None:
                raise FerryError(f"the first value of {tensor.name!r} must be a constant")
            self.tensors[key] = replace(tensor, data=array, dtype=array.dtype, shape=array.shape)


def _zeros(tensor: SourceTensor, room: int) -> Array:
    """As LiteRT resets a variable: only int8 starts at its zero point."""
    shape = tensor.stored_shape
    if tensor.dtype is None or tensor.dtype.kind not in "biuf" or np.prod(shape) > room:
        raise FerryError(f"can't make zeros for the variable {tensor.name!r} of shape {shape}")
    quantization = tensor.quantization
    zero = quantization.zero if quantization and tensor.dtype == np.int8 else 0
    return np.full(shape, zero, tensor.dtype)
