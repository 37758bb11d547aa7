"""What passes ask of the values and nodes of a finished graph."""

import onnx_ir as ir

from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.types.tensor_type import Shape


def shape_of(value: ir.Value | None) -> Shape | None:
    """The shape that `value` is stamped with."""
    if value is None or value.shape is None:
        return None
    return tuple(
        (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value or None
        for dim in value.shape
    )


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
