"""The element-wise nodes after a layer, as a program that its kernel runs before it stores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np

from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.scopes import Scope
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.tensor_type import Array, Shape, static
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.programs import Kind, Program
from onnx_ferry.targets.native.elementwise import is_elementwise, is_readable, term_of
from onnx_ferry.targets.native.kernels import integer_range, kernel_of
from onnx_ferry.targets.native.pieces import reshaped
from onnx_ferry.targets.native.terms import TYPES, Assembly, Source, Term

_MOST_NODES: Final = 24
_CHEAP: Final = ("Cast", "Mul")
"""Worth repeating for each element, to spare a pass over a smaller tensor."""


@dataclass(frozen=True)
class GrownEpilogue:
    nodes: list[Node]
    program: Program
    """Of one result. Its first operand is the layer's element, of the kind "source"."""
    sources: list[Source]
    """For each operand: a "scalar" has its bits, a "table" its entries, a "channel" a vector or
    a value, and the others a value."""
    result: Value


def grow_epilogue(
    scope: Scope, layer: Node, held_as: Type, positions: Mapping[Node, float]
) -> GrownEpilogue:
    """As many readers of a layer as can follow it; perhaps none. This changes no node.

    `held_as` is the type in which the kernel has its element. The channels are last.
    """
    source, growth = layer.output, _Growth(scope, layer, positions)
    count, result = growth.best_cut()
    nodes = list(growth.terms)[:count]
    held = Term("tensor", held_as, (), integer_range(source))
    definitions = {source: held.to(TYPES[source.dtype])} | {
        x.output: growth.terms[x] for x in nodes
    }
    assembly = Assembly(growth.kind_of)
    program = assembly.program(definitions, [result])
    sources = [
        origin.ravel() if isinstance(origin, np.ndarray) else origin for origin in assembly.sources
    ]
    return GrownEpilogue(nodes, program, sources, result)


class _Growth:
    def __init__(self, scope: Scope, layer: Node, positions: Mapping[Node, float]) -> None:
        self._scope, self._positions, self._start = scope, positions, positions[layer]
        self._source, self._shape = layer.output, layer.output.shape
        self.terms: dict[Node, Term] = {}
        self._kinds: dict[Value, Kind] = {}

    def kind_of(self, term: Term) -> Kind:
        if term.op == "constant" or term.leaf is None:
            return "channel" if term.op == "constant" else "source"
        return self._kinds[term.leaf]

    def best_cut(self) -> tuple[int, Value]:
        """A number of nodes after which one tensor alone is needed, and that tensor."""
        scope, cuts, live = self._scope, [(0, self._source)], [self._source]
        while len(self.terms) < _MOST_NODES:
            readers = (x for value in live for x in scope.readers(value) if x not in self.terms)
            node = min(readers, key=lambda reader: self._positions.get(reader, -1), default=None)
            if node is None or not self._take(node, _MOST_NODES - len(self.terms)):
                break
            live = [x for x in (*live, node.output) if scope.is_needed_beyond(x, self.terms)]
            if len(live) == 1 and node.op_type not in RESHAPES:
                cuts.append((len(self.terms), live[0]))
        # What widens a narrow result is better done by whoever reads it.
        return min(reversed(cuts), key=lambda cut: cut[1].dtype.itemsize)

    def _take(self, node: Node, depth: int) -> bool:
        """With the side chains that feed it alone, up to `depth` deep. All of them, or nothing."""
        count = len(self.terms)
        if depth and count <= _MOST_NODES and (term := self._term(node, depth)):
            self.terms[node] = term
            return True
        while len(self.terms) > count:
            self.terms.popitem()
        return False

    def _term(self, node: Node, depth: int) -> Term | None:
        if not (is_elementwise(node) or node.op_type in RESHAPES) or not is_readable(node.output):
            return None
        if not self._has_layer_size(shape := node.output.shape):
            is_cheap = node.op_type in _CHEAP and not any(map(self._is_inside, node.operands))
            if not is_cheap or self._kind(node.output, self._shape) is None:
                return None
            shape = self._shape
        if node.op_type in RESHAPES:
            return reshaped(node) if self._is_inside(node.operands[0]) else None
        tensors = (x for x in node.operands if x.constant is None)
        term = term_of(node) if all(self._reach(x, node, shape, depth) for x in tensors) else None
        arrays = (x.leaf for x in (term.leaves() if term else ()) if x.op == "constant")
        return term if all(x.size == 1 or self._is_per_channel(x, shape) for x in arrays) else None

    def _is_inside(self, value: Value) -> bool:
        return value is self._source or self._scope.producer(value) in self.terms

    def _reach(self, value: Value, reader: Node, shape: Shape, depth: int) -> bool:
        """Whether the kernel can have this operand: the later of two layers adds them."""
        if self._is_inside(value):
            return True
        if not is_readable(value) or (kind := self._kind(value, shape)) is None:
            return False
        self._kinds[value] = kind
        producer = self._scope.producer(value)
        if (
            producer
            and self._scope.sole_reader(value) is reader
            and self._take(producer, depth - 1)
        ):
            return True
        while (
            producer and producer.op_type in RESHAPES and producer.operands[-1].constant is not None
        ):
            producer = self._scope.producer(producer.operands[0])
        if producer is None or kernel_of(producer):
            return True
        return self._positions.get(producer, -1) < self._start

    def _kind(self, value: Value, shape: Shape) -> Kind | None:
        """How it broadcasts to a tensor of the layer's size."""
        own = value.shape
        if None in own or len(own) > len(shape):
            return None
        if own == shape:
            return "tensor"
        if value.type.size == 1:  # onnxruntime takes any array for an input stated to be a scalar.
            return "single" if value.ir.producer() else None
        if shape[-1:] == self._shape[-1:] == own[-1:] == (value.type.size,):
            return "channel"
        return "row" if shape == self._shape and own == (*shape[:-1], 1) else None

    def _has_layer_size(self, shape: Shape) -> bool:
        sizes, own = static(shape), static(self._shape)
        if sizes is None or own is None:
            return shape == self._shape
        return math.prod(sizes) == math.prod(own) > 0

    def _is_per_channel(self, array: Array, shape: Shape) -> bool:
        return shape[-1:] == self._shape[-1:] == array.shape[-1:] == (array.size,)
