"""Making a whole model fit for its place in another graph."""

from collections.abc import Container, Mapping
from functools import partial
from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import OPERATOR_KEY, set_type
from onnx_ferry.graphs.building.inference import find_schema
from onnx_ferry.graphs.files.inlining import inline
from onnx_ferry.graphs.operator import DOMAIN, DOMAIN_VERSION, check_domain_version
from onnx_ferry.graphs.rewriting.driver import run_passes
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import all_nodes, bodies_of, describe, shape_of
from onnx_ferry.graphs.rewriting.propagation import Proof, prove_types
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.graphs.types.families import POOLS
from onnx_ferry.graphs.types.tensor_type import STRING
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.opsets.joining import join_opset, leave_first_opsets
from onnx_ferry.passes.opsets.spelling import respell_all
from onnx_ferry.passes.preparing import recognize_all, user_functions
from onnx_ferry.passes.raising.judge import with_hidden_shape

_MISJUDGED: Final = "MeanVarianceNormalization"
"""onnx's rule refuses one without axes, which onnxruntime runs."""


def fit(model: ir.Model, arguments: Mapping[ir.Value, Value], opset: int) -> None:
    """Leave no functions, nodes of `opset`, and only types that follow from the arguments'."""
    check_domain_version(model.opset_imports.get(DOMAIN, DOMAIN_VERSION))
    tells_more = any(x.is_tensor and x.type.shape != shape_of(k) for k, x in arguments.items())
    _take_arguments(model, arguments)
    inline(model, user_functions(model))
    model.functions.clear()  # Our nodes get new bodies.
    common.RemoveUnusedNodesPass()(model)
    obstacles = recognize_all(model)
    leave_first_opsets(model)
    respell_all(model, opset)  # As far as it can without types; more then follows from shapes.
    proof = prove_types(model, trusting=True)
    obstacles = proof.obstacles | obstacles
    invalid = {node for node in obstacles if _has_rule(node, model, proof)}
    for node in filter(invalid.__contains__, all_nodes(model.graph)):
        if node.domain or (node.graph is model.graph and node.op_type != "Range"):
            raise FerryError(f"{describe(node)}: {obstacles[node]}")
    for value, known in proof.values.items():
        if known.is_tensor:
            set_type(value, known.value_type)
        else:
            value.shape = None
    run_passes(model, [EachGraph(partial(_keep_loading, invalid), *[_hide_disputed] * tells_more)])
    join_opset(model, opset)


def _take_arguments(model: ir.Model, arguments: Mapping[ir.Value, Value]) -> None:
    """Give the inputs their arguments' types. Those left out, or constant, become constants."""
    for port, x in arguments.items():
        set_type(port, x.value_type)
        model.graph.initializers.pop(port.name or "", None)
        port.const_value = None
        if x.constant is not None and x.dtype != STRING:
            port.const_value = ir.Tensor(x.constant)
            model.graph.register_initializer(port)
    model.graph.inputs[:] = [port for port in model.graph.inputs if not port.is_initializer()]
    for y in model.graph.outputs:
        if y.producer() and shape_of(y) == ():  # Often written for "any shape".
            y.shape = None


def _has_rule(node: ir.Node, model: ir.Model, proof: Proof) -> bool:
    """Whether we can tell what it gives, so that only a fault keeps us from it."""
    if node.domain:
        return node.domain == DOMAIN or OPERATOR_KEY in node.meta
    if bodies_of(node) or node.op_type == _MISJUDGED:
        return False
    has_types = all(proof.values[x].is_tensor for x in node.inputs if x in proof.values)
    return has_types and bool(find_schema(node.op_type, node.version or model.opset_imports[""]))


def _keep_loading(invalid: Container[ir.Node], scope: Scope) -> bool:
    """onnxruntime takes these nodes only while it can't infer them, as the arguments now let it.

    Exporters give Range vectors for scalars, and write branches that suit only some shapes.
    """
    nodes = [node for node in scope.nodes() if node.ir in invalid]
    for node in nodes:
        with scope.before(node):
            for index, x in enumerate(node.inputs):
                if x is not None and node.ir.op_type == "Range" and x.type.size in (1, None):
                    scope.editor.replace_input(node, index, x.reshape([]))
                elif x is not None and (index == 0 or x.constant is None):
                    scope.editor.replace_input(node, index, with_hidden_shape(x))
    return bool(nodes)


def _hide_disputed(scope: Scope) -> bool:
    """From fixed sizes onnxruntime would infer others than it computes, and Shape would lie."""
    nodes = [node for node in scope.nodes() if _is_disputed(node)]
    for node in nodes:
        with scope.before(node):
            x = node.operands[0]
            hidden = x.reshape(with_hidden_shape(node.op.Shape(x)).reshape([x.ndim]))
            scope.editor.replace_input(node, 0, scope.editor.refine(hidden, (None,) * x.ndim))
    return bool(nodes)


def _is_disputed(node: Node) -> bool:
    op_type = None if node.ir.domain else node.ir.op_type
    if op_type in ("Resize", "Upsample"):
        may_differ = all(x.constant is not None for x in node.operands[1:])
    elif op_type == "ConvTranspose":
        may_differ = any(node.attributes.get("output_padding", ()))
    else:
        may_differ = op_type in POOLS
    if not may_differ:
        return False
    pairs = zip(shape_of(node.ir.inputs[0]) or (), shape_of(node.output.ir) or (), strict=False)
    return any(isinstance(old, int) and not isinstance(new, int) for old, new in pairs)
