"""A Loop for a target that has only `while`, on state of fixed sizes."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value


class While(NamedTuple):
    initial: list[Value]
    """A counter and a flag, and then one for each of the Loop's outputs."""
    condition: ir.Graph
    body: ir.Graph
    """Like the condition, it still reads from around it."""


def as_while(node: Node, most_trips: int) -> While:
    """The node gives up its body. Each stacked output becomes a buffer, with a row for each trip.

    A count beyond `most_trips` is none, which is what exporters mean by it.
    """
    (count, flag, *_), state = node.inputs, node.operands[1 + (node.input(0) is not None) :]
    assert flag is not None
    builder, op = node.builder, node.op
    if count is not None and range_of(count).low > most_trips:
        count = None
    buffers = [op.Expand(np.zeros((), y.dtype), y.static_shape) for y in node.outputs[len(state) :]]
    initial = [builder.constant(np.int64(0)), flag, *state, *buffers]
    body = node.ir.attributes.pop("body").as_graph()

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
    return While(initial, condition, body)
