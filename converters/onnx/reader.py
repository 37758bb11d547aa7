"""From a loaded ONNX model to the typed graph, in place.

Whatever we don't know stays as it is, opaque to every pass: other vendors' nodes, invalid ones,
those on sequences and maps, and those that only an older opset can express.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final

import onnx_ir as ir

from onnx_ferry.converters.onnx.microsoft import expand_quantized_operators
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import OPERATOR_KEY, set_type, unique_name
from onnx_ferry.graphs.files.inlining import inline
from onnx_ferry.graphs.files.versions import require_ir_version
from onnx_ferry.graphs.operator import OPSET, Operator, is_ours
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import (
    OBSTACLE_KEY,
    REPLACEABLE_KEY,
    all_graphs,
    all_nodes,
    all_values,
    describe,
    inside_sequence_maps,
    op_type_of,
    own_values,
    stored_tensor,
    stored_type,
)
from onnx_ferry.graphs.rewriting.propagation import Proof, prove_types
from onnx_ferry.graphs.rewriting.unpacking import unpack
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.passes.opsets.spelling import NEWEST_OPSET, respell_all
from onnx_ferry.passes.preparing import recognize_all, user_functions

_BUILT_IN: Final = ("ai.onnx.ml", "com.microsoft")
"""In these domains, onnxruntime's own kernel goes before a model's function of the same name."""
_LEAST_OPSET: Final = 18
"""Passes know one spelling of each operator, in which axes and the like are inputs."""


@dataclass
class Original:
    """What a file said, for the writer to restore."""

    opset: int
    domains: set[str]
    types: dict[str | None, tuple[ir.TypeProtocol | None, ir.Shape | None]]
    """By name, which a value's replacement inherits."""
    operators: dict[ir.Node, Operator] = field(default_factory=dict)


def read(
    model: ir.Model,
    *,
    opset: int | None = None,
    has_final_weights: bool = True,
    expands_quantized: bool = False,
) -> Original:
    """Inline its functions, and give it proven types, one spelling and the constants that follow.

    Unless it `has_final_weights`, a runtime will be given others, by the same names.
    `expands_quantized` opens up onnxruntime's own quantized operators.
    """
    require_ir_version(model)
    if all(domain not in _BUILT_IN for domain, *_ in model.functions):
        with suppress(FerryError):  # The calls that are left are opaque.
            inline(model, user_functions(model))
    if has_final_weights:
        _rename_shadows(model)
        unpack(model)
    values = all_values(model)
    original = Original(
        model.opset_imports.setdefault("", OPSET),
        {"", *(node.domain for node in all_nodes(model.graph) if not is_ours(node))},
        {x.name: (x.type, x.shape) for x in values if x.type or x.shape is not None},
    )
    for value in values:
        if not has_final_weights and stored_tensor(value) is not None:
            value.meta[REPLACEABLE_KEY] = True
    opset = opset or max(original.opset, _LEAST_OPSET)
    obstacles = recognize_all(model)
    is_respelled = respell_all(model, opset)
    if expands_quantized:
        expand_quantized_operators(model)
    proof = prove_types(model)
    _set_types(model, proof)
    if not is_respelled and not respell_all(model, opset):  # Some needed their types first.
        older = (node for node in all_nodes(model.graph) if node.version)
        obstacles |= {node: f"only opset {node.version} can express it" for node in older}
    for node, obstacle in (proof.obstacles | obstacles | _beyond_reach(model)).items():
        if is_ours(node):
            if node.op_identifier() not in model.functions:
                raise FerryError(f"{describe(node)}: {obstacle}")
            node.meta.pop(OPERATOR_KEY, None)
        node.version, node.meta[OBSTACLE_KEY] = node.version or opset, obstacle
    _fold(model, proof)
    Editor(model).remove_unread(filter(op_type_of, all_nodes(model.graph)))
    nodes = (node for node in all_nodes(model.graph) if OPERATOR_KEY in node.meta)
    original.operators = {node: node.meta[OPERATOR_KEY] for node in nodes}
    return original


def _rename_shadows(model: ir.Model) -> None:
    """A pass may let a body read any value around it, so none of its own may hide one."""
    bodies = all_graphs(model)[1:]
    names = Counter(x.name or "" for x in own_values(model.graph)) if bodies else Counter[str]()
    for value in (x for body in bodies for x in own_values(body)):
        value.name = unique_name(value.name or "", names)


def _set_types(model: ir.Model, proof: Proof) -> None:
    for value in all_values(model):
        if (tensor := stored_tensor(value)) is not None:
            set_type(value, stored_type(tensor))
        elif isinstance(known := proof.values[value].value_type, TensorType):
            set_type(value, known)


def _beyond_reach(model: ir.Model) -> dict[ir.Node, str]:
    if model.opset_imports[""] > NEWEST_OPSET:
        nodes = all_nodes(model.graph)
        return {x: f"we know no opset after {NEWEST_OPSET}" for x in nodes if not x.domain}
    inside = inside_sequence_maps(model.graph)
    return dict.fromkeys(inside, "onnxruntime loads no kernel inside a SequenceMap")


def _fold(model: ir.Model, proof: Proof) -> None:
    """As onnxruntime would. Then a Shape node is no longer a tensor's second reader.

    An invalid node's sources stay: onnxruntime may take it only since it can't infer them.
    """
    editor, kept = Editor(model), {x for y in proof.obstacles if not y.domain for x in y.inputs}
    for old, known in reversed(proof.values.items()):
        node, graph = old.producer(), old.graph
        if node is None or graph is None or node.version:
            continue
        if old in kept:
            kept.update(node.inputs)
        elif known.constant is not None and old.uses() and not old.is_graph_output():
            new = ir.Value(name=old.name, const_value=ir.Tensor(known.constant))
            old.name = editor.fresh_name(f"{old.name}/folded") if node.outputs[1:] else old.name
            set_type(new, known.value_type)
            graph.register_initializer(new)
            old.replace_all_uses_with(new)
            editor.remove_unread([node])
