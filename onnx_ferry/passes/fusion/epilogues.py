"""The element-wise nodes after a layer, as a program that its kernel runs before it stores."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import Array, Shape, TensorType, static
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.programs import Kind, Program
from onnx_ferry.passes.fusion.meanings import leaf, term_of
from onnx_ferry.passes.fusion.plan import Node, Plan
from onnx_ferry.passes.fusion.terms import TYPES, Assembly, Range, Source, Term

_MOST_NODES: Final = 24


@dataclass(frozen=True)
class GrownEpilogue:
    """Use it as in `plan.replace([layer, *nodes], [kernel_node, *reshapes])`."""

    nodes: list[Node]
    program: Program
    """Of one result. Its first operand is the layer's element, of the kind "source"."""
    sources: list[Source]
    """For each operand: a "scalar" has its bits, a "channel" a vector, a "table" its entries, and
    a "tensor" the name of one that is stated to have the layer's shape."""
    output: str
    """What the kernel node gives, in the layer's shape."""
    reshapes: list[Node]


def grow_epilogue(
    plan: Plan,
    source: str,
    channel_axis: int = -1,
    *,
    within: Range | None = None,
    held_as: Type | None = None,
    takes_tensors: bool = True,
) -> GrownEpilogue:
    """As many readers of `source` as can follow its layer; perhaps none. It changes no node.

    `within` is the range of an integer `source`, and makes rescaling cheaper. `held_as` is the type
    in which the kernel has it, if that is narrower. The stated rank and channels must be known.
    """
    if within:
        plan.ranges[source] = within
    growth = _Growth(plan, source, channel_axis, takes_tensors)
    count, result = growth.best_cut()
    nodes = list(growth.terms)[:count]
    type = TYPES[plan.types[source].dtype]
    definitions = {source: Term("tensor", held_as or type, (), within, "").to(type)}
    definitions |= {node.outputs[0]: growth.terms[node] for node in nodes}
    assembly = Assembly(_kind)
    program = assembly.program(definitions, [result])

    reshapes = []

    def in_layer_shape(name: str, is_result: bool = False) -> str:
        if plan.shape(name) == growth.shape:
            return name
        twin = plan.add_tensor(TensorType(plan.types[name].dtype, growth.shape))
        reshapes.append(plan.reshape(twin, name) if is_result else plan.reshape(name, twin))
        return twin

    sources = assembly.sources
    for index, (operand, origin) in enumerate(zip(program.operands, sources, strict=True)):
        if operand.kind == "channel":
            sources[index] = np.ravel(origin)
        elif operand.kind == "tensor":
            sources[index] = in_layer_shape(str(origin))
    return GrownEpilogue(nodes, program, sources, in_layer_shape(result, is_result=True), reshapes)


def _kind(term: Term) -> Kind:
    return "channel" if term.op == "constant" else "tensor" if term.leaf else "source"


class _Growth:
    def __init__(self, plan: Plan, source: str, channel_axis: int, takes_tensors: bool) -> None:
        self._plan, self._source, self._takes_tensors = plan, source, takes_tensors
        self.shape: Shape = plan.shape(source) or ()
        self._from_end = channel_axis % len(self.shape) - len(self.shape)
        self._start = layer.position if (layer := plan.producer(source)) else 0
        self.terms: dict[Node, Term] = {}
        self._inside = {source}

    def best_cut(self) -> tuple[int, str]:
        """A number of nodes after which one tensor alone is needed, and that tensor."""
        plan, cuts, live = self._plan, [(0, self._source)], [self._source]
        while len(self.terms) < _MOST_NODES:
            readers = (x for name in live for x in plan.readers(name) if x not in self.terms)
            node = min(readers, key=lambda reader: reader.position, default=None)
            if node is None or not self._take(node):
                break
            live = [x for x in (*live, node.outputs[0]) if plan.is_needed_beyond(x, self.terms)]
            if len(live) == 1 and node.op_type not in RESHAPES:
                cuts.append((len(self.terms), live[0]))
        # What widens a narrow result is better done by whoever reads it.
        sizes = [plan.types[name].dtype.itemsize for _, name in cuts]
        return cuts[max(i for i, size in enumerate(sizes) if size == min(sizes))]

    def _take(self, node: Node) -> bool:
        plan, shape = self._plan, self._plan.shape(node.outputs[0])
        if shape is None or not self._has_layer_size(shape) or len(self.terms) > _MOST_NODES:
            return False
        if node.op_type in RESHAPES:
            crosses = node.inputs[0] in self._inside and plan.is_fixed_reshape(node)
            term = leaf(plan, node.inputs[0]) if crosses else None
            if node.inputs[0] in plan.ranges:
                plan.ranges[node.outputs[0]] = plan.ranges[node.inputs[0]]
        else:
            outside = [x for x in node.inputs if x and plan.constant(x) is None]
            ready = all(self._reach(x, node, shape) for x in outside)
            term = term_of(plan, node) if ready else None
        if term is None:
            return False
        arrays = (x.leaf for x in term.leaves() if x.op == "constant" and x.leaf.size != 1)
        if not all(self._is_per_channel(array, shape) for array in arrays):
            return False
        self.terms[node] = term
        self._inside.add(node.outputs[0])
        return True

    def _reach(self, name: str, reader: Node, shape: Shape) -> bool:
        """Whether the kernel can have this operand: the later of two layers adds them."""
        if name in self._inside:
            return True
        if not self._takes_tensors or self._plan.shape(name) != shape or None in shape:
            return False
        producer = self._plan.producer(name)
        if producer and self._plan.only_reader(name) is reader and self._take(producer):
            return True
        return producer is None or self._is_earlier(producer)

    def _is_earlier(self, node: Node) -> bool:
        if node.launch or node.position < self._start:
            return True
        before = self._plan.producer(node.inputs[0]) if node.op_type in RESHAPES else node
        return before is None or (before is not node and self._is_earlier(before))

    def _has_layer_size(self, shape: Shape) -> bool:
        sizes, own = static(shape), static(self.shape)
        if sizes is None or own is None:
            return shape == self.shape
        return math.prod(sizes) == math.prod(own) > 0

    def _is_per_channel(self, array: Array, shape: Shape) -> bool:
        tail = self.shape[self._from_end :]
        column = (array.size, *[1] * (len(tail) - 1))
        same_channels = shape[self._from_end :] == tail and tail[0] == array.size
        return same_channels and array.shape[self._from_end :] == column
