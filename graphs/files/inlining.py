"""Putting the bodies of functions in place of their calls.

onnx_ir's inliner forgets the calls' names, and takes quadratic time to number the clashes.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.inference import find_schema
from onnx_ferry.graphs.rewriting.inspection import own_values, root_graphs


def inline(model: ir.Model, functions: Collection[ir.Function]) -> None:
    """Inline and remove `functions`, which no other function may call."""
    if not functions:
        return
    for function in functions:
        _adopt_opsets(function, model)
    chosen = {function.identifier(): function for function in functions}
    _inline_calls(list(model.graph.all_nodes()), chosen, ())
    for identifier in chosen:
        del model.functions[identifier]
    rename_clashes(model)


def rename_clashes(model: ir.Model) -> None:
    """Give each value a name of its own, but leave out the optional outputs that are left out."""
    nodes = (node for graph in root_graphs(model) for node in graph.all_nodes())
    omitted = [x for node in nodes for x in node.outputs if x.name == ""]
    passes.NameFixPass()(model)
    for value in omitted:
        value.name = ""


def _inline_calls(
    nodes: Iterable[ir.Node],
    functions: Mapping[ir.OperatorIdentifier, ir.Function],
    callers: tuple[ir.Function, ...],
) -> None:
    for node in nodes:
        if (function := functions.get(node.op_identifier())) is None:
            continue
        if function in callers:
            raise FerryError(f"the function {_title(function)} calls itself")
        if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
            raise FerryError(f"a call of {_title(function)} has too many inputs or outputs")
        _inline_calls(_replace_call(node, function), functions, (*callers, function))


def _replace_call(call: ir.Node, function: ir.Function) -> list[ir.Node]:
    """Gives the new nodes, those in subgraphs too."""
    body = function.graph.clone()
    parameters, results = list(body.inputs), list(body.outputs)
    body.inputs.clear()
    body.outputs.clear()
    seen = set()
    for index, result in enumerate(results):  # Each takes the name of one of the call's outputs.
        if result.producer() is None or result in seen:
            body.append(ir.node("Identity", [result]))
            results[index] = body[-1].outputs[0]
        seen.add(result)

    nodes, top_level = list(body.all_nodes()), list(body)
    _add_prefix(body, call.name or next((x.name for x in call.outputs if x.name), call.op_type))
    for node in nodes:
        pass_attributes(node, call, function)
        node.metadata_props.update({**call.metadata_props, **node.metadata_props})
    for parameter, argument in itertools.zip_longest(parameters, call.inputs):
        for reader, index in parameter.uses():
            reader.replace_input_with(index, argument)
    body.remove(top_level)
    call.prepend(top_level)

    for old, new in zip(call.outputs, results, strict=False):
        new.name, new.doc_string = old.name or new.name, old.doc_string
        new.type, new.shape = old.type, old.shape
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    if call.name and results and (heir := results[0].producer()):
        heir.name, heir.doc_string = call.name, call.doc_string
    assert call.graph is not None
    call.graph.remove(call, safe=True)
    return nodes


def _add_prefix(body: ir.Graph, prefix: str) -> None:
    for graph in (body, *body.subgraphs()):
        for node in graph:
            node.name = f"{prefix}/{node.name or node.op_type}"
        for value in own_values(graph):
            value.name = value.name and f"{prefix}/{value.name}"


def pass_attributes(node: ir.Node, call: ir.Node, function: ir.Function) -> None:
    """Give `node`, of the body of `function`, the attributes that it refers to."""
    for item in [item for item in node.attributes.values() if item.is_ref()]:
        name = item.ref_attr_name or ""
        given = call.attributes.get(name) or function.attributes.get(name)
        if given is None or given.value is None:
            del node.attributes[item.name]
        elif given.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            raise FerryError(f"cannot inline {_title(function)}: it takes a graph as an attribute")
        else:
            node.attributes[item.name] = ir.Attr(item.name, given.type, given.value)


def _adopt_opsets(function: ir.Function, model: ir.Model) -> None:
    """ONNX lets a function import another opset than its model, if its operators are the same."""
    for domain, version in function.opset_imports.items():
        wanted = model.opset_imports.setdefault(domain, version)
        for node in function.all_nodes() if wanted != version else ():
            revisions = {_revision(node, opset) for opset in (version, wanted)}
            if node.domain == domain and len(revisions) > 1:
                raise FerryError(
                    f"the function {_title(function)} uses {node.op_type} of "
                    f"opset {version}, which differs from the model's opset {wanted}"
                )


def _revision(node: ir.Node, opset: int) -> int | None:
    schema = find_schema(node.op_type, opset, node.domain)
    return None if schema is None else schema.since_version


def _title(function: ir.Function) -> str:
    return f"{function.domain}::{function.name}"
