"""Passes that decide for a whole graph at once, where a rewrite sees only one node."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import onnx_ir as ir

from onnx_ferry.graphs.rewriting.editor import Editor, Node
from onnx_ferry.graphs.rewriting.inspection import bodies_of, put_in_order
from onnx_ferry.graphs.value import Value


@dataclass(frozen=True)
class Scope:
    """The main graph or a body, open for editing."""

    editor: Editor
    graphs: Sequence[ir.Graph]
    """Itself last, after those around it."""
    holders: Sequence[ir.Node] = ()
    """The nodes that hold each body among them."""

    @property
    def graph(self) -> ir.Graph:
        return self.graphs[-1]

    def nodes(self) -> list[Node]:
        return [*map(self.editor.node, self.graph)]

    def inside(self, holder: ir.Node, body: ir.Graph) -> "Scope":
        return Scope(self.editor, [*self.graphs, body], [*self.holders, holder])

    def before(self, node: Node) -> AbstractContextManager[list[ir.Node]]:
        return self.editor.before(node.ir, self.graphs)

    def producer(self, value: Value) -> Node | None:
        """In this very graph, as with the readers."""
        node = value.ir.producer()
        return self.editor.node(node) if node is not None and node.graph is self.graph else None

    def readers(self, value: Value) -> list[Node]:
        return [self.editor.node(x) for x in value.ir.consumers() if x.graph is self.graph]

    def sole_reader(self, value: Value) -> Node | None:
        use = next(iter(value.ir.uses()), None)
        if use is None or use.node.graph is not self.graph:
            return None
        first = self.editor.node(use.node)
        return None if self.is_needed_beyond(value, {first}) else first

    def is_needed_beyond(self, value: Value, nodes: Container[Node]) -> bool:
        readers = (self.editor.node(use.node) for use in value.ir.uses())
        return value.ir.is_graph_output() or any(reader not in nodes for reader in readers)


class EachGraph(ir.passes.InPlacePass):
    """A pass of functions that edit one graph, and say whether they did. Bodies come first.

    A function may leave the nodes out of order.
    """

    def __init__(self, *functions: Callable[[Scope], bool]) -> None:
        self._functions = functions

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = False
        for scope in [*scopes_of(model)][::-1]:
            for function in self._functions:
                if function(scope):
                    put_in_order(scope.graph)
                    modified = True
        return ir.passes.PassResult(model, modified)


def scopes_of(model: ir.Model) -> Iterator[Scope]:
    """Each graph, after those around it."""
    pending = [Scope(Editor(model), [model.graph])]
    while pending:
        yield (scope := pending.pop())
        pending += (scope.inside(node, body) for node in scope.graph for body in bodies_of(node))
