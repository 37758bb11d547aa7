"""From our nodes to standard operators."""

from collections import Counter

import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.files.functions import attach_bodies, tensor_type_of
from onnx_ferry.graphs.files.loading import (
    ModelSource,
    load_model,
    load_proto,
    refusing_invalid_models,
)
from onnx_ferry.graphs.operator import DOMAIN, DOMAIN_VERSION, operator_name
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops import operator_of
from onnx_ferry.passes.preparing import (
    describe,
    inferred_types,
    inline,
    upgrade_opset,
    user_functions,
)


@refusing_invalid_models()
def lower(model: ModelSource) -> onnx.ModelProto:
    """A copy of `model` with standard operators in place of our nodes, and with no functions.

    `model` is a ModelProto or a path. External data stays where it is, so save the result in the
    same folder.
    """
    result = load_model(load_proto(model))
    lower_model(result)
    return ir.to_proto(result)


@refusing_invalid_models()
def lower_model(model: ir.Model) -> list[str]:
    """Lower `model` in place, and say what changed, a line for each change."""
    changes = inline(model, user_functions(model))
    counts = Counter(operator_name(node.op_type) for node in _our_nodes(model))
    if not all(_has_body(node, model) for node in _our_nodes(model)):
        changes += upgrade_opset(model)
        _attach_missing_bodies(model)
    inline(model, [f for f in model.functions.values() if _fits(f, model)])
    model.functions.clear()
    used = {"", "ai.onnx", *(node.domain for node in model.graph.all_nodes())}
    for domain in model.opset_imports.keys() - used:
        del model.opset_imports[domain]
    return changes + [
        f"lowered {count} {op_type} node{'s' * (count > 1)}" for op_type, count in counts.items()
    ]


def _our_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if node.domain == DOMAIN]


def _fits(function: ir.Function, model: ir.Model) -> bool:
    """Not so once a tool has changed the model's opset and left its functions behind."""
    return function.opset_imports.get("") == model.opset_imports.get("")


def _has_body(node: ir.Node, model: ir.Model) -> bool:
    function = model.functions.get(node.op_identifier())
    return function is not None and _fits(function, model)


def _attach_missing_bodies(model: ir.Model) -> None:
    bare = [node for node in _our_nodes(model) if not _has_body(node, model)]
    for identifier in [key for key, f in model.functions.items() if not _fits(f, model)]:
        del model.functions[identifier]
    model.opset_imports.setdefault(DOMAIN, DOMAIN_VERSION)
    with inferred_types(model):
        for node in bare:
            with located(describe(node)):
                operator = operator_of(ir.serde.serialize_node(node))
                operator.infer([_known_type(value) for value in node.inputs])
            node.meta[OPERATOR_KEY] = operator
        attach_bodies(model)


def _known_type(value: ir.Value | None) -> TensorType:
    if value is None:
        raise FerryError("has no optional inputs")
    if value.dtype is None:
        raise FerryError(f"the type of {value.name!r} can't be inferred; give it a value_info")
    return tensor_type_of(value)
