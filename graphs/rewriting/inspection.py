"""What passes ask of the values and nodes of a finished graph."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Final

import onnx
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.operator import DOMAIN, Operator
from onnx_ferry.graphs.types.tensor_type import Shape, TensorType, ValueType, as_dtype

OBSTACLE_KEY: Final = "onnx_ferry.obstacle"
"""Where in its `meta` an opaque node says why it is."""
REPLACEABLE_KEY: Final = "onnx_ferry.replaceable"
"""Set in the `meta` of a constant for which a runtime will be given other contents."""
_GRAPH: Final = ir.AttributeType.GRAPH


def shape_of(value: ir.Value | None) -> Shape | None:
    if value is None or value.shape is None:
        return None
    return tuple(
        (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value or None
        for dim in value.shape.dims
    )


def type_of(value: ir.Value) -> ValueType:
    """The type that `value` has in its graph; an empty one where it has none."""
    if value.shape is None and (tensor := stored_tensor(value)) is not None:
        return stored_type(tensor)
    if type(value.type) is ir.TensorType and value.type.dtype:
        return TensorType(as_dtype(int(value.type.dtype)), shape_of(value))
    proto: onnx.TypeProto = ir.serde.serialize_value(value, name="value").type
    return proto


def tensor_type_of(value: ir.Value) -> TensorType:
    """The type that `value` has in its graph."""
    known = type_of(value)
    return known if isinstance(known, TensorType) else TensorType.from_proto(known)


def stored_type(tensor: ir.TensorProtocol) -> TensorType:
    return TensorType(as_dtype(int(tensor.dtype)), tensor.shape.dims)  # type: ignore[arg-type]


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """That of an initializer or a Constant node, unless a caller may feed another."""
    if (node := value.producer()) is None or node.op_type != "Constant":
        return None if value.is_graph_input() else value.const_value
    stored = node.attributes.get("value")  # Many times faster than the general way.
    return stored.value if stored and not node.domain else ir.convenience.get_const_tensor(value)


def constant_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """A stored tensor whose contents are final, and which we can find."""
    if (
        value is None
        or (tensor := stored_tensor(value)) is None
        or REPLACEABLE_KEY in value.meta.data
    ):
        return None
    return None if isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir else tensor


def integers(value: ir.Value | None) -> list[int] | None:
    """The contents of a constant such as axes or pads."""
    tensor = constant_tensor(value)
    return None if tensor is None else [int(item) for item in tensor.numpy().flat]


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input."""
    return node.inputs[index] if index < len(node.inputs) else None


def set_inputs(node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)


def standard_type(node: ir.Node) -> str | None:
    """A standard node's operator. Another domain's node may have the same name.

    A node with a `version` of its own is opaque: it has an older spelling, or unknown types.
    """
    return None if node.domain or node.version else node.op_type


def operator_on(node: ir.Node) -> Operator | None:
    return node.meta.data.get(OPERATOR_KEY) if node.domain else None


def op_type_of(node: ir.Node) -> str | None:
    """The operator of a standard node or of one of ours. A user's comes with its domain."""
    if (operator := operator_on(node)) is None:
        return standard_type(node)
    return operator.op_type if node.domain == DOMAIN else f"{node.domain}::{operator.op_type}"


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    if not (attributes := node.attributes.data):
        return []
    return [x.value for x in attributes.values() if x.type is _GRAPH]


def all_nodes(graph: ir.Graph) -> list[ir.Node]:
    """Each before those of its bodies. onnx_ir's own walk takes several times as long."""
    nodes = []
    for node in graph:
        nodes.append(node)
        for body in bodies_of(node):
            nodes += all_nodes(body)
    return nodes


def all_graphs(model: ir.Model) -> list[ir.Graph]:
    graphs = [model.graph]
    for graph in graphs:
        graphs += chain.from_iterable(map(bodies_of, graph))
    return graphs


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    """The main graph, and that of each function."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def all_initializers(model: ir.Model) -> list[ir.Value]:
    return [value for graph in all_graphs(model) for value in graph.initializers.values()]


def all_values(model: ir.Model) -> list[ir.Value]:
    return [value for graph in all_graphs(model) for value in own_values(graph)]


def own_values(graph: ir.Graph) -> list[ir.Value]:
    """Those that it defines, apart from omitted outputs."""
    outputs = (value for node in graph for value in node.outputs if value.name != "")
    return [*dict.fromkeys((*graph.inputs, *graph.initializers.values(), *outputs))]


def dependencies(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and what its bodies read from outside."""
    inputs = [value for value in node.inputs if value is not None]
    return inputs + captured_by(node) if bodies_of(node) else inputs


def captured_by(node: ir.Node) -> list[ir.Value]:
    reads = ((body, x) for body in bodies_of(node) for inner in body for x in dependencies(inner))
    return [x for body, x in reads if x.graph is not body]


def original(value: ir.Value) -> ir.Value:
    """What it is a copy of."""
    while (node := value.producer()) and node.op_identifier()[:2] == ("", "Identity"):
        assert node.inputs[0] is not None
        value = node.inputs[0]
    return value


def inside_sequence_maps(graph: ir.Graph) -> set[ir.Node]:
    """onnxruntime can't load a model with a function call or a kernel of ours there."""
    maps = (node for node in all_nodes(graph) if node.op_type == "SequenceMap")
    return {inner for node in maps for body in bodies_of(node) for inner in all_nodes(body)}


def put_in_order(graph: ir.Graph) -> None:
    """Sort it, unless it is sorted, which takes a tenth of the time to see."""
    later: set[ir.Value] = set()
    for node in reversed(graph):
        later.update(node.outputs)
        if not later.isdisjoint(dependencies(node)):
            graph.sort()
            return


def describe(node: ir.Node) -> str:
    """How messages name a node. One without a name goes by its first output."""
    if node.name or not node.outputs:
        return f"node {node.name or ''!r} ({node.op_type})"
    return f"the {node.op_type} that gives {node.outputs[0].name!r}"


def layer_name(node: ir.Node) -> str:
    """The node's name, without the `/OpType` that the builder adds to a layer's."""
    return re.sub(rf"/{re.escape(node.op_type)}(_\d+)*$", "", node.name or "")


def is_named(value: ir.Value) -> bool:
    """Whether someone chose its name. The builder's own are `<node>:<index>`."""
    node = value.producer()
    return node is None or value.name != f"{node.name}:{value.index()}"


def permutation_of(node: ir.Node) -> tuple[int, ...] | None:
    """Every axis in its new order, if `node` is a transposition of a known rank."""
    if (operator := operator_on(node)) is None and standard_type(node) != "Transpose":
        return None
    rank = rank_of(node.inputs[0])
    if operator is not None:
        return None if rank is None else operator.permutation(rank)
    if "perm" in node.attributes:
        return tuple(node.attributes["perm"].as_ints())
    return None if rank is None else tuple(reversed(range(rank)))
