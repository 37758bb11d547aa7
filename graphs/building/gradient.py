"""Reverse-mode differentiation through a graph of custom operators."""

import onnx_ir as ir

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.builder import OPERATOR_KEY, Builder
from onnx_ferry.graphs.building.idioms import zeros
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.rewriting.inspection import dependencies
from onnx_ferry.graphs.types.tensor_type import FLOATS, intersect_shapes
from onnx_ferry.graphs.value import Value


def gradient(builder: Builder, y: Value, wrt: Value, upstream: Value) -> Value:
    """Add the nodes for the vector-Jacobian product `upstream * dy/dwrt`."""
    if wrt.dtype not in FLOATS or y.dtype not in FLOATS or upstream.dtype != y.dtype:
        raise FerryError(
            "y and wrt must be floats, and upstream of y's type; "
            f"got {y.type}, {wrt.type} and {upstream.type}"
        )
    with located("y and upstream"):
        intersect_shapes(y.type.shape, upstream.type.shape)

    gradients = {y.ir: upstream}
    for node in reversed(_nodes_downstream(builder, wrt)):
        if not any(output in gradients for output in node.outputs):
            continue
        operator: Operator | None = node.meta.get(OPERATOR_KEY)
        if operator is None:
            raise FerryError(f"no gradient for {node.op_type} (node {node.name!r})")
        inputs = [builder.lookup(value) for value in node.inputs if value is not None]
        outputs = [builder.lookup(value) for value in node.outputs]
        shares = operator.gradient(inputs, outputs, [gradients.get(x) for x in node.outputs])
        for x, share in zip(
            inputs, [shares] if isinstance(shares, Value) else shares, strict=False
        ):
            if share is not None:
                gradients[x.ir] = gradients[x.ir] + share if x.ir in gradients else share
    if wrt.ir not in gradients:
        gradients[wrt.ir] = zeros(builder.op.Shape(wrt), wrt.dtype)
    return builder.refine(gradients[wrt.ir], wrt.type.shape)


def _nodes_downstream(builder: Builder, source: Value) -> list[ir.Node]:
    """The nodes that `source` reaches, in order. Integers are flat, so they end a path."""
    reached, nodes = {source.ir}, []
    for graph in builder.open_graphs:
        for node in graph:
            if not reached.isdisjoint(dependencies(node)):
                nodes.append(node)
                reached.update(x for x in node.outputs if x.dtype and x.dtype.is_floating_point())
    return nodes
