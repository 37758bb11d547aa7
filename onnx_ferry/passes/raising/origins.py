"""Seeing through the nodes that exporters leave around a value."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import rank_of, shape_of
from onnx_ferry.graphs.rewriting.patterns import Match, Pattern, captures, like
from onnx_ferry.graphs.types.tensor_type import Array, Shape
from onnx_ferry.graphs.value import Value


@dataclass(frozen=True)
class _Numbers(Pattern):
    numbers: tuple[int, ...]

    def matches(self, value: Value, reader: Node, match: Match) -> Iterator[Match]:
        known = value.constant
        if known is not None and known.ndim < 2 and tuple(known.flat[:9]) == self.numbers:
            yield match


def numbers(*wanted: int) -> Pattern:
    """A scalar or a short vector with these elements, perhaps cast to its neighbor's type."""
    return _Numbers(wanted) | like.CastLike(_Numbers(wanted), ...)


def origin(node: Node, value: Value) -> Value:
    """The first value that is the same as `value`."""
    while (producer := node.producer(value)) is not None:
        if producer.op_type == "Identity" or _expands_nothing(producer):
            value = producer.operands[0]
        elif producer.op_type == "If" and (passed := _passed_through(producer, value)) is not None:
            value = passed
        else:
            break
    return value


def filling(node: Node, value: Value) -> Array | None:
    """A scalar, if `value` is known to hold nothing else."""
    if (known := value.constant) is not None:
        first = known.flat[:1]
        is_uniform = known.size and first.repeat(known.size).tobytes() == known.tobytes()
        return first.reshape(()) if is_uniform else None
    producer = node.producer(value)
    if producer is not None and producer.op_type in ("Expand", "Identity", "Unsqueeze"):
        return filling(node, producer.operands[0])
    if producer is not None and producer.op_type == "ConstantOfShape":
        filler: Array = producer.attributes.get("value", _FLOAT_ZERO)
        return filler.reshape(())
    return None


def same_sizes(first: Shape | None, second: Shape | None) -> bool:
    """Whether two shapes are known to be equal."""
    return first is not None and first == second and None not in first


def branch_result(node: Node, name: str, index: int = 0) -> Value:
    return node.builder.lookup(node.ir.attributes[name].as_graph().outputs[index])


_FLOAT_ZERO = np.zeros(1, np.float32)
_IS_SCALAR = like.Equal(like.Size(like.Shape("x", start=0, end=None)), numbers(0))


def _expands_nothing(node: Node) -> bool:
    if node.op_type != "Expand":
        return False
    return same_sizes(shape_of(node.ir.inputs[0]), shape_of(node.ir.outputs[0]))


def _passed_through(branching: Node, result: Value) -> Value | None:
    """PyTorch's older exporter asks at run time whether a tensor is a scalar."""
    tested = captures(_IS_SCALAR, branching, branching.operands[0])
    if tested is None or not rank_of(tested["x"].ir):
        return None
    taken = branch_result(branching, "else_branch", result.ir.index() or 0)
    found = captures(like.Identity("x"), branching, taken)
    return found["x"] if found and found["x"].ir.graph is not taken.ir.graph else None
