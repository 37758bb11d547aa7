"""What a model needs before it can take portable bodies: no calls, and types."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import onnx
import onnx_ir as ir

from onnx_ferry.graphs.files.inference import inferred, tensor_stamps, without_sizes
from onnx_ferry.graphs.files.inlining import inline
from onnx_ferry.graphs.files.maps import to_proto
from onnx_ferry.graphs.files.protos import subgraphs
from onnx_ferry.graphs.operator import is_body, is_ours
from onnx_ferry.graphs.rewriting.editor import bodies_of
from onnx_ferry.graphs.rewriting.inspection import constant_tensor
from onnx_ferry.graphs.types.tensor_type import element_code


def user_functions(model: ir.Model) -> list[ir.Function]:
    """The model's functions, portable bodies aside."""
    return [function for function in model.functions.values() if not is_body(function)]


def inline_user_functions(model: ir.Model, functions: Collection[ir.Function]) -> list[str]:
    """A body is built for element types, and only its calls tell a function's."""
    inline(model, functions)
    return [f"inlined the function {function.domain}::{function.name}" for function in functions]


def our_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if is_ours(node)]


@contextmanager
def inferred_types(model: ir.Model, *, sizes: bool = False) -> Iterator[None]:
    """Stamp every tensor for a while; with the inferred `sizes` only if these just guide choices.

    Afterwards the model states what it did before, and the types and ranks around our nodes.
    """
    stamps = {(graph, x.name): (x.type, x.shape) for graph, x in _values(model.graph)}
    for _, value in _values(model.graph):
        if value.type is None and (tensor := constant_tensor(value)) is not None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    infers = sizes or any(value.shape is None for _, value in _values(model.graph))
    if infers:
        _stamp(model.graph, inferred(to_proto(model)).graph, sizes)
    yield
    for graph, value in _values(model.graph):
        old_type, old_shape = stamps.get((graph, value.name), (None, None))
        if old_type or value.is_initializer() or (infers and not _is_beside_ours(value)):
            value.type, value.shape = old_type, old_shape
        elif infers and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))


def _is_beside_ours(value: ir.Value) -> bool:
    return any(node and is_ours(node) for node in (value.producer(), *value.consumers()))


def _stamp(graph: ir.Graph, twin: onnx.GraphProto, sizes: bool) -> None:
    found = dict(tensor_stamps(twin))
    for value in _own_values(graph):
        if value.name in found and (sizes or value.type is None or value.shape is None):
            stamp = found[value.name] if sizes else without_sizes(found[value.name])
            value.type = ir.TensorType(ir.DataType(element_code(stamp.dtype)))
            value.shape = None if stamp.shape is None else ir.Shape(stamp.shape)
    for node, other in zip(graph, twin.node, strict=True):
        for body, body_twin in zip(bodies_of(node), subgraphs(other), strict=True):
            _stamp(body, body_twin, sizes)


def _own_values(graph: ir.Graph) -> Iterator[ir.Value]:
    yield from (*graph.inputs, *graph.initializers.values())
    yield from (value for node in graph for value in node.outputs if value.name != "")


def _values(main: ir.Graph) -> Iterator[tuple[ir.Graph, ir.Value]]:
    return ((graph, value) for graph in (main, *main.subgraphs()) for value in _own_values(graph))
