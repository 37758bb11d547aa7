"""Finishing what PyTorch's exporter wrote: its placeholders become the nodes of our rules."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules.common import _basic_rules, _collapse_slices

from onnx_ferry.converters.pytorch.calls import Call, type_of
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.legal import kernels, legalise
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import all_nodes, constant_tensor, input_at, root_graphs
from onnx_ferry.graphs.rewriting.scopes import Scope, scopes_of
from onnx_ferry.passes.bodies import build_bodies
from onnx_ferry.passes.pipeline import simplify
from onnx_ferry.passes.pools import NAN_POOLS

PLACEHOLDERS: Final = "onnx_ferry.placeholders"
"""Their domain. Each has the `index` of its call."""
_LAYERS: Final = ("BatchNormalization", "Conv", "ConvTranspose")


def restore_doubles(model: ir.Model) -> None:
    """The exporter rounds a Python number to float32 before it casts it to float64."""
    for node in (x for graph in root_graphs(model) for x in all_nodes(graph)):
        source, rounded = node.meta.get("node"), constant_tensor(input_at(node, 0))
        if not (node.op_type in ("Cast", "CastLike") and source and rounded is not None):
            continue
        if getattr(source.meta.get("val"), "dtype", None) != torch.float64 or rounded.size != 1:
            continue
        for number in (*source.args, *source.kwargs.values()):
            if (
                isinstance(number, float)
                and torch.tensor(number).float().item() == rounded.numpy().item()
            ):
                whole = ir.tensor(np.full(rounded.numpy().shape, number))
                node.prepend(constant := ir.node("Constant", [], {"value": whole}))
                node.replace_input_with(0, constant.outputs[0])


def fold(model: ir.Model) -> None:
    """The exporter's optimizer, but for rules that change results: one drops `+ 1e-8`."""
    rules = [*_basic_rules.basic_optimization_rules(), *_collapse_slices.rules]
    for _ in range(2):
        optimizer.fold_constants(model, onnx_shape_inference=True)
        rewriter.RewritePass(rules)(model)
        common.RemoveUnusedNodesPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    common.LiftSubgraphInitializersToMainGraphPass()(model)


def expand(model: ir.Model, calls: Sequence[Call]) -> list[str]:
    """Apply the rules, and say why any refused. The exporter's own nodes are opaque from now on."""
    places = {}
    for node in all_nodes(model.graph):
        node.version = model.opset_imports.get(node.domain, 1)
        if node.domain == PLACEHOLDERS:
            call = places[node] = calls[node.attributes["index"].as_int()]
            examples = [*(x.meta["val"] for x in call.sources), *call.results]
            for value, example in zip([*node.inputs, *node.outputs], examples, strict=True):
                assert value is not None
                set_type(value, type_of(example))
    model.opset_imports.pop(PLACEHOLDERS, None)
    refusals = []
    for scope in scopes_of(model):
        for place in (x for x in scope.nodes() if x.ir in places):
            try:
                _replace(scope, place, places[place.ir])
            except FerryError as error:
                refusals.append(f"{places[place.ir]}: {error}")
    return refusals


def _replace(scope: Scope, place: Node, call: Call) -> None:
    with scope.before(place) as added:
        results = call.build(scope.editor, dict(zip(call.sources, place.operands, strict=True)))
        for old, new in zip(place.outputs, results, strict=True):
            if new is not None:
                scope.editor.replace(old, new)
            elif old.ir.uses() or old.ir.is_graph_output():
                raise FerryError(f"its output {old.ir.index()} is not translated")
    scope.editor.remove_unread([place.ir, *added])


def finish(model: ir.Model, *, optimize: bool) -> None:
    """Treat the nodes of our rules as those of any converted model."""
    if optimize:
        simplify(model)
    NAN_POOLS(model)
    spared = [node for node in all_nodes(model.graph) if _is_left_to_optimize(node)]
    for node in spared:
        node.domain = PLACEHOLDERS
    legalise(model)
    for node in spared:
        node.domain = ""
    for node in all_nodes(model.graph):
        node.version = None
    common.RemoveUnusedNodesPass()(model)
    common.OutputFixPass()(model)
    common.NameFixPass()(model)
    build_bodies(model)


def _is_left_to_optimize(node: ir.Node) -> bool:
    """It supplies what onnxruntime lacks. A layer in float16 stays so, for other processors."""
    is_layer = node.op_type in _LAYERS and node.outputs[0].dtype == ir.DataType.FLOAT16
    return not kernels.has_type(node) and (is_layer or bool(node.version))
