"""Choosing the axis order that each node works in, so that few transposes are needed.

The plan sees through a graph's transposes. Each other value is a root, which its producer stores
in one order and each reader wants in one order. A wanted order other than the stored one costs a
transpose. Any choice of layouts is correct; only the cost differs.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from onnx_ferry.graphs.building.builder import OPERATOR_KEY
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.rewriting.commuting import commutation
from onnx_ferry.graphs.rewriting.inspection import (
    all_nodes,
    constant_tensor,
    permutation_of,
    shape_of,
)
from onnx_ferry.graphs.types.permutations import (
    IDENTITY,
    Perm,
    between,
    canonical,
    compose,
    moves_data,
    permuted,
    without,
)
from onnx_ferry.graphs.types.tensor_type import Shape

# Bounds on the search, which keep it linear in the graph.
_FEWEST_TO_CANCEL = (1, 2, 2)  # By round. Only the first tries to move a single transpose.
_CANDIDATES = 3


@dataclass(eq=False)
class Root:
    """A value that no transpose produces. Orders are relative to the one it had at first."""

    value: ir.Value
    shape: Shape | None
    constant: ir.TensorProtocol | None
    stored: Perm = IDENTITY
    wanted: Counter[Perm] = field(default_factory=Counter)
    operator: Operator | None = None
    """A custom transposition that was found here, and that new ones should be like."""

    def cost(self) -> tuple[int, int]:
        """The transposes that it needs, then their bytes.

        Each axis counts as a byte. That prices reshapes, and draws transposes to the low side of
        a Squeeze and an Unsqueeze, where they can meet.
        """
        steps = [between(self.stored, order) for order in self.wanted if order != self.stored]
        if self.constant is not None or not steps:
            return 0, 0
        count = sum(moves_data(permuted(self.shape, self.stored), step) for step in steps)
        size = math.prod(dim for dim in self.shape or () if isinstance(dim, int))
        itemsize = self.value.dtype.numpy().itemsize if self.value.dtype else 1
        return count, count * size * itemsize + sum(map(len, steps))


class View(NamedTuple):
    """`root`, transposed by `order`."""

    root: Root
    order: Perm


class LayoutPlan:
    """A layout for each node of `graph` that commutes with transposes. It changes nothing."""

    def __init__(self, graph: ir.Graph) -> None:
        self.views: dict[ir.Value, View] = {}
        self.transposes: list[ir.Node] = []
        self.readers: list[ir.Node] = []
        """The other nodes, with those of the bodies inside, which read this graph's values too."""
        for node in all_nodes(graph):
            perm = permutation_of(node) if node.graph is graph else None
            if perm is None or (not canonical(perm) and _is_lone(node)):
                self.readers.append(node)
            else:
                self._see_through(node, perm)
        self.commutations = {
            node: how for node in self.readers if node.graph is graph and (how := commutation(node))
        }
        self.layouts = dict.fromkeys(self.commutations, IDENTITY)
        for value in (*(x for node in self.readers for x in node.inputs), *graph.outputs):
            if value is not None:
                root, order = self.view(value)
                root.wanted[order] += 1

    def view(self, value: ir.Value | None) -> View:
        assert value is not None
        if value not in self.views:
            constant = None if value.dtype == ir.DataType.STRING else constant_tensor(value)
            self.views[value] = View(Root(value, shape_of(value), constant), IDENTITY)
        return self.views[value]

    def wants(self, node: ir.Node, index: int) -> View:
        """What `node` reads at an input, in its present layout."""
        root, order = self.view(node.inputs[index])
        if (layout := self.layouts.get(node)) and index in self.commutations[node].inputs:
            order = compose(order, without(layout, self.commutations[node].added))
        return View(root, order)

    def sink(self, sources: Iterable[ir.Node]) -> None:
        """Let the readers of `sources`, and theirs in turn, work in the order that those store."""
        stored = {value for node in sources for value in node.outputs}
        for node, how in self.commutations.items():
            views = (view for view in self._inputs(node) if view.root.value in stored)
            for root, order in list(views):
                if len(step := between(order, root.stored)) == how.rank and not how.added:
                    self._turn(node, step)
                    stored.update(node.outputs)
                    for result in self._outputs(node):
                        result.operator = result.operator or root.operator
                    break

    def improve(self) -> None:
        """Lower the cost region by region. Regions that a round joins move as one in the next."""
        for fewest in _FEWEST_TO_CANCEL:
            improved = [self._improve(region, fewest) for region in self._regions()]
            if not any(improved):
                break

    def _see_through(self, node: ir.Node, perm: Perm) -> None:
        root, order = self.view(node.inputs[0])
        root.operator = root.operator or node.meta.get(OPERATOR_KEY)
        root.shape = root.shape or (None,) * len(perm)
        self.views[node.outputs[0]] = View(root, compose(order, canonical(perm)))
        self.transposes.append(node)

    def _inputs(self, node: ir.Node) -> list[View]:
        """The inputs that follow the node's layout."""
        return [self.wants(node, index) for index in self.commutations[node].inputs]

    def _outputs(self, node: ir.Node) -> list[Root]:
        return [self.view(value).root for value in node.outputs]

    def _ports(self, node: ir.Node) -> list[View]:
        """The tensors of the node's own rank that it reads and writes, constants aside."""
        how = self.commutations[node]
        outputs = [] if how.dropped else [View(x, x.stored) for x in self._outputs(node)]
        return [
            view
            for view in self._inputs(node) + outputs
            if view.root.constant is None and len(view.root.shape or ()) == how.rank
        ]

    def _regions(self) -> Iterator[list[ir.Node]]:
        """Groups of nodes that share tensors without a transpose, each in the graph's order."""
        ports = {node: self._ports(node) for node in self.commutations}
        sharing = defaultdict(list)
        for node, views in ports.items():
            for view in views:
                sharing[view].append(node)
        first_of: dict[ir.Node, ir.Node] = {}
        regions = defaultdict(list)
        for node in ports:
            pending = [node]
            while pending:
                if (member := pending.pop()) not in first_of:
                    first_of[member] = node
                    pending += (n for view in ports[member] for n in sharing.pop(view, ()))
            regions[first_of[node]].append(node)
        yield from regions.values()

    def _improve(self, region: Sequence[ir.Node], fewest: int) -> bool:
        """Try the steps that would cancel most transposes at the region's edge."""
        ports = dict.fromkeys(view for node in region for view in self._ports(node))
        steps = Counter(
            step
            for root, order in ports
            for other in (root.wanted if order == root.stored else [root.stored])
            if len(step := between(order, other)) == self.commutations[region[0]].rank
        )
        operator = next((root.operator for root, _ in ports if root.operator), None)
        if operator and steps.total() == 1:
            return False  # A lone custom transposition stays where its author put it.
        for step, count in steps.most_common(_CANDIDATES):
            if count >= fewest and self._try(region, step):
                for root, _ in ports:
                    root.operator = root.operator or operator
                return True
        return False

    def _try(self, region: Sequence[ir.Node], step: Perm) -> bool:
        """Turn a whole region, then turn back each node at its fringe that gains nothing."""
        touched = {node: self._touched(node) for node in region}
        roots = set[Root]().union(*touched.values())
        old = {node: self.layouts[node] for node in region}
        before = _cost(roots)
        for node in region:
            self._turn(node, compose(old[node], step))
        for node in (*reversed(region), *region):
            turned = self.layouts[node]
            if turned != old[node] and any(cost := _cost(touched[node])):
                self._turn(node, old[node])
                if _cost(touched[node]) > cost:
                    self._turn(node, turned)
        if _cost(roots) < before:
            return True
        for node in region:
            self._turn(node, old[node])
        return False

    def _touched(self, node: ir.Node) -> set[Root]:
        return {*(root for root, _ in self._inputs(node)), *self._outputs(node)}

    def _turn(self, node: ir.Node, layout: Perm) -> None:
        for root, order in self._inputs(node):
            root.wanted[order] -= 1
            if not root.wanted[order]:
                del root.wanted[order]
        self.layouts[node] = layout
        for root, order in self._inputs(node):
            root.wanted[order] += 1
        for root in self._outputs(node):
            root.stored = without(layout, self.commutations[node].dropped)


def _is_lone(node: ir.Node) -> bool:
    """Whether a transposition is a custom node with no other next to it."""
    neighbors = (*node.predecessors(), *node.successors())
    return OPERATOR_KEY in node.meta and all(permutation_of(other) is None for other in neighbors)


def _cost(roots: set[Root]) -> tuple[int, int]:
    costs = [root.cost() for root in roots]
    return sum(count for count, _ in costs), sum(size for _, size in costs)
