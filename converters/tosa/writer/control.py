"""If and Loop. Their bodies still read from around them; the emitter passes those tensors in."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.tosa.writer.instructions import DOMAIN, INT32, Lowerings
from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()


@SELECT.add("If")
def cond_if(node: Node) -> Sequence[Value]:
    for y in node.outputs:
        range_of(y)  # While it has its branches.
    branches = {f"{x}_graph": _taken(node, f"{x}_branch") for x in ("then", "else")}
    return _add(node, "COND_IF", node.operands, node.outputs, **branches)


@SELECT.add("Loop")
def while_loop(node: Node, count: Value | None, flag: Value, *state: Value) -> Sequence[Value]:
    """The counter, the flag and a buffer for each stacked output join the state."""
    builder, op, body = node.builder, node.op, _taken(node, "body")
    if count is not None and range_of(count).low > INT32.high:  # Exporters say so for no limit.
        count = None
    buffers = [op.Expand(np.zeros((), y.dtype), y.static_shape) for y in node.outputs[len(state) :]]
    initial = [builder.constant(np.int64(0)), flag, *state, *buffers]

    with builder.subgraph("condition", [x.type for x in initial]) as (condition, parameters):
        assume(parameters[0], range_of(builder.lookup(body.inputs[0])) + Range(0, 1))
        proceed = parameters[1] if count is None else parameters[1] & (parameters[0] < count)
        condition.outputs.append(builder.copy(proceed).ir)

    builder.open_graphs.append(body)
    iteration, results = builder.lookup(body.inputs[0]), [*map(builder.lookup, body.outputs)]
    for index, buffer in enumerate(buffers, 1 + len(state)):
        body.inputs.append(port := ir.Value(name=f"{body.name}:buffer{index}"))
        set_type(port, buffer.type)
        rows = assume(builder.lookup(port), Range.hull([range_of(results[index]), 0]))
        row = op.Unsqueeze(results[index], [0])
        results[index] = op.ScatterND(rows, iteration.reshape([1, 1]), row)
    body.outputs.clear()
    body.outputs.extend(y.ir for y in (iteration + 1, *results))
    builder.open_graphs.pop()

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
