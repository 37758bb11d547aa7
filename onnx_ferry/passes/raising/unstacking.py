"""The spellings of Unstack: slices of size 1, which nothing reads but a Squeeze of that axis."""

from collections.abc import Sequence

import onnx_ir as ir

from onnx_ferry.graphs.rewriting.driver import Replacement
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import input_at, integers, shape_of, standard_type
from onnx_ferry.graphs.types.tensor_type import Shape
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.unstack import Unstack
from onnx_ferry.passes.raising.judge import Judge, add_ours


def split(node: Node, judge: Judge) -> Replacement:
    x, axis, count = node.operands[0], node.attributes["axis"], len(node.outputs)
    shape = shape_of(x.ir)
    if not shape or not -len(shape) <= axis < len(shape) or shape[axis] != count:
        return None
    if _numbers(node.ir, "split", default=[1] * count) != [1] * count:
        return None
    return _unstack(node, judge, axis % len(shape), node.outputs)


def slices(node: Node, judge: Judge) -> Replacement:
    """A Slice for each position, of which that of position 0 comes first."""
    x, graph = node.operands[0], node.ir.graph
    shape = shape_of(x.ir) or ()
    if graph is None or (taken := _taken(node.ir, shape)) is None or taken[1]:
        return None
    axis, count = taken[0], shape[taken[0]]
    siblings: dict[tuple[int, int] | None, ir.Node] = {
        _taken(reader, shape): reader
        for reader in (*x.ir.consumers(), node.ir)
        if reader.graph is graph and reader.inputs[0] is x.ir
    }
    if not isinstance(count, int) or not all((axis, i) in siblings for i in range(count)):
        return None
    chosen = [siblings[axis, position] for position in range(count)]
    if count < 2 or next(filter(set(chosen).__contains__, graph)) is not node.ir:
        return None
    return _unstack(node, judge, axis, [node.builder.node(item).output for item in chosen])


def _unstack(node: Node, judge: Judge, axis: int, pieces: Sequence[Value]) -> Replacement:
    x = node.operands[0]
    if not all(_is_only_squeezed(y.ir, axis, x.ndim) for y in pieces):
        return None
    squeezed = {
        index: reader.output for index, piece in enumerate(pieces) for reader in node.readers(piece)
    }
    operator = Unstack(axis=axis, output_count=len(pieces))
    if not judge.accepts(node, operator, [x], squeezed.values()):
        return None
    results = add_ours(node, operator, [x])
    for index, y in squeezed.items():
        node.builder.replace(y, results[index])
    return [None] * len(node.outputs)


def _taken(node: ir.Node, shape: Shape) -> tuple[int, int] | None:
    """The axis and the position, if `node` is a Slice of just one."""
    if standard_type(node) != "Slice":
        return None
    given = [input_at(node, place) for place in range(1, 5)]
    match [
        [default] if x is None else integers(x)
        for x, default in zip(given, (None, None, 0, 1), strict=True)
    ]:
        case [[int(start)], [int(end)], [int(axis)], [1]] if -len(shape) <= axis < len(shape):
            size = shape[axis]
            positions = range(size)[start:end] if isinstance(size, int) else range(0)
            return (axis % len(shape), positions[0]) if len(positions) == 1 else None
    return None


def _is_only_squeezed(piece: ir.Value, axis: int, rank: int) -> bool:
    readers = piece.consumers()
    if piece.is_graph_output() or len(readers) > 1:
        return False
    return all(
        standard_type(reader) == "Squeeze"
        and reader.graph is piece.graph
        and _numbers(reader, "axes") in ([axis % rank], [axis % rank - rank])
        for reader in readers
    )


def _numbers(node: ir.Node, name: str, default: list[int] | None = None) -> list[int] | None:
    """The second input if it is constant, which before opset 13 was an attribute."""
    if name in node.attributes:
        return list(node.attributes[name].as_ints())
    return default if input_at(node, 1) is None else integers(node.inputs[1])
