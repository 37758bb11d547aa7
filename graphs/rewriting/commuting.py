"""Which nodes can work on transposed tensors, and what changes in them when they do."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

import onnx_ir as ir

from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.rewriting.editor import Editor
from onnx_ferry.graphs.rewriting.inspection import (
    input_at,
    integers,
    operator_on,
    rank_of,
    shape_of,
    standard_type,
    tensor_type_of,
)
from onnx_ferry.graphs.types.families import ELEMENTWISE, REDUCTIONS
from onnx_ferry.graphs.types.permutations import Perm
from onnx_ferry.graphs.types.tensor_type import static

_PACKED: Final = ("FLOAT4", "FLOAT6", "FLOAT8", "INT2", "INT4", "UINT2", "UINT4")


@dataclass(frozen=True)
class Commutation:
    """How a node gives transposed outputs when it gets transposed inputs."""

    rank: int
    inputs: Sequence[int] = (0,)
    """The inputs to transpose. Those of a lower rank broadcast."""
    axis: int | None = None
    """The attribute `axis`, which must follow its axis."""
    axes: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By position, inputs that list axes and must follow them."""
    pads: int | None = None
    """The position of an input that holds a number for each axis's start, then for its end."""
    dropped: Collection[int] = ()
    """The axes that the outputs lack."""
    added: Collection[int] = ()
    """The axes that the inputs lack."""


def commutation(node: ir.Node) -> Commutation | None:
    """How `node`, of opset 18 or later, commutes with a transposition, if it does."""
    if operator := operator_on(node):
        return _custom(node, operator)
    op_type = standard_type(node)
    if not all(x is None or _is_movable(x) for x in (*node.inputs, *node.outputs)):
        return None
    if op_type in ELEMENTWISE:
        return _elementwise(node)
    if op_type == "Gather" and rank_of(node.inputs[0]) == 1:
        return _through_input(node, 1)
    if op_type in _RULES and (rank := rank_of(node.inputs[0])):
        return _RULES[op_type](node, rank)
    return None


def adapt(node: ir.Node, how: Commutation, layout: Perm, editor: Editor) -> None:
    """Make `node` mean the same on inputs that are transposed by `layout`."""
    if operator := node.meta.get(OPERATOR_KEY):
        node.meta[OPERATOR_KEY] = operator = operator.transposed(layout)
        node.attributes.clear()
        for attribute in operator.attributes():
            node.attributes.add(ir.serde.deserialize_attribute(attribute))
    if how.axis is not None:
        node.attributes.add(ir.AttrInt64("axis", layout.index(how.axis % how.rank)))
    inputs = {
        index: editor.vector(*(layout.index(axis % how.rank) for axis in axes))
        for index, axes in how.axes.items()
    }
    if standard_type(node) == "Slice":  # Its lists must be of one type.
        inputs[3] = inputs[3].astype(editor.node(node).operands[1].dtype)
    if standard_type(node) == "Shape":  # It becomes a Gather from the transposed shape.
        inputs[0] = editor.op.Shape(editor.node(node).operands[0])
        node.op_type = "Gather"
        node.attributes.clear()
    if how.pads is not None:
        order = [*layout, *(how.rank + axis for axis in layout)]
        inputs[how.pads] = editor.op.Gather(editor.node(node).operands[how.pads], order)
    for index, value in inputs.items():
        node.resize_inputs(max(len(node.inputs), index + 1))
        node.replace_input_with(index, editor.use(value))


def _is_movable(value: ir.Value) -> bool:
    """Not every transposition takes the floats of a byte, or integers of less."""
    return value.dtype is None or not value.dtype.name.startswith(_PACKED)


def _custom(node: ir.Node, operator: Operator) -> Commutation | None:
    index = operator.pointwise_input([tensor_type_of(x) for x in node.inputs if x is not None])
    return None if index is None else _through_input(node, index)


def _through_input(node: ir.Node, index: int) -> Commutation | None:
    rank = rank_of(node.inputs[index])
    return Commutation(rank, [index]) if rank else None


def _elementwise(node: ir.Node) -> Commutation | None:
    shapes = {index: shape_of(x) for index, x in enumerate(node.inputs) if x is not None}
    rank = rank_of(node.outputs[0])
    if not rank or None in shapes.values():
        return None
    if node.op_type == "Clip":  # Its bounds must stay scalars.
        return Commutation(rank)
    # One element broadcasts alike in any order.
    return Commutation(rank, [i for i, dims in shapes.items() if set(dims or ()) - {1}])


def _along_axis(default: int) -> Callable[[ir.Node, int], Commutation]:
    return lambda node, rank: Commutation(rank, axis=node.attributes.get_int("axis", default))


def _concat(node: ir.Node, rank: int) -> Commutation:
    return Commutation(rank, range(len(node.inputs)), axis=node.attributes.get_int("axis"))


def _quantization(node: ir.Node, rank: int) -> Commutation | None:
    scale = shape_of(node.inputs[1])
    block_size = node.attributes.get_int("block_size")
    if scale is None or block_size:
        return None
    if scale in ((), (1,)):
        return Commutation(rank)
    return Commutation(rank, axis=node.attributes.get_int("axis", 1))


def _arg_extreme(node: ir.Node, rank: int) -> Commutation:
    axis = node.attributes.get_int("axis", 0)
    return Commutation(rank, axis=axis, dropped=_dropped(node, [axis], rank))


def _reduction(node: ir.Node, rank: int) -> Commutation | None:
    axes = [] if input_at(node, 1) is None else integers(node.inputs[1])
    if axes is None:
        return None
    if axes:
        return Commutation(rank, axes={1: axes}, dropped=_dropped(node, axes, rank))
    reduced = () if node.attributes.get_int("noop_with_empty_axes", 0) else range(rank)
    return Commutation(rank, dropped=_dropped(node, reduced, rank))


def _dropped(node: ir.Node, axes: Sequence[int], rank: int) -> set[int]:
    return set() if node.attributes.get_int("keepdims", 1) else {axis % rank for axis in axes}


def _pad(node: ir.Node, rank: int) -> Commutation | None:
    # Never with `axes`, which onnxruntime ignores when it moves a Transpose through a Pad.
    return Commutation(rank, pads=1) if input_at(node, 3) is None else None


def _slice(node: ir.Node, rank: int) -> Commutation | None:
    axes: Sequence[int] | None = integers(input_at(node, 3))
    if input_at(node, 3) is None and (starts := static(shape_of(node.inputs[1]))):
        axes = range(starts[0])
    return None if axes is None else Commutation(rank, axes={3: axes})


def _squeeze(node: ir.Node, rank: int) -> Commutation | None:
    axes = integers(input_at(node, 1))
    return Commutation(rank, axes={1: axes}, dropped={a % rank for a in axes}) if axes else None


def _unsqueeze(node: ir.Node, rank: int) -> Commutation | None:
    if not (axes := integers(node.inputs[1])):
        return None
    rank += len(axes)
    return Commutation(rank, axes={1: axes}, added={axis % rank for axis in axes})


def _shape(node: ir.Node, rank: int) -> Commutation:
    axes = range(rank)[node.attributes.get_int("start") : node.attributes.get_int("end")]
    return Commutation(rank, axes={1: axes}, dropped=range(rank))


_RULES: Final[dict[str | None, Callable[[ir.Node, int], Commutation | None]]] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantization),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _along_axis(-1)),
    "Concat": _concat,
    "Pad": _pad,
    "Shape": _shape,
    "Size": lambda _, rank: Commutation(rank, dropped=range(rank)),
    "Slice": _slice,
    "Split": _along_axis(0),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}
