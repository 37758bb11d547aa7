"""What must hold of a graph between two passes. A failure is a fault of ours, not of the file."""

from typing import TypeAlias

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import bodies_of, describe, op_type_of
from onnx_ferry.graphs.rewriting.propagation import infer_node
from onnx_ferry.graphs.types.tensor_type import intersect_shapes

Ports: TypeAlias = list[list[tuple[str | None, ir.TypeProtocol | None]]]


class BrokenGraphError(Exception):
    """A pass has left a graph that no target may be given."""


def ports_of(model: ir.Model) -> Ports:
    return [[(x.name, x.type) for x in side] for side in (model.graph.inputs, model.graph.outputs)]


def check_structure(model: ir.Model, ports: Ports) -> None:
    """Each value is defined in its scope before it is read, and the model still has `ports`."""
    if (found := ports_of(model)) != ports:
        raise BrokenGraphError(f"the ports {ports} became {found}")
    _check_scope(model.graph, set())


def check_types(model: ir.Model) -> None:
    """The types of each node's outputs fit those of its inputs."""
    editor = Editor(model)
    for node in model.graph.all_nodes():
        if op_type_of(node) in (None, "Constant") or bodies_of(node):
            continue
        inputs = [None if x is None else editor.lookup(x) for x in node.inputs]
        try:
            for result in infer_node(node, inputs, editor):
                if result.is_tensor and result.ir.name:
                    stated = editor.lookup(result.ir).type
                    intersect_shapes(stated.shape, result.type.shape)
                    if stated.dtype != result.dtype:
                        raise FerryError(f"it gives {result.type}, not {stated}")
        except FerryError as error:
            raise BrokenGraphError(f"{describe(node)}: {error}") from error


def _check_scope(graph: ir.Graph, defined: set[ir.Value]) -> None:
    own = {*graph.inputs, *graph.initializers.values()}
    defined |= own
    for node in graph:
        for value in node.inputs:
            if value is not None and value not in defined:
                raise BrokenGraphError(f"{describe(node)} reads {value.name!r} out of its scope")
        for body in bodies_of(node):
            _check_scope(body, defined)
        own.update(node.outputs)
        defined.update(node.outputs)
    if missing := [value.name for value in graph.outputs if value not in own]:
        raise BrokenGraphError(f"nothing in the graph {graph.name!r} gives {missing}")
    defined -= own
