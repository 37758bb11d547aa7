"""Nodes as nested source graphs, in which both forms of control flow are While and If.

A body takes what it reads from around it as further inputs, behind a loop's variables.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from onnx_ferry.converters.limits import NODE_COPIES, SPARE_NODES, check_nesting, check_tensor_count
from onnx_ferry.converters.source import SourceGraph, SourceNode, SourceTensor, TensorKey
from onnx_ferry.converters.tensorflow import fields
from onnx_ferry.converters.tensorflow.fields import Json, field, items
from onnx_ferry.converters.tfjs.flow import Condition, Flow, Fork, Frame, Guard
from onnx_ferry.converters.tfjs.node_defs import Function, NodeDef, Output, read_function
from onnx_ferry.converters.tfjs.weights import Weights
from onnx_ferry.errors import FerryError, located

_BODIES: Final = {
    "If": {"then_branch": "then_graph", "else_branch": "else_graph"},
    "While": {"cond": "cond_graph", "body": "body_graph"},
}


@dataclass(frozen=True)
class _Scope:
    """The main graph, a function, or a branch or loop in one of those."""

    flow: Flow
    depth: int = 0
    own: Guard | None = None
    """A node belongs here if its guard has any of these; with None, every node does."""
    known: Guard = frozenset()

    def inside(self, entered: Condition | str) -> "_Scope":
        check_nesting(self.depth + 1)
        added = frozenset([entered]) - self.known
        return _Scope(self.flow, self.depth + 1, added, self.known | added)

    def computes(self, tensor: Output) -> bool:
        return self.own is None or not self.own.isdisjoint(self.flow.guard(tensor))

    def source(self, tensor: Output) -> Output:
        """Bodies skip what only passes a tensor on. In the main graph, a caller may name it."""
        return self.flow.origin(tensor) if self.depth else tensor


class Structurer:
    """Inputs and weights have numbers for keys, and reach the graph through their nodes."""

    def __init__(self, topology: Json, weights: Weights) -> None:
        self.tensors: dict[TensorKey, SourceTensor] = {}
        self.fed: dict[str, int] = {}
        """The key of each of the main graph's placeholders."""
        library = items(field(topology, "library", dict), "function", dict)
        self._library = {field(field(x, "signature", dict), "name", str): x for x in library}
        self._functions: dict[str, tuple[Function, Flow]] = {}
        self._weights = weights
        self._node_count = len(field(topology, "node", list))
        self._node_count += sum(len(field(x, "nodeDef", list)) for x in library)
        self._copies = self._references = 0

    def main(self, flow: Flow, results: Sequence[Output]) -> list[SourceNode]:
        return self._nodes(_Scope(flow), [], results)[0]

    def _nodes(
        self, scope: _Scope, parameters: Sequence[Output], results: Sequence[Output]
    ) -> tuple[list[SourceNode], list[Output]]:
        """The scope's nodes that `results` need, and what those read from around it."""
        nodes, captured = {}, []
        known: set[TensorKey] = set(parameters)
        pending = list(results)
        self._count(len(parameters) + len(results))
        while pending:
            if (tensor := pending.pop()) in known:
                continue
            known.add(tensor)
            if not scope.computes(tensor):
                captured.append(tensor)
            elif tensor.node not in nodes:
                nodes[tensor.node] = node = self._node(scope, scope.flow.nodes[tensor.node])
                self._count(len(node.inputs) + len(node.outputs))
                known.update(node.outputs)
                pending += [x for x in node.inputs if isinstance(x, Output)]
        return [nodes[name] for name in sorted(nodes, key=scope.flow.places.__getitem__)], captured

    def _count(self, references: int) -> None:
        """A function is copied for each use, and so is a node that several bodies need."""
        self._copies += 1
        self._references += references
        if self._copies > (most := SPARE_NODES + NODE_COPIES * self._node_count):
            raise FerryError(f"control flow may expand {self._node_count} nodes to at most {most}")
        check_tensor_count(self._references, self._node_count)

    def _node(self, scope: _Scope, node: NodeDef) -> SourceNode:
        flow = scope.flow
        if node.name in flow.forks:
            return self._fork(scope, node, flow.forks[node.name])
        if node.op == "Exit":
            merge, variable, _ = flow.leaves(node)
            frame = flow.frames[variable.frame]
            if frame.exits[merge] != node.name:
                return _passing(node, Output(frame.exits[merge]))
            return self._loop(scope, node, variable.frame, frame)
        if node.op in ("Enter", "LoopCond", "NextIteration") or flow.variable(node):
            raise FerryError(f"{node} lies inside a loop, but is read from outside it")

        outputs = [Output(node.name, number) for number in range(flow.output_counts[node.name])]
        with located(f"node {node.name!r}"):
            attributes = fields.attributes(node.op, node.attributes)
            inputs: list[TensorKey] = [scope.source(x) for x in node.inputs]
            if node.op == "Const":
                inputs = self._weight(node.name)
            elif node.op == "Placeholder" and not scope.depth:
                inputs = [self.fed[node.name]]
            for name, role in _BODIES.get(node.op.removeprefix("Stateless"), {}).items():
                called = field(field(field(node.attributes, name, dict), "func", dict), "name", str)
                attributes[role] = self._function(called, scope.depth + 1)
        return SourceNode(node.op, node.name, inputs, outputs, attributes)

    def _weight(self, name: str) -> list[TensorKey]:
        if self._weights is None:
            return []
        if name not in self._weights:
            raise FerryError("the weights manifest has no weight of this name")
        data, key = self._weights[name], len(self.tensors)
        self.tensors[key] = SourceTensor(name, data.dtype, data.shape, data)
        return [key]

    def _function(self, name: str, depth: int) -> SourceGraph:
        check_nesting(depth)
        if name not in self._library:
            raise FerryError(f"the library has no function {name!r}")
        if name not in self._functions:
            with located(f"function {name!r}"):
                function = read_function(self._library[name])
                self._functions[name] = function, Flow(function.nodes, function.results)
        function, flow = self._functions[name]
        results = [flow.origin(x) for x in function.results]
        nodes, _ = self._nodes(_Scope(flow, depth), function.parameters, results)
        return self._graph(name, function.parameters, results, nodes)

    def _fork(self, scope: _Scope, merge: NodeDef, fork: Fork) -> SourceNode:
        if (holds := self._constant_truth(scope.flow, fork.predicate)) is not None:
            # The other branch is often for training, with operators that have no rule.
            return _passing(merge, scope.source(fork.merges[merge.name][holds]))
        sides = {
            role: (
                scope.inside(Condition(fork.predicate, side)),
                [inputs[side] for inputs in fork.merges.values()],
            )
            for role, side in (("then_graph", True), ("else_graph", False))
        }
        bodies, captured = self._bodies([], sides)
        outputs = [Output(name) for name in fork.merges]
        return SourceNode("If", merge.name, [fork.predicate, *captured], outputs, bodies)

    def _loop(self, scope: _Scope, exit_node: NodeDef, name: str, frame: Frame) -> SourceNode:
        if len(frame.predicates) != 1:
            raise FerryError(f"{exit_node}: the variables of its loop have different conditions")
        variables = {merge: frame.variables[merge] for merge in [*frame.exits, *frame.variables]}
        inside = scope.inside(name)
        bodies, captured = self._bodies(
            [Output(merge) for merge in variables],
            {
                "cond_graph": (inside, list(frame.predicates)),
                "body_graph": (inside, [x.following for x in variables.values()]),
            },
        )
        inputs = [*(scope.flow.origin(x.initial) for x in variables.values()), *captured]
        outputs = [Output(name) for name in frame.exits.values()]
        attributes = {**bodies, "captured": len(captured)}
        return SourceNode("While", exit_node.name, inputs, outputs, attributes)

    def _bodies(
        self, parameters: list[Output], wanted: Mapping[str, tuple[_Scope, list[Output]]]
    ) -> tuple[dict[str, SourceGraph], list[Output]]:
        """Graphs that all take the same inputs, and those of them that are captured."""
        parts = {}
        captured: list[Output] = []
        for role, (scope, tensors) in wanted.items():
            results = [scope.source(x) for x in tensors]
            nodes, read = self._nodes(scope, parameters, results)
            parts[role] = results, nodes
            captured = list(dict.fromkeys([*captured, *read]))
        inputs = [*parameters, *captured]
        return {role: self._graph(role, inputs, *part) for role, part in parts.items()}, captured

    def _graph(
        self, name: str, inputs: list[Output], outputs: list[Output], nodes: list[SourceNode]
    ) -> SourceGraph:
        taken, given = ([(str(x), x) for x in ports] for ports in (inputs, outputs))
        return SourceGraph(name, taken, given, nodes, self.tensors)

    def _constant_truth(self, flow: Flow, predicate: Output) -> bool | None:
        node = flow.nodes[predicate.node]
        if node.op == "PlaceholderWithDefault" and node.inputs:
            node = flow.nodes[flow.origin(node.inputs[0]).node]
        data = (self._weights or {}).get(node.name) if node.op == "Const" else None
        return bool(data.item()) if data is not None and data.size == 1 else None


def _passing(node: NodeDef, tensor: Output) -> SourceNode:
    return SourceNode("Identity", node.name, [tensor], [Output(node.name)])
