"""If and Loop. Their bodies still read from around them; the emitter passes those tensors in."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.tflite.writer.instructions import INT32, builtin, builtins
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.while_loops import Carried, as_while, taken_branches
from onnx_ferry.graphs.types.tensor_type import TensorType, static
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()


@SELECT.add("If")
def branch(node: Node) -> Sequence[Value]:
    types = [y.type for y in node.outputs]
    return builtins(node.builder, "IF", node.operands, types, bodies=taken_branches(node))


@SELECT.add("Loop")
def repeat(node: Node) -> Sequence[Value]:
    builder, carried = node.builder, len(node.inputs) - 2
    stacks = [_Buffer(y) if static(y.shape) else _Growing(y) for y in node.outputs[carried:]]
    extra = [item for stack in stacks for item in stack.carried]
    if any(static(y.shape) is None for y in node.outputs[:carried]):
        # LiteRT looks for a shape that changes in the first turn, and overlooks 0 becoming 1.
        sizes = TensorType(INT32, (None,))
        first, later = (builder.constant(np.zeros(count, INT32)) for count in (1, 2))
        extra.append(Carried(first, sizes, lambda *_: builder.copy(later)))
    initial, types, bodies = as_while(node, extra)
    turns, *results = builtins(builder, "WHILE", initial, types, bodies=bodies)
    last = iter(results[carried:])
    stacked = [stack.result(turns, *(next(last) for _ in stack.carried)) for stack in stacks]
    return [*results[:carried], *stacked]


class _Buffer:
    """For a stacked output of a fixed shape."""

    def __init__(self, y: Value) -> None:
        self._index = y.ir.index() or 0
        zeros = y.builder.op.Expand(np.zeros((), y.dtype), y.static_shape)
        self.carried = [Carried(zeros, y.type, self._updated)]

    def _updated(self, buffer: Value, turn: Value, results: Sequence[Value]) -> Value:
        corner = turn.astype(INT32) * np.eye(1, buffer.ndim, dtype=INT32)[0]
        return builtin("DYNAMIC_UPDATE_SLICE", buffer, results[self._index][None], corner)

    def result(self, turns: Value, buffer: Value) -> Value:
        return buffer


class _Growing:
    """For any other: its elements so far, behind one that is dropped, and the shape of a row."""

    def __init__(self, y: Value) -> None:
        builder, index, op = y.builder, y.ir.index() or 0, y.builder.op
        sizes = builder.vector(*(size if isinstance(size, int) else 0 for size in y.shape[1:]))
        self._sizes = sizes
        self.carried = [
            Carried(
                builder.constant(np.zeros(1, y.dtype)),
                TensorType(y.dtype, (None,)),
                lambda flat, _, results: op.Concat(flat, results[index].reshape([-1]), axis=0),
            )
        ]
        if static(y.shape[1:]) is None:
            self.carried.append(Carried(sizes, sizes.type, lambda _, __, ys: op.Shape(ys[index])))

    def result(self, turns: Value, flat: Value, sizes: Value | None = None) -> Value:
        return flat[1:].reshape([turns, self._sizes if sizes is None else sizes])
