"""What a model needs before it can take portable bodies: no calls, and types."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import OPERATOR_KEY, set_type
from onnx_ferry.graphs.files.export import IS_TYPED_KEY
from onnx_ferry.graphs.files.inlining import inline
from onnx_ferry.graphs.files.versions import require_ir_version
from onnx_ferry.graphs.operator import is_body, is_ours
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import all_graphs, all_nodes, own_values, type_of
from onnx_ferry.graphs.rewriting.propagation import prove_types
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.passes.bodies import operator_at


def user_functions(model: ir.Model) -> list[ir.Function]:
    """The model's functions, portable bodies aside."""
    return [function for function in model.functions.values() if not is_body(function)]


def inline_user_functions(model: ir.Model, functions: Collection[ir.Function]) -> list[str]:
    """A body is built for element types, and only its calls tell a function's."""
    inline(model, functions)
    return [f"inlined the function {function.domain}::{function.name}" for function in functions]


def our_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model.graph) if is_ours(node)]


def recognize_all(model: ir.Model) -> dict[ir.Node, str]:
    """Let each node of ours hold its operator, or say why it can't. It then gives every output."""
    obstacles, editor = {}, Editor(model)
    for node in all_nodes(model.graph):
        if not is_ours(node):
            while len(node.outputs) > 1 and not node.outputs[-1].name and not node.domain:
                node.resize_outputs(len(node.outputs) - 1)
            continue
        for output in node.outputs:
            output.name = output.name or editor.fresh_name(f"{node.op_type}/omitted")
        try:
            node.meta[OPERATOR_KEY] = operator_at(node)
        except FerryError as error:
            obstacles[node] = str(error)
    return obstacles


@contextmanager
def proven_types(model: ir.Model) -> Iterator[None]:
    """For editing a caller's model, which keeps its calls and spellings, and states its own types.

    Meanwhile each tensor has its proven type, or failing that its stated rank. Afterwards the
    model states what it did before, and the types and ranks around our nodes.
    """
    if IS_TYPED_KEY in model.meta:
        yield
        return
    stated = {(graph, x.name): (x.type, x.shape) for graph, x in _values(model)}
    twin = model.clone()
    twins = dict(zip((x for _, x in _values(model)), (x for _, x in _values(twin)), strict=True))
    require_ir_version(twin)
    with suppress(FerryError):
        inline(twin, user_functions(twin))
    recognize_all(twin)
    proof = prove_types(twin, trusting=True).values
    results_of_calls = {x.name: known for x, known in proof.items()}
    for value, other in twins.items():
        known = proof.get(other, None if other.graph else results_of_calls.get(value.name))
        if isinstance(found := type_of(other) if known is None else known.value_type, TensorType):
            set_type(value, found)
    yield
    for graph, value in _values(model):
        if value.is_graph_input() and (graph, value.name) not in stated:
            continue  # A new body must state those.
        old_type, old_shape = stated.get((graph, value.name), (None, None))
        if old_type or value.is_initializer() or not _is_beside_ours(value):
            value.type, value.shape = old_type, old_shape
        elif value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))


def _is_beside_ours(value: ir.Value) -> bool:
    return any(node and is_ours(node) for node in (value.producer(), *value.consumers()))


def _values(model: ir.Model) -> list[tuple[ir.Graph, ir.Value]]:
    return [(graph, value) for graph in all_graphs(model) for value in own_values(graph)]
