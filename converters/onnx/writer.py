"""From the typed graph back to the model that `reader.read` was given, with what passes changed."""

import onnx_ir as ir

from onnx_ferry.converters.onnx.reader import Original
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import all_graphs, all_nodes, own_values, shape_of
from onnx_ferry.graphs.types.tensor_type import Dim, intersect_shapes
from onnx_ferry.passes.bodies import build_bodies, needs_new_body
from onnx_ferry.passes.lowering import OLDEST_OPSET
from onnx_ferry.passes.opsets.spelling import respell_all
from onnx_ferry.passes.opsets.stand_ins import raise_opset


def write(model: ir.Model, original: Original) -> None:
    """Each node of ours gets a body, if it has none that still fits."""
    _restore_opset(model, original)
    opset = model.opset_imports[""]
    for node in all_nodes(model.graph):
        if node.domain not in original.domains:
            model.opset_imports.setdefault(node.domain, 1)
        if OPERATOR_KEY in node.meta and _keeps_body(node, model, original, opset):
            del node.meta[OPERATOR_KEY]
    build_bodies(model)
    Editor(model).remove_unread(x for x in all_nodes(model.graph) if x.op_type == "Constant")
    symbols = {dim for x in model.graph.inputs for dim in _stated_shape(x, original)}
    for graph in all_graphs(model):
        for value in own_values(graph):
            _state_type(value, original, symbols)
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                del graph.initializers[name]


def lacks_bodies(model: ir.Model, original: Original) -> bool:
    ours = (node for node in all_nodes(model.graph) if OPERATOR_KEY in node.meta)
    return not all(_keeps_body(node, model, original, original.opset) for node in ours)


def _restore_opset(model: ir.Model, original: Original) -> None:
    """onnxruntime chooses kernels and rewrites by it, so it stays raised only for new nodes."""
    raised = model.opset_imports[""]
    has_bodies = original.opset >= OLDEST_OPSET or not lacks_bodies(model, original)
    if not (has_bodies and respell_all(model, original.opset)):
        raise_opset(model, raised)


def _keeps_body(node: ir.Node, model: ir.Model, original: Original, opset: int) -> bool:
    is_unchanged = original.operators.get(node) is node.meta[OPERATOR_KEY]
    return is_unchanged and not needs_new_body(node, model, opset)


def _state_type(value: ir.Value, original: Original, symbols: set[Dim]) -> None:
    """onnxruntime infers what standard nodes give, and believes whatever else a model states."""
    stated, proven, node = original.types.get(value.name), shape_of(value), value.producer()
    is_foreign = node is not None and bool(node.domain)
    if value.is_graph_output() and node is not None:
        _state_output(value, original, symbols)
    elif stated and (value.is_graph_input() or proven is None):
        value.type, value.shape = stated
    elif not (value.is_graph_input() or value.is_graph_output() or is_foreign or (stated and node)):
        value.type = value.shape = None
    elif proven is not None and type(value.type) is ir.TensorType:
        # Marked, or onnxruntime would take them for the file's own, which are not proven.
        value.shape = ir.Shape([f"{x}#" if isinstance(x, str) else x for x in proven])


def _state_output(value: ir.Value, original: Original, symbols: set[Dim]) -> None:
    """As the file did, with the sizes that onnxruntime would have added or corrected."""
    found, proven = value.type, shape_of(value)
    proven = proven and tuple(x if isinstance(x, int) or x in symbols else None for x in proven)
    value.type, value.shape = original.types.get(value.name, (None, None))
    if value.type and found and value.type != found:
        raise FerryError(
            f"{value.name!r} is declared as {_name(value.type)}, but is {_name(found)}"
        )
    try:
        shape = intersect_shapes(shape_of(value), proven)
    except FerryError:
        shape = proven
    if shape != shape_of(value):
        value.shape = ir.Shape(shape or ())
    value.type = value.type or found


def _stated_shape(value: ir.Value, original: Original) -> list[Dim]:
    shape = original.types.get(value.name, (None, None))[1]
    return [x if isinstance(x, int) else x.value for x in shape or ()]


def _name(value_type: ir.TypeProtocol) -> str:
    return str(value_type.dtype.numpy() if value_type.dtype else value_type)
