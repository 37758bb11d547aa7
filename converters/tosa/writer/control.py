"""If and Loop. Their bodies still read from around them; the emitter passes those tensors in."""

from collections.abc import Sequence

import onnx_ir as ir

from onnx_ferry.converters.tosa.writer.instructions import DOMAIN, INT32, Lowerings
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.loops import as_while

SELECT = Lowerings()


@SELECT.add("If")
def cond_if(node: Node) -> Sequence[Value]:
    for y in node.outputs:
        range_of(y)  # While it has its branches.
    branches = {f"{x}_graph": _taken(node, f"{x}_branch") for x in ("then", "else")}
    return _add(node, "COND_IF", node.operands, node.outputs, **branches)


@SELECT.add("Loop")
def while_loop(node: Node) -> Sequence[Value]:
    initial, condition, body = as_while(node, INT32.high)
    return _add(node, "WHILE_LOOP", initial, initial, cond_graph=condition, body_graph=body)[2:]


def _taken(node: Node, name: str) -> ir.Graph:
    """A body that the old node gives up, so that it outlives that."""
    return node.ir.attributes.pop(name).as_graph()


def _add(
    node: Node, name: str, inputs: Sequence[Value], like: Sequence[Value], **bodies: ir.Graph
) -> Sequence[Value]:
    used = [node.builder.use(x) for x in inputs]
    instruction = ir.node(name, used, bodies, domain=DOMAIN, num_outputs=len(like))
    return node.builder.append(instruction, [y.type for y in like])
