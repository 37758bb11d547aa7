"""What passes ask of the values and nodes of a finished graph."""

import re

import onnx
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.types.tensor_type import Shape, TensorType, ValueType, as_dtype


def shape_of(value: ir.Value | None) -> Shape | None:
    """The shape that `value` is stamped with."""
    if value is None or value.shape is None:
        return None
    return tuple(
        (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value or None
        for dim in value.shape
    )


def stamp_of(value: ir.Value) -> ValueType:
    """The type that `value` is stamped with; an empty one where it has none."""
    if value.shape is None and (tensor := constant_tensor(value)) is not None:
        return TensorType(as_dtype(int(tensor.dtype)), tuple(tensor.shape.numpy()))
    if type(value.type) is ir.TensorType and value.type.dtype:
        return TensorType(as_dtype(int(value.type.dtype)), shape_of(value))
    proto: onnx.TypeProto = ir.serde.serialize_value(value, name="value").type
    return proto


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def constant_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The contents of an initializer or a Constant node, unless a caller may feed others."""
    if value is None or value.is_graph_input():
        return None
    return ir.convenience.get_const_tensor(value)


def integers(value: ir.Value | None) -> list[int] | None:
    """The contents of a constant such as axes or pads."""
    tensor = constant_tensor(value)
    if tensor is None or isinstance(tensor, ir.ExternalTensor):
        return None
    return [int(item) for item in tensor.numpy().flat]


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input."""
    return node.inputs[index] if index < len(node.inputs) else None


def standard_type(node: ir.Node) -> str | None:
    """A standard node's operator. Another domain's node may have the same name."""
    return None if node.domain else node.op_type


def op_type_of(node: ir.Node) -> str | None:
    """The operator of a standard node or of one of ours, whose names never clash."""
    operator: Operator | None = node.meta.get(OPERATOR_KEY)
    return standard_type(node) if operator is None else operator.op_type


def describe(node: ir.Node) -> str:
    """How messages name a node. One without a name goes by its first output."""
    if node.name or not node.outputs:
        return f"node {node.name or ''!r} ({node.op_type})"
    return f"the {node.op_type} that gives {node.outputs[0].name!r}"


def layer_name(node: ir.Node) -> str:
    """The node's name, without the `/OpType` that the builder adds to a layer's."""
    return re.sub(rf"/{re.escape(node.op_type)}(_\d+)*$", "", node.name or "")


def permutation_of(node: ir.Node) -> tuple[int, ...] | None:
    """Every axis in its new order, if `node` is a transposition of a known rank."""
    operator: Operator | None = node.meta.get(OPERATOR_KEY)
    if operator is None and standard_type(node) != "Transpose":
        return None
    rank = rank_of(node.inputs[0])
    if operator is not None:
        return None if rank is None else operator.permutation(rank)
    if "perm" in node.attributes:
        return tuple(node.attributes["perm"].as_ints())
    return None if rank is None else tuple(reversed(range(rank)))
