"""From standard operators to our nodes."""

import logging
from collections.abc import Collection, Sequence

import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import custom_node
from onnx_ferry.graphs.files.functions import attach_bodies, tensor_type_of
from onnx_ferry.graphs.files.loading import (
    ModelSource,
    load_model,
    load_proto,
    refusing_invalid_models,
)
from onnx_ferry.graphs.operator import DATA_DEPENDENT, OPSET
from onnx_ferry.graphs.rewriting.inspection import standard_type
from onnx_ferry.ops.base import ELEMENT_TYPES
from onnx_ferry.passes.neighbors import Neighbors
from onnx_ferry.passes.patterns import PATTERNS, Match
from onnx_ferry.passes.policy import is_better
from onnx_ferry.passes.preparing import (
    describe,
    inferred_types,
    inline,
    rename_clashes,
    upgrade_opset,
    user_functions,
)

_log = logging.getLogger("onnx_ferry")


@refusing_invalid_models()
def optimize(model: ModelSource) -> onnx.ModelProto:
    """A copy of `model` with our nodes for every Unique, and for others where ours are faster.

    `model` is a ModelProto or a path. External data stays where it is, so save the result in the
    same folder.
    """
    result = load_model(load_proto(model))
    return ir.to_proto(result) if optimize_model(result) else load_proto(model)


@refusing_invalid_models()
def optimize_model(model: ir.Model) -> list[str]:
    """Optimize `model` in place, and say what changed, a line for each change."""
    # A trial on a copy tells which of the preparations are needed, if any.
    trial = model.clone()
    inline(trial, _functions_holding(trial, PATTERNS))
    with inferred_types(trial):
        matches, notices = _matches(trial)
    for notice in notices:
        _log.warning(notice)
    if not (op_types := {match.nodes[0].op_type for match in matches}):
        return []

    # A body is built for element types, and only its calls tell a function's.
    changes = inline(model, _functions_holding(model, op_types)) + upgrade_opset(model)
    with inferred_types(model):
        for match in _matches(model)[0]:
            changes.append(f"replaced {describe(match.nodes[0])} with {match.operator.op_type}")
            _replace(match)
        attach_bodies(model)
    rename_clashes(model)
    return changes


def _functions_holding(model: ir.Model, op_types: Collection[str | None]) -> list[ir.Function]:
    """Those with such a node, in their own body or in one that they call."""
    found: dict[ir.OperatorIdentifier, ir.Function] = {}
    while more := {
        function.identifier(): function
        for function in user_functions(model)
        if function.identifier() not in found
        for node in function.all_nodes()
        if standard_type(node) in op_types or node.op_identifier() in found
    }:
        found |= more
    return list(found.values())


def _matches(model: ir.Model) -> tuple[list[Match], list[str]]:
    """What to replace, and a notice for each Unique that has to stay."""
    candidates = [node for node in model.graph.all_nodes() if standard_type(node) in PATTERNS]
    neighbors, mapped = Neighbors(model.graph), _inside_sequence_maps(model.graph)
    matches, notices = [], []
    for node in candidates:
        with located(describe(node)):
            _check(node, model)
            obstacle = "it is inside a SequenceMap" if node in mapped else _type_obstacle(node)
            match = None if obstacle else PATTERNS[node.op_type](node)
            if match and is_better(match, neighbors):
                matches.append(match)
            elif node.op_type == "Unique":
                notices.append(f"kept {describe(node)}: {obstacle}")
    return matches, notices


def _inside_sequence_maps(graph: ir.Graph) -> set[ir.Node]:
    """onnxruntime can't load a model with a function call or a kernel of ours there."""
    maps = (node for node in graph.all_nodes() if standard_type(node) == "SequenceMap")
    bodies = (item.as_graph() for node in maps for item in node.attributes.values())
    return {node for body in bodies for node in body.all_nodes()}


def _type_obstacle(node: ir.Node) -> str | None:
    data = node.inputs[0]
    assert data is not None
    data.type = data.type or node.outputs[0].type  # Inference stops at other vendors' nodes.
    if not data.dtype:
        return f"the type of {data.name!r} can't be inferred; give it a value_info"
    return None if data.dtype.numpy() in ELEMENT_TYPES else f"it takes {data.dtype.numpy()}"


def _check(node: ir.Node, model: ir.Model) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {"": model.opset_imports.get("", OPSET)}
    try:
        onnx.checker.check_node(ir.serde.serialize_node(node), context)
    except onnx.checker.ValidationError as error:
        raise FerryError(str(error).splitlines()[0]) from None


def _replace(match: Match) -> None:
    old, operator = match.nodes[0], match.operator
    inputs = [value for value in old.inputs[: len(operator.input_ports)] if value is not None]
    nodes: list[ir.Node] = []
    if (index := match.squeezed_input) is not None:
        whole = inputs[index]
        inputs[index] = _with_minus_one("Squeeze", whole, nodes)
        inputs[index].shape = whole.shape and ir.Shape(whole.shape[:-1])

    node = custom_node(operator, inputs)
    node.name, node.doc_string = old.name, old.doc_string
    node.metadata_props.update(old.metadata_props)
    nodes.append(node)
    with located(describe(old)):
        types = operator.infer([tensor_type_of(value) for value in inputs])
    for index, (value, result) in enumerate(zip(node.outputs, types, strict=True)):
        value.name = f"{old.name or old.outputs[0].name}/{operator.op_type}:{index}"
        stamp = result.with_dim(DATA_DEPENDENT, None).to_proto()
        value.type = ir.serde.deserialize_type_proto_for_type(stamp)
        value.shape = ir.serde.deserialize_type_proto_for_shape(stamp)

    outputs = list(node.outputs)
    if (index := match.flattened_output) is not None:
        outputs[index] = _with_minus_one("Reshape", outputs[index], nodes)
    _splice(match, nodes, outputs)


def _with_minus_one(op_type: str, x: ir.Value, nodes: list[ir.Node]) -> ir.Value:
    """`op_type(x, [-1])`, whose nodes are added to `nodes`."""
    operand, result = ir.val(f"{x.name}/last"), ir.val(f"{x.name}/{op_type}", x.dtype)
    nodes.append(ir.node("Constant", [], {"value_ints": [-1]}, outputs=[operand]))
    nodes.append(ir.node(op_type, [x, operand], outputs=[result]))
    return result


def _splice(match: Match, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> None:
    graph = match.nodes[0].graph
    assert graph is not None
    pairs = {old: new for old, new in zip(match.results, outputs, strict=True) if old is not None}
    for old, new in pairs.items():
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
    operands = dict.fromkeys(x for node in match.nodes for x in node.inputs[1:] if x is not None)
    ir.convenience.replace_nodes_and_values(
        graph, match.nodes[0], match.nodes, nodes, list(pairs), list(pairs.values())
    )
    for value in operands:  # onnxruntime warns of constants that nothing reads.
        if value.graph is None or value.uses() or value.is_graph_input() or value.is_graph_output():
            continue
        if value.is_initializer():
            del value.graph.initializers[value.name or ""]
        elif (producer := value.producer()) and standard_type(producer) == "Constant":
            value.graph.remove(producer, safe=True)
