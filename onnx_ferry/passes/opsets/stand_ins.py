"""Other nodes for those that can't be built again as they are."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import Any, Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.inference import attribute_values
from onnx_ferry.graphs.decompositions.normalizations import by_mean_and_variance
from onnx_ferry.graphs.rewriting.driver import run_passes
from onnx_ferry.graphs.rewriting.inspection import all_nodes
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.opsets.spelling import respell_all

_SOFTMAXES: Final = ("Hardmax", "LogSoftmax", "Softmax")


def raise_opset(model: ir.Model, opset: int) -> None:
    """Respell the standard nodes of a typed model, and replace those that can't be."""
    if not respell_all(model, opset):
        replace_older_nodes(model, set(all_nodes(model.graph)))


def replace_older_nodes(model: ir.Model, nodes: Container[ir.Node]) -> None:
    """Those of `nodes` that have kept an opset of their own."""
    run_passes(model, [EachGraph(partial(_replace_older_nodes, nodes))])


def _replace_older_nodes(nodes: Container[ir.Node], scope: Scope) -> bool:
    for node in scope.nodes():
        if (version := node.ir.version) and not node.ir.domain and node.ir in nodes:
            with located(node), scope.before(node):
                if (result := stand_in(node.ir, node.operands, version)) is None:
                    raise FerryError(f"needs opset {version}, and others {scope.editor.opset}")
                scope.editor.replace(node.output, result)
    scope.editor.remove_unread([])
    return False


def stand_in(node: ir.Node, inputs: Sequence[Value], opset: int) -> Value | None:
    """For an old operator that no change of spelling updates, or one that ONNX infers wrongly."""
    if not inputs:
        return None
    x, op, attributes = inputs[0], inputs[0].builder.op, attribute_values(node, opset)
    if node.op_type in _SOFTMAXES and opset < 13:
        return op[node.op_type](op.Flatten(x, axis=attributes["axis"])).reshape(op.Shape(x))
    if node.op_type in ("Resize", "Upsample") and opset < 11:
        scales = inputs[1].constant if inputs[1:] else np.float32(attributes["scales"])
        if scales is not None and (attributes["mode"] == "linear" or (scales >= 1).all()):
            rules = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return op.Resize(x, None, scales, mode=attributes["mode"], **rules)
    if node.op_type == "MeanVarianceNormalization" and opset >= 9:
        return by_mean_and_variance(op, x, axes=attributes["axes"])
    if node.op_type == "ConvTranspose" and (pads := _same_pads(attributes, inputs[1])):
        settings = {**attributes, "auto_pad": "NOTSET", "pads": pads}
        return op.ConvTranspose(*inputs, outputs=1, **settings)[0]
    return None


def _same_pads(attributes: Mapping[str, Any], weights: Value) -> list[int] | None:
    """A transposed convolution's. They take up output_padding, which ONNX's inference adds."""
    shape, mode = static(weights.type.shape), attributes["auto_pad"]
    if shape is None or not mode.startswith("SAME") or "output_shape" in attributes:
        return None
    spans = (np.array(shape[2:]) - 1) * attributes.get("dilations", 1) + 1
    total = (spans + attributes.get("output_padding", 0) - attributes.get("strides", 1)).clip(0)
    before = (total + (mode == "SAME_LOWER")) // 2
    return [*before.tolist(), *(total - before).tolist()]
