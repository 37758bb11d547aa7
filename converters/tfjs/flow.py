"""When each node runs, in a graph whose control flow is made of Switch and Merge nodes.

A Switch passes its input to one of two outputs, and whatever reads the other doesn't run. A Merge
passes on the input that did run. A loop's variable is the cycle

    Enter -> Merge -> Switch -> (the body) -> NextIteration -> Merge

which Exit leaves from the Switch. Optimisers move and share these nodes, so their names and order
say nothing. A node's guard does: the frames that it is in, and the predicates that it waits for.
"""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeAlias

from onnx_ferry.converters.limits import MAX_NESTING, check_nesting
from onnx_ferry.converters.tensorflow import fields
from onnx_ferry.converters.tfjs.node_defs import NodeDef, Nodes, Output
from onnx_ferry.errors import FerryError

PASSING: Final = frozenset({"Enter", "Identity", "LoopCond", "NextIteration", "Switch"})
"""The operators whose output is their first input."""


class Condition(NamedTuple):
    predicate: Output
    holds: bool

    @property
    def opposite(self) -> "Condition":
        return Condition(self.predicate, not self.holds)


Guard: TypeAlias = frozenset[Condition | str]
"""A string is a frame's name."""


class Variable(NamedTuple):
    frame: str
    initial: Output
    following: Output


@dataclass
class Frame:
    """A loop."""

    variables: dict[str, Variable] = field(default_factory=dict)
    """By Merge node."""
    exits: dict[str, str] = field(default_factory=dict)
    """An Exit node for each variable that has one."""
    predicates: set[Output] = field(default_factory=set)


@dataclass
class Fork:
    """Merges that one If can compute."""

    predicate: Output
    merges: dict[str, tuple[Output, Output]] = field(default_factory=dict)
    """The inputs of each, for a false and a true predicate."""


class Flow:
    """The structure of the nodes that `results` need."""

    def __init__(self, nodes: Nodes, results: Sequence[Output]) -> None:
        self.nodes = nodes
        self.places = {name: place for place, name in enumerate(nodes)}
        self._branches = any(node.op == "Merge" for node in nodes.values())
        self._origins: dict[str, Output] = {}
        self._guards: dict[str, Guard] = {}
        self._choices: dict[str, Condition] = {}  # When a Merge takes its first input.
        self._depths: dict[str, int] = {}  # The most Merges on any path to a node.
        self._trace(self._closure(results, self._awaited))

        self.output_counts = self._closure(results, self._operands)
        self.frames: dict[str, Frame] = defaultdict(Frame)
        self.forks: dict[str, Fork] = {}
        """By Merge node."""
        self._group()

    def origin(self, tensor: Output) -> Output:
        """The tensor that `tensor` is passed on from."""
        if tensor.number > (self.nodes[tensor.node].op == "Switch"):
            return tensor
        return self._origins.get(tensor.node, tensor)

    def guard(self, tensor: Output) -> Guard:
        node, guard = self.nodes[tensor.node], self._guards[tensor.node]
        if node.op != "Switch":
            return guard
        return guard | {Condition(self.origin(node.inputs[1]), tensor.number > 0)}

    def variable(self, merge: NodeDef) -> Variable | None:
        sources = {self._node(x).op: x for x in merge.inputs} if merge.op == "Merge" else {}
        if sources.keys() != {"Enter", "NextIteration"} or len(merge.inputs) != 2:
            return None
        frame = _frame_name(self._node(sources["Enter"]))
        return Variable(frame, sources["Enter"], sources["NextIteration"])

    def leaves(self, exit_node: NodeDef) -> tuple[str, Variable, Output]:
        """The Merge and the variable whose last value an Exit gives, and the loop's predicate."""
        if len(exit_node.inputs) == 1 and not exit_node.inputs[0].number:
            switch = self._node(exit_node.inputs[0])
            if switch.op == "Switch" and len(switch.inputs) == 2:
                merge = self._node(switch.inputs[0])
                if variable := self.variable(merge):
                    return merge.name, variable, switch.inputs[1]
        raise FerryError(f"{exit_node} does not read the Switch of a loop's variable")

    def _node(self, tensor: Output) -> NodeDef:
        if tensor.node not in self.nodes:
            raise FerryError(f"the model refers to a node {tensor.node!r}, which it doesn't have")
        return self.nodes[tensor.node]

    def _closure(
        self, results: Iterable[Output], sources: Callable[[NodeDef], Iterable[Output]]
    ) -> dict[str, int]:
        """The nodes that `sources` leads to, and how many outputs each must have."""
        counts: dict[str, int] = {}
        pending = list(results)
        while pending:
            tensor = pending.pop()
            if tensor.node not in counts:
                pending += sources(self._node(tensor))
            counts[tensor.node] = max(counts.get(tensor.node, 0), tensor.number + 1)
        return counts

    def _controls(self, node: NodeDef) -> list[str]:
        """No operator of ours has a side effect, so these matter only in choosing a branch."""
        return [name for name in node.controls if self._branches and name in self.nodes]

    def _awaited(self, node: NodeDef) -> list[Output]:
        return [*node.inputs, *map(Output, self._controls(node))]

    def _operands(self, node: NodeDef) -> list[Output]:
        choice = self._choices.get(node.name)
        return [*node.inputs, *([choice.predicate] if choice else [])]

    def _trace(self, names: Iterable[str]) -> None:
        """A frame counts as a step after all its Enters, and before its Exits."""
        before: dict[str | tuple[str], list[str | tuple[str]]] = defaultdict(list)
        for node in map(self.nodes.__getitem__, names):
            if node.op in PASSING and len(node.inputs) != (count := 1 + (node.op == "Switch")):
                raise FerryError(f"{node}: takes {count} inputs, got {len(node.inputs)}")
            variable = self.variable(node)
            before[node.name] += [x.node for x in ([variable.initial] if variable else node.inputs)]
            before[node.name] += [] if variable else self._controls(node)
            if node.op == "Enter":
                before[(_frame_name(node),)].append(node.name)
            elif node.op == "Exit":
                before[node.name].append((self.leaves(node)[1].frame,))
        try:
            order = list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError as error:
            name = next(step for step in error.args[1] if isinstance(step, str))
            raise FerryError(f"{self.nodes[name]} is part of a cycle") from None
        around: dict[str, Guard] = {}
        depths: dict[str | tuple[str], int] = {}
        for step in order:
            depths[step] = max((depths[x] for x in before[step]), default=0)
            if isinstance(step, tuple):
                entered = (self._guards[str(name)] for name in before[step])
                around[step[0]] = frozenset().union(*entered) - {step[0]}
                continue
            node = self.nodes[step]
            if node.op in PASSING:
                self._origins[step] = self.origin(node.inputs[0])
            if node.op == "Exit":
                self._guards[step] = around[self.leaves(node)[1].frame]
            else:
                self._guards[step] = self._guard_of(node)
            if len(self._guards[step]) > 2 * MAX_NESTING:  # A loop adds a frame and a predicate.
                check_nesting(len(self._guards[step]))
            self._depths[step] = depths[step] = depths[step] + (step in self._choices)

    def _guard_of(self, node: NodeDef) -> Guard:
        if variable := self.variable(node):
            return self.guard(variable.initial)
        guards = [self.guard(x) for x in node.inputs]
        if node.op == "Merge" and guards:
            if len(guards) == 2 and (choice := self._choice(*guards)):
                self._choices[node.name] = choice
            guards = [frozenset.intersection(*guards)]
        guards += [self._guards[name] for name in self._controls(node)]
        return frozenset([_frame_name(node)] if node.op == "Enter" else []).union(*guards)

    def _choice(self, first: Guard, second: Guard) -> Condition | None:
        """What tells whether the first of two tensors is the one that is computed."""
        ours, theirs = (
            sorted(x for x in a - b if isinstance(x, Condition))
            for a, b in ((first, second), (second, first))
        )
        opposed = [x for x in ours if x.opposite in theirs]
        if not opposed and len(ours) + len(theirs) == 1:  # The other is a constant, say.
            return ours[0] if ours else theirs[0].opposite
        return min(opposed, key=lambda x: len(self.guard(x.predicate)), default=None)

    def _group(self) -> None:
        """Merges of one depth can't depend on each other."""
        forks: dict[tuple[Output, Guard, int], Fork] = {}
        for name, node in self.nodes.items():
            if name not in self.output_counts:
                continue
            if variable := self.variable(node):
                self.frames[variable.frame].variables[name] = variable
            elif node.op == "Exit":
                merge, variable, predicate = self.leaves(node)
                self.frames[variable.frame].exits.setdefault(merge, name)
                self.frames[variable.frame].predicates.add(self.origin(predicate))
            elif choice := self._choices.get(name):
                key = choice.predicate, self._guards[name], self._depths[name]
                self.forks[name] = fork = forks.setdefault(key, Fork(choice.predicate))
                first, second = node.inputs
                fork.merges[name] = (second, first) if choice.holds else (first, second)


def _frame_name(enter: NodeDef) -> str:
    """Still encoded, since it only tells frames apart."""
    return str(fields.field(enter.attributes, "frame_name", dict).get("s"))
