"""Other nodes for those that can't be built again as they are."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import Any, Final

import numpy as np
import onnx
import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.idioms import axis_size
from onnx_ferry.graphs.building.inference import attribute_values
from onnx_ferry.graphs.decompositions.formulas import FORMULAS
from onnx_ferry.graphs.decompositions.normalizations import by_mean_and_variance
from onnx_ferry.graphs.rewriting.driver import run_passes
from onnx_ferry.graphs.rewriting.inspection import all_nodes
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.graphs.types.families import ELEMENTWISE
from onnx_ferry.graphs.types.tensor_type import static
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.opsets.spelling import respell_all

_TENSORFLOWS_NEAREST: Final = {
    "mode": "nearest",
    "coordinate_transformation_mode": "tf_half_pixel_for_nn",
    "nearest_mode": "floor",
}
_SAME_PIXELS: Final = {
    "coordinate_transformation_mode": "half_pixel",
    "nearest_mode": "round_prefer_ceil",
}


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
                if (results := stand_in(node.ir, node.operands, version)) is None:
                    raise FerryError(f"needs opset {version}, and others {scope.editor.opset}")
                for old, new in zip(node.outputs, results, strict=False):
                    scope.editor.replace(old, new)
    scope.editor.remove_unread([])
    return False


def stand_in(node: ir.Node, inputs: Sequence[Value], opset: int) -> Sequence[Value] | None:
    """For an old operator that no change of spelling updates, or one that ONNX infers wrongly."""
    if not inputs:
        return None
    x, op, attributes = inputs[0], inputs[0].builder.op, attribute_values(node, opset)
    match node.op_type:
        case "Hardmax" | "LogSoftmax" | "Softmax" if opset < 13:
            rows = _add("Flatten", x, axis=attributes["axis"])
            return [_add("Reshape", _add(node.op_type, rows), _add("Shape", x), allowzero=1)]
        case "Clip" if opset < 11 and not x.is_tensor:
            return [_add("Clip", x, *(_number(attributes[key], x) for key in ("min", "max")))]
        case "Pad" if opset < 11 and not x.is_tensor:
            sizes, fill = x.builder.vector(*attributes["pads"]), _number(attributes["value"], x)
            return [_add("Pad", x, sizes, fill, mode=attributes["mode"])]
        case "Resize" | "Upsample" if 7 <= opset < 11:
            scales = inputs[1] if inputs[1:] else x.builder.value(np.float32(attributes["scales"]))
            return [_resize(x, scales, attributes["mode"], may_shrink=node.op_type == "Resize")]
        case "Resize" if opset < 13 and attributes | _TENSORFLOWS_NEAREST == attributes:
            return op.Resize(*inputs, outputs=1, **(attributes | _SAME_PIXELS))
        case "GridSample" if opset < 20:
            attributes["mode"] = attributes["mode"].removeprefix("bi")
            return op.GridSample(*inputs, outputs=1, **attributes)
        case "GroupNormalization" if opset < 21:  # Its scale and bias were one for each group.
            shape = x.builder.vector(1, axis_size(x, 1) / attributes["num_groups"])
            vectors = (op.Expand(op.Unsqueeze(v, [1]), shape).reshape([-1]) for v in inputs[1:])
            return op.GroupNormalization(x, *vectors, outputs=1, **attributes)
        case "Scatter":
            return op.ScatterElements(*inputs, outputs=1, **attributes)
        case "TopK" if opset < 10:
            return op.TopK(x, [attributes["k"]], axis=attributes["axis"], outputs=2)
        case name if name in ELEMENTWISE and opset < 7 and "axis" in attributes:
            end = attributes["axis"] + inputs[1].ndim  # Broadcasting began at that axis.
            return [op[name](x, inputs[1][(..., *[None] * (x.ndim - end))])]
        case "Swish":  # onnxruntime has it in opset 24 alone.
            return [FORMULAS["Swish"](op, x, **attributes)]
        case "MeanVarianceNormalization" if opset >= 9:
            return [by_mean_and_variance(op, x, axes=attributes["axes"])]
        case "ConvTranspose" if pads := _same_pads(attributes, inputs[1]):
            settings = {**attributes, "auto_pad": "NOTSET", "pads": pads}
            return op.ConvTranspose(*inputs, outputs=1, **settings)
    return None


def _add(op_type: str, *inputs: Value, **attributes: Any) -> Value:
    """Behind another vendor's node no type may be known, and the node then goes unchecked."""
    builder = inputs[0].builder
    if all(x.is_tensor for x in inputs):
        return builder.op[op_type](*inputs, outputs=1, **attributes)[0]
    node = ir.node(op_type, [*map(builder.use, inputs)], attributes)
    return builder.append(node, [onnx.TypeProto()])[0]


def _number(number: float, like: Value) -> Value:
    return _add("CastLike", like.builder.constant(np.float32(number)), like)


def _resize(x: Value, scales: Value, mode: str, may_shrink: bool) -> Value:
    """The nearest pixel was the one before on an axis that grows, else the one after."""
    op, known = x.builder.op, scales.constant
    rules = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest" and may_shrink and (known is None or (known < 1).any()):
        (x,) = op.Resize(x, None, op.Min(scales, 1), nearest_mode="ceil", outputs=1, **rules)
        if known is not None and (known <= 1).all():
            return x
        scales = op.Max(scales, 1)
    return op.Resize(x, None, scales, nearest_mode="floor", outputs=1, **rules)[0]


def _same_pads(attributes: Mapping[str, Any], weights: Value) -> list[int] | None:
    """A transposed convolution's. They take up output_padding, which ONNX's inference adds."""
    shape, mode = static(weights.type.shape), attributes["auto_pad"]
    if shape is None or not mode.startswith("SAME") or "output_shape" in attributes:
        return None
    spans = (np.array(shape[2:]) - 1) * attributes.get("dilations", 1) + 1
    total = (spans + attributes.get("output_padding", 0) - attributes.get("strides", 1)).clip(0)
    before = (total + (mode == "SAME_LOWER")) // 2
    return [*before.tolist(), *(total - before).tolist()]
