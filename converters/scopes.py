"""Rewrites blocks as pure functions, in which each tensor is written once.

A block may read the tensors of the blocks around it, and may write variables. Afterwards each
write makes a new tensor, and whatever a body shares with its surroundings is passed explicitly:

    node inputs, body inputs:    the file's, the variables written, the `captured` tensors
    node outputs, body outputs:  the file's, the variables written

The main graph takes every variable `v` as an input, and gives its last value as `v_next`.
"""

from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor, TensorKey
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import unique_name
from onnx_ferry.graphs.state import next_name


def close_main(graph: SourceGraph) -> SourceGraph:
    variables = {key: name for key in graph.tensors if (name := _variable(graph, key))}
    own_inputs = {key for _, key in graph.inputs}
    closed = _close(graph, [key for key in variables if key not in own_inputs], list(variables))
    names = [name for name, _ in graph.outputs] + [*map(next_name, variables.values())]
    uses: Counter[str] = Counter()  # A block may return one tensor twice.
    names = [unique_name(name, uses) for name in names]
    initial = {
        key: replace(graph.tensors[key], data=None, default=graph.tensors[key].data)
        for key in variables
    }
    return replace(
        closed,
        inputs=[(variables.get(key, name), key) for name, key in closed.inputs],
        outputs=list(zip(names, [key for _, key in closed.outputs], strict=True)),
        tensors={**closed.tensors, **initial},
    )


def _close(
    graph: SourceGraph, taken: Sequence[TensorKey], given: Sequence[TensorKey]
) -> SourceGraph:
    """`graph` with the further inputs `taken` and outputs `given`."""
    versions: dict[TensorKey, SourceTensor] = {}  # Numbered, which the readers' keys are not.
    latest: dict[TensorKey | None, TensorKey] = {}

    def write(key: TensorKey) -> TensorKey:
        if not _variable(graph, key):
            return key
        latest[key] = len(versions)
        versions[latest[key]] = graph.tensors[key]
        return latest[key]

    nodes = []
    for node in map(_pass_explicitly, graph.nodes):
        inputs = [latest.get(key, key) for key in node.inputs]
        nodes.append(replace(node, inputs=inputs, outputs=[write(key) for key in node.outputs]))
    outputs = [*graph.outputs, *((str(key), key) for key in given)]
    return SourceGraph(
        graph.name,
        [*graph.inputs, *((str(key), key) for key in taken)],
        [(name, latest.get(key, key)) for name, key in outputs],
        nodes,
        ChainMap(versions, graph.tensors),  # type: ignore[arg-type]
    )


def _pass_explicitly(node: SourceNode) -> SourceNode:
    bodies = node.bodies
    if not bodies:
        return node
    if "cond_graph" in bodies and _written(bodies["cond_graph"]):
        raise FerryError(f"{node}: a loop's condition must not write a variable")
    written = _distinct(key for body in bodies.values() for key in _written(body))
    free = _distinct(key for body in bodies.values() for key in _free(body))
    shared = _distinct([*written, *free])
    closed = {
        role: _close(body, shared, [] if role == "cond_graph" else written)
        for role, body in bodies.items()
    }
    return replace(
        node,
        inputs=[*node.inputs, *shared],
        outputs=[*node.outputs, *written],
        attributes={**closed, "captured": len(shared) - len(written)},
    )


def _written(graph: SourceGraph) -> list[TensorKey]:
    return [key for node in graph.all_nodes() for key in node.outputs if _variable(graph, key)]


def _free(graph: SourceGraph) -> list[TensorKey]:
    """What `graph` reads from around it."""
    own = {key for _, key in graph.inputs}
    used = [key for _, key in graph.outputs]
    for node in graph.nodes:
        own.update(node.outputs)
        used += [key for key in node.inputs if key is not None]
        used += [key for body in node.bodies.values() for key in _free(body)]
    return [key for key in used if key not in own]


def _variable(graph: SourceGraph, key: TensorKey) -> str | None:
    return graph.tensor(key).variable


def _distinct(keys: Iterable[TensorKey]) -> list[TensorKey]:
    return list(dict.fromkeys(keys))
