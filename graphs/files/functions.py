"""Portable bodies, stored in a model as local functions so that any runtime can run our nodes."""

import hashlib
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnx_ferry.graphs.building.builder import OPERATOR_KEY, Builder
from onnx_ferry.graphs.operator import DOMAIN, DOMAIN_VERSION, Operator
from onnx_ferry.graphs.types.tensor_type import TensorType, as_dtype, type_name

OVERLOAD_IR_VERSION = 10
"""The first version of the file format in which one node type may have several bodies."""


def tensor_type_of(value: ir.Value) -> TensorType:
    """The type that `value` is stamped with."""
    return TensorType.from_proto(ir.serde.serialize_value(value, name="value").type)


def portable_function(operator: Operator, inputs: Sequence[TensorType], opset: int) -> ir.Function:
    """The body that serves `operator` on all inputs of these element types and ranks."""
    inputs = _without_sizes(inputs)
    builder = Builder(operator.op_type, opset)
    parameters = [builder.input(f"input{i}", item) for i, item in enumerate(inputs)]
    for index, result in enumerate(operator.body(parameters)):
        builder.output(f"output{index}", result)
    model = ir.Model(builder.graph, ir_version=OVERLOAD_IR_VERSION)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    _initializers_to_nodes(model.graph)
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.type = value.shape = None  # The caller's types decide; stamps would add only bulk.
    declared = [
        ir.Attr(field.name, ir.AttributeType.UNDEFINED, None)
        for field in operator.attribute_fields()
    ]
    overload = overload_name(operator, inputs)
    return ir.Function(DOMAIN, operator.op_type, overload, graph=model.graph, attributes=declared)


def overload_name(operator: Operator, inputs: Sequence[TensorType]) -> str:
    """Equal exactly where bodies are, so that models can be merged without a clash."""
    attributes = [item.SerializeToString() for item in operator.attributes()]
    signature = (attributes, operator.output_count, [str(x) for x in _without_sizes(inputs)])
    digest = hashlib.sha256(repr(signature).encode()).hexdigest()[:12]
    return f"{type_name(as_dtype(inputs[0].dtype))}_{digest}"


def attach_bodies(model: ir.Model) -> None:
    """Give a body to each node of the main graph and its subgraphs that `custom_node` made."""
    for node in model.graph.all_nodes():
        operator: Operator | None = node.meta.get(OPERATOR_KEY)
        if operator is None:
            continue
        inputs = [tensor_type_of(value) for value in node.inputs if value is not None]
        node.overload = overload_name(operator, inputs)
        if node.op_identifier() not in model.functions:
            function = portable_function(operator, inputs, model.opset_imports[""])
            model.functions[function.identifier()] = function
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
        model.ir_version = max(model.ir_version, OVERLOAD_IR_VERSION)


def _without_sizes(types: Sequence[TensorType]) -> list[TensorType]:
    return [
        TensorType(item.dtype, None if item.shape is None else (None,) * len(item.shape))
        for item in types
    ]


def _initializers_to_nodes(graph: ir.Graph) -> None:
    """A function can't have initializers."""
    for name in list(graph.initializers):
        value = graph.initializers.pop(name)
        assert value.const_value is not None
        node = ir.node("Constant", [], {"value": value.const_value}, name=name)
        node.outputs[0].name = name
        graph.insert_before(graph[0], node)
        value.replace_all_uses_with(node.outputs[0])
