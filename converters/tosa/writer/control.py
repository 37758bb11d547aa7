"""If and Loop. Their bodies still read from around them; the emitter passes those tensors in."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnx_ferry.converters.tosa.writer.instructions import DOMAIN
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.rewriting.while_loops import Carried, as_while, taken_branches
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()


@SELECT.add("If")
def cond_if(node: Node) -> Sequence[Value]:
    types = [y.type for y in node.outputs]
    return _add(node, "COND_IF", node.operands, types, taken_branches(node))


@SELECT.add("Loop")
def while_loop(node: Node) -> Sequence[Value]:
    buffers = [*map(_buffer, node.outputs[len(node.inputs) - 2 :])]
    return _add(node, "WHILE_LOOP", *as_while(node, buffers))[1 : 1 + len(node.outputs)]


def _buffer(stacked: Value) -> Carried:
    op = stacked.builder.op

    def with_row(rows: Value, turn: Value, results: Sequence[Value]) -> Value:
        row = results[stacked.ir.index() or 0]
        assume(rows, Range.hull([range_of(row), 0]))
        return op.ScatterND(rows, turn.reshape([1, 1]), op.Unsqueeze(row, [0]))

    zeros = op.Expand(np.zeros((), stacked.dtype), stacked.static_shape)
    return Carried(zeros, stacked.type, with_row)


def _add(
    node: Node,
    name: str,
    inputs: Sequence[Value],
    types: Sequence[TensorType],
    bodies: Mapping[str, ir.Graph],
) -> Sequence[Value]:
    used = [node.builder.use(x) for x in inputs]
    instruction = ir.node(name, used, bodies, domain=DOMAIN, num_outputs=len(types))
    return node.builder.append(instruction, types)
