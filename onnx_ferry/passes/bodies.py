"""Portable bodies for the nodes of a loaded model, at whatever opset it has."""

from collections.abc import Iterable, Sequence
from functools import partial

import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.files.functions import attach_bodies, portable_function
from onnx_ferry.graphs.operator import OPSET, Operator
from onnx_ferry.graphs.rewriting.inspection import describe, tensor_type_of
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops import operator_of
from onnx_ferry.passes.opsets.changing import change_opset


def needs_new_body(node: ir.Node, model: ir.Model, opset: int) -> bool:
    """Whether this node of ours has no body, or one that not every runtime can use.

    Files once told bodies apart by overloads, which many tools ignore. And a tool that changes a
    model's opset may leave its functions behind.
    """
    function = model.functions.get(node.op_identifier())
    if function is None or node.overload:
        return True
    return function.opset_imports.get("") != opset


def operator_at(node: ir.Node) -> Operator:
    """An operator holds its tensor attributes, so those in a file that was found are read."""
    for name, item in list(node.attributes.items()):
        if isinstance(item.value, ir.ExternalTensor) and item.value.base_dir:
            (tensor,) = ir.external_data.convert_tensors_from_external([item.value])
            node.attributes[name] = ir.AttrTensor(name, tensor)
    return operator_of(ir.serde.serialize_node(node))


def recognize(nodes: Iterable[ir.Node]) -> None:
    """Let each of these nodes of ours, whose inputs are typed, hold its operator."""
    for node in nodes:
        if OPERATOR_KEY not in node.meta:
            with located(describe(node)):
                operator = operator_at(node)
                operator.infer([_known_type(x) for x in node.inputs if x is not None])
            node.meta[OPERATOR_KEY] = operator


def build_bodies(model: ir.Model) -> None:
    """Give a new body to each node that holds its operator."""
    attach_bodies(model, [partial(change_opset, opset=model.opset_imports[""])])


def body_obstacle(operator: Operator, inputs: Sequence[TensorType], opset: int) -> str | None:
    """Why `operator` has no body at an `opset` below ours, if it hasn't."""
    passes = [partial(change_opset, opset=opset)]
    try:
        portable_function("trial", operator, operator.seen_by_body(inputs), OPSET, passes)
    except FerryError as error:
        return str(error)
    return None


def _known_type(value: ir.Value) -> TensorType:
    if value.dtype is None:
        raise FerryError(f"the type of {value.name!r} can't be inferred; give it a value_info")
    return tensor_type_of(value)
