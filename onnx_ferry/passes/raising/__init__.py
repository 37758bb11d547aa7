"""From standard operators to our nodes."""

import logging
from collections.abc import Callable
from typing import Final

import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.disguises import to_proto
from onnx_ferry.graphs.files.inlining import rename_clashes
from onnx_ferry.graphs.files.loading import (
    ModelSource,
    load_model,
    load_proto,
    refusing_invalid_models,
    with_weights,
)
from onnx_ferry.graphs.files.prefixes import MENDED_KEY
from onnx_ferry.graphs.legal import integer_products
from onnx_ferry.graphs.legal.kernels import KERNELS
from onnx_ferry.graphs.operator import DOMAIN, OPSET
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import input_at, inside_sequence_maps, standard_type
from onnx_ferry.ops.base import ELEMENT_TYPES
from onnx_ferry.passes.bodies import build_bodies, recognize
from onnx_ferry.passes.opsets.spelling import respell
from onnx_ferry.passes.preparing import (
    inline_user_functions,
    our_nodes,
    proven_types,
    user_functions,
)
from onnx_ferry.passes.raising import bags, gathers, one_to_one, scatters, transforms, unstacking
from onnx_ferry.passes.raising.judge import Judge
from onnx_ferry.passes.raising.origins import origin
from onnx_ferry.passes.raising.supplying import supply

PATTERNS: Final[dict[str, tuple[int, Callable[[Node, Judge], Replacement]]]] = {
    "Unique": (11, one_to_one.unique),
    "Transpose": (1, one_to_one.transpose),
    "Split": (1, unstacking.split),
    "Slice": (10, unstacking.slices),
    "GatherND": (11, gathers.gather_nd),
    "GatherElements": (13, gathers.gather_elements),
    "ScatterElements": (13, scatters.scatter_elements),
    "ScatterND": (16, scatters.scatter_nd),
    "DFT": (17, transforms.transform),
    "STFT": (17, transforms.transform),
    "Loop": (13, bags.loop),
}
"""By the operator that a pattern is found at: the oldest opset that it suits, and its rewrite."""
_QUANTIZED_REPAIRS: Final = {
    integer_products.KEPT_FLOATS: "kept onnxruntime from running some float layers on integers",
    integer_products.UNSIGNED_FACTORS: "made the int8 factors of quantized layers uint8",
}
_EXAMINED: Final = {*PATTERNS, *KERNELS, *integer_products.OPERATORS, "OneHot"}

_log = logging.getLogger("onnx_ferry")


@refusing_invalid_models()
def optimize(model: ModelSource) -> onnx.ModelProto:
    """A copy of `model` with our nodes where the standard ones are wrong, or ours are faster.

    `model` is a ModelProto or a path. A path's external data is read into the result, as
    `onnx.load` reads it.
    """
    result = load_model(load_proto(model))
    return with_weights(to_proto(result) if optimize_model(result) else load_proto(model), model)


@refusing_invalid_models()
def optimize_model(model: ir.Model) -> list[str]:
    """Optimize `model` in place, and say what changed, a line for each change."""
    raised: set[str] = set()
    notices = None
    if _functions_holding(model, lambda node: standard_type(node) in _EXAMINED):
        trial = model.clone()  # It tells which of the functions have to be inlined.
        inline_user_functions(trial, user_functions(trial))
        outcome = _raise(trial)
        raised, notices = outcome.op_types, outcome.notices
    functions = _functions_holding(model, lambda x: standard_type(x) in raised or _is_overloaded(x))
    changes = inline_user_functions(model, functions)
    if model.meta.get(MENDED_KEY):
        changes.append("mended the names that a prefix had missed in subgraphs")
    outcome = _raise(model)
    for notice in outcome.notices if notices is None else notices:
        _log.warning(notice)
    return changes + outcome.changes


def _raise(model: ir.Model) -> Judge:
    """Replace what should be in the main graph of `model` and its subgraphs."""
    mapped = inside_sequence_maps(model.graph)
    with proven_types(model):
        lacked, changes, notices = supply(model)
        judge = Judge(model)
        judge.op_types, judge.changes, judge.notices = lacked, changes, notices
        for repair, change in _QUANTIZED_REPAIRS.items():
            if repair(model).modified:
                judge.op_types |= integer_products.OPERATORS
                judge.changes.append(change)
        _type_inputs_by_outputs(model.graph)
        if overloaded := [node for node in our_nodes(model) if _is_overloaded(node)]:
            recognize(overloaded)
            judge.changes.append("gave each portable body a name of its own")
        rewrites = Rewrites(opset=OPSET)
        suited = (name for name, (oldest, _) in PATTERNS.items() if judge.opset >= oldest)
        rewrites.add(*suited)(lambda node: _rewrite(node, judge, node.ir in mapped))
        originals = set(model.graph.all_nodes())
        rewrites(model)
        for node in [x for x in model.graph.all_nodes() if x not in originals and not x.domain]:
            respell(node, OPSET, min(judge.opset, OPSET))  # Later ones only add to these.
        if judge.changes:
            build_bodies(model)
    if judge.changes:
        rename_clashes(model)
    return judge


def _rewrite(node: Node, judge: Judge, is_mapped: bool) -> Replacement:
    obstacle = "it is inside a SequenceMap" if is_mapped else None
    if node.op_type != "Loop":  # The checker can't see a body's outer values from here.
        _check(node.ir, node.builder.model)
        data = node.operands[0]
        data = origin(node, data) if node.op_type == "ScatterElements" else data
        obstacle = obstacle or _type_obstacle(data.ir)
    if node.op_type == "ScatterND" and node.attributes["reduction"] != "none":
        if obstacle := obstacle or scatters.scatter_nd_obstacle(node):
            judge.notices.append(f"kept {node}, whose threads may race: {obstacle}")
    elif obstacle and node.op_type == "Unique":
        judge.notices.append(f"kept {node}: {obstacle}")
    return None if obstacle else PATTERNS[node.ir.op_type][1](node, judge)


def _is_overloaded(node: ir.Node) -> bool:
    """As in the files of the first release, which many tools run wrongly."""
    return node.domain == DOMAIN and bool(node.overload)


def _functions_holding(model: ir.Model, is_wanted: Callable[[ir.Node], bool]) -> list[ir.Function]:
    """Those with such a node, in their own body or in one that they call."""
    found: dict[ir.OperatorIdentifier, ir.Function] = {}
    while more := {
        function.identifier(): function
        for function in user_functions(model)
        if function.identifier() not in found
        for node in function.all_nodes()
        if is_wanted(node) or node.op_identifier() in found
    }:
        found |= more
    return list(found.values())


def _type_inputs_by_outputs(graph: ir.Graph) -> None:
    """Inference stops at other vendors' nodes."""
    for node in graph.all_nodes():
        keeps_type = standard_type(node) in PATTERNS and node.op_type != "Loop"
        if keeps_type and node.outputs and (data := input_at(node, 0)):
            data.type = data.type or node.outputs[0].type


def _type_obstacle(data: ir.Value) -> str | None:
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
