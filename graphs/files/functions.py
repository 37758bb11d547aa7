"""Portable bodies, stored in a model as local functions so that any runtime can run our nodes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Final, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnx_ferry.errors import located
from onnx_ferry.graphs.building.builder import OPERATOR_KEY, Builder
from onnx_ferry.graphs.building.inference import find_schema
from onnx_ferry.graphs.files.versions import ir_version_for, require_ir_version
from onnx_ferry.graphs.legal import legalise
from onnx_ferry.graphs.operator import (
    DOMAIN,
    DOMAIN_VERSION,
    OPSET,
    Operator,
    body_note,
    check_domain_version,
    gaps,
    is_body,
    is_ours,
    numbered_type,
)
from onnx_ferry.graphs.rewriting.inspection import all_nodes, describe, root_graphs, tensor_type_of
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value

Passes: TypeAlias = Sequence[Callable[[ir.Model], object]]

FUNCTIONS_IR_VERSION: Final = 8


class _BodyBuilder(Builder):
    """The attributes that a node passes are inputs for now, which no pass takes for constants."""

    def attribute(self, name: str, number: int) -> Value:
        known = self._ports.get(name)
        return self.input(name, TensorType(np.dtype(np.int64), ())) if known is None else known

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """A body holds only standard nodes, so another operator's body goes in its place."""
        types = self._infer(operator, inputs)
        with self.own_code():
            results = zip(operator.body(inputs), types, strict=True)
        return tuple(self.refine(self.copy(value), known.shape) for value, known in results)


def portable_function(
    name: str, operator: Operator, inputs: Sequence[TensorType], opset: int, rewrites: Passes = ()
) -> ir.Function:
    """The body of `operator` for such inputs. `rewrites` see it as a model with every type."""
    builder = _BodyBuilder(name, opset)
    builder.admits_semantics = True
    parameters = [builder.input(f"input{i}", item) for i, item in enumerate(inputs)]
    for index, result in enumerate(operator.body(parameters)):
        builder.output(f"output{index}", result)
    model = ir.Model(builder.graph, ir_version=ir_version_for(opset))
    passes.RemoveUnusedNodesPass()(model)
    for rewrite in (legalise, *rewrites):
        rewrite(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)  # Below IR 10, onnx_ir warns of outputs without a name.
    _constants_to_nodes(model.graph, len(inputs))
    for value in (*model.graph.inputs, *(y for node in model.graph for y in node.outputs)):
        value.type = value.shape = None  # The caller's types decide; these would add only bulk.
    # As it inlines a body, onnxruntime renames no subgraph's `value_info`, and so would apply that
    # to the caller's value of the same name.
    for value in (y for node in model.graph.all_nodes() for y in node.outputs):
        if not value.is_graph_output():
            value.type = value.shape = None
    declared = [
        ir.Attr(field.name, ir.AttributeType.UNDEFINED, None)
        for field in operator.attribute_fields()
    ]
    model.graph.doc_string = body_note(operator.op_type)
    return ir.Function(operator.domain, name, graph=model.graph, attributes=declared)


def attach_bodies(model: ir.Model, rewrites: Passes = ()) -> None:
    """Give a new body to each node that holds its `Operator`, in the main graph and its subgraphs.

    Many tools tell functions apart by name alone, so each body has a name of its own, and its
    nodes that type: `Rescale`, `Rescale_1`, `Rescale_2`. `operator_name` undoes this.
    """
    taken = {(domain, name) for domain, name, _ in _drop_unneeded_bodies(model)}
    opset = max(model.opset_imports[""], OPSET)  # For an older one, `rewrites` bring it down.
    names: dict[object, str] = {}
    for node in all_nodes(model.graph):
        operator: Operator | None = node.meta.get(OPERATOR_KEY)
        if operator is None:
            continue
        model.opset_imports.setdefault(node.domain, DOMAIN_VERSION if node.domain == DOMAIN else 1)
        if not operator.has_body:
            continue
        inputs = operator.seen_by_body([tensor_type_of(x) for x in node.inputs if x is not None])
        attributes = (
            item.name if item.name in operator.passed_attributes else item.SerializeToString()
            for item in operator.attributes()
        )
        signature = (type(operator), operator.output_count, gaps(node.inputs), *attributes, *inputs)
        if signature not in names:
            names[signature] = _take_name(operator, taken)
            with located(f"the body of {describe(node)}"):
                function = portable_function(names[signature], operator, inputs, opset, rewrites)
            for place in gaps(node.inputs):
                function.inputs.insert(place, ir.val(f"omitted{place}"))
            model.functions[function.identifier()] = function
        node.op_type, node.overload = names[signature], ""
    if names:
        check_domain_version(model.opset_imports.get(DOMAIN, DOMAIN_VERSION))
        require_ir_version(model, FUNCTIONS_IR_VERSION)


def _take_name(operator: Operator, taken: set[tuple[str, str]]) -> str:
    # Runtimes and optimizers take some calls for the standard operator of that name.
    numbers = itertools.count(1 if find_schema(operator.op_type, OPSET, "") else 0)
    names = (numbered_type(operator.op_type, operator.domain, n) for n in numbers)
    name = next(name for name in names if (operator.domain, name) not in taken)
    taken.add((operator.domain, name))
    return name


def _drop_unneeded_bodies(model: ir.Model) -> set[ir.OperatorIdentifier]:
    """Keep the bodies of the nodes that get no new one, and give what those nodes call."""
    ours = (node for graph in root_graphs(model) for node in all_nodes(graph) if is_ours(node))
    called = {node.op_identifier() for node in ours if OPERATOR_KEY not in node.meta}
    for identifier in {key for key, item in model.functions.items() if is_body(item)} - called:
        del model.functions[identifier]
    return called


def _constants_to_nodes(graph: ir.Graph, input_count: int) -> None:
    """A function has no initializers, and reads its node's attributes through Constant nodes."""
    sources = {
        value: ir.RefAttr("value_int", value.name or "", ir.AttributeType.INT)
        for value in graph.inputs[input_count:]
    }
    del graph.inputs[input_count:]
    for value in map(graph.initializers.pop, list(graph.initializers)):
        assert value.const_value is not None
        sources[value] = ir.AttrTensor("value", value.const_value)
    for value, source in sources.items():
        node = ir.Node("", "Constant", [], [source], name=value.name, outputs=[ir.val(value.name)])
        graph.insert_before(graph[0], node)
        value.replace_all_uses_with(node.outputs[0])
