"""From our nodes to standard operators, and to the opset that a runtime wants."""

from collections import Counter
from typing import Final

import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.inlining import inline, rename_clashes
from onnx_ferry.graphs.files.loading import (
    ModelSource,
    load_model,
    load_proto,
    refusing_invalid_models,
    with_weights,
)
from onnx_ferry.graphs.files.versions import ir_version_for, require_ir_version
from onnx_ferry.graphs.operator import DOMAIN, DOMAIN_VERSION, OPSET, known_operator, operator_name
from onnx_ferry.graphs.rewriting.inspection import describe
from onnx_ferry.passes.bodies import build_bodies, needs_new_body, recognize
from onnx_ferry.passes.openvino_guard import guard
from onnx_ferry.passes.opsets.changing import change_opset
from onnx_ferry.passes.opsets.spelling import NEWEST_OPSET
from onnx_ferry.passes.preparing import (
    inline_user_functions,
    our_nodes,
    proven_types,
    user_functions,
)

OLDEST_OPSET: Final = 13
"""That a caller may ask for."""
_OPSET_FOR_ALL_BODIES: Final = 18


@refusing_invalid_models()
def lower(model: ModelSource, *, opset: int | None = None) -> onnx.ModelProto:
    """A copy of `model` with standard operators in place of our nodes, and with no functions.

    `model` is a ModelProto or a path. A path's external data is read into the result, as
    `onnx.load` reads it. It keeps its opset, unless `opset` names one from 13 up.
    """
    result = load_model(load_proto(model))
    lower_model(result, opset)
    return with_weights(to_proto(result), model)


@refusing_invalid_models()
def lower_model(model: ir.Model, opset: int | None = None) -> list[str]:
    """Lower `model` in place, and say what changed, a line for each change."""
    changes = inline_user_functions(model, user_functions(model))
    counts = Counter(operator_name(node.op_type, node.domain) for node in our_nodes(model))
    old, ir_version = model.opset_imports.setdefault("", OPSET), model.ir_version
    for node in our_nodes(model):
        _require_body(node)
        model.opset_imports.setdefault(node.domain, DOMAIN_VERSION)
    if opset is not None:
        set_opset(model, opset)
    _renew_bodies(model)
    called = {node.op_identifier() for node in our_nodes(model)}
    is_foreign = model.producer_name != "onnx-ferry"
    callers_own = set(model.graph.all_nodes()) if is_foreign else ()
    inline(model, [function for key, function in model.functions.items() if key in called])
    model.functions.clear()
    if counts:
        with proven_types(model):
            guard(model, callers_own)
    used = {"", *(node.domain for node in model.graph.all_nodes())}
    for domain in model.opset_imports.keys() - used:
        del model.opset_imports[domain]

    if (new := model.opset_imports[""]) != old:
        changes.append(f"converted opset {old} to {new}")
    if opset is not None or new != old:
        model.ir_version = ir_version_for(new)
    else:  # Without functions, the model needs no newer format than it had.
        model.ir_version = min(model.ir_version, max(ir_version, ir_version_for(new), 4))
    return changes + [
        f"lowered {count} {op_type} node{'s' * (count > 1)}" for op_type, count in counts.items()
    ]


def set_opset(model: ir.Model, opset: int) -> None:
    """Move a model without functions of its own, and its nodes' bodies, to another opset."""
    opset = checked_opset(opset)
    require_ir_version(model)
    if opset == model.opset_imports[""]:
        return
    model.ir_version = ir_version_for(opset)
    with proven_types(model):
        recognize(our_nodes(model))
        change_opset(model, opset)
        build_bodies(model)
    rename_clashes(model)


def checked_opset(opset: int) -> int:
    """A caller's choice of opset."""
    if opset not in range(OLDEST_OPSET, NEWEST_OPSET + 1):
        raise FerryError(f"opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, got {opset!r}")
    return int(opset)


def _require_body(node: ir.Node) -> None:
    operator = known_operator(node.domain, node.op_type)
    if node.domain != DOMAIN and not (operator and operator.has_body):
        raise FerryError(
            f"{describe(node)}: {node.domain}::{node.op_type} has no portable body; "
            "define it with body="
        )


def _renew_bodies(model: ir.Model) -> None:
    opset = model.opset_imports[""]
    if not (nodes := [node for node in our_nodes(model) if needs_new_body(node, model, opset)]):
        return
    with proven_types(model):
        recognize(nodes)
        try:
            build_bodies(model)
        except FerryError:
            if opset >= OLDEST_OPSET:
                raise
            set_opset(model, _OPSET_FOR_ALL_BODIES)
