"""Writes control flow into a graph model, in both forms that TensorFlow's exporters use.

A body is a Python function from tensors' names to a list of those.
"""

import numpy as np


class Frames:
    """Enter, Merge, Switch and Exit. As in TensorFlow, a body's constants wait for its pivot."""

    def __init__(self, g):
        self.g = g

    def loop(self, cond, body, initial, constants=()):
        g, frame = self.g, f"frame{self.g.count}"
        entered = [g.node("Enter", x, frame_name=frame, is_constant=False) for x in initial]
        held = [g.node("Enter", x, frame_name=frame, is_constant=True) for x in constants]
        merges = [g.node("Merge", x, f"{x}/next") for x in entered]
        go = g.node("LoopCond", self._behind(merges[0], cond, *merges, *held))
        switches = [g.node("Switch", x, go) for x in merges]
        state = [g.node("Identity", f"{x}:1") for x in switches]
        for x, result in zip(entered, self._behind(state[0], body, *state, *held), strict=True):
            g.node("NextIteration", result, name=f"{x}/next")
        return [g.node("Exit", x) for x in switches]

    def cond(self, predicate, then, otherwise, arguments):
        g = self.g
        pivot = g.node("Switch", predicate, predicate)
        switches = [g.node("Switch", x, predicate) for x in arguments]
        sides = [
            self._behind(g.node("Identity", f"{pivot}:{i}"), body, *(f"{x}:{i}" for x in switches))
            for i, body in enumerate([otherwise, then])
        ]
        return [g.node("Merge", *pair) for pair in zip(*sides, strict=True)]

    def _behind(self, pivot, body, *arguments):
        start = len(self.g.nodes)
        results = body(*arguments)
        for node in self.g.nodes[start:]:
            node["input"] = node["input"] or [f"^{pivot}"]
        return results


class Functions:
    """While and If, with their bodies in the library."""

    def __init__(self, g):
        self.g = g

    def loop(self, cond, body, initial, constants=()):
        count, inputs = len(initial), [*initial, *constants]
        node = self.g.node(
            "StatelessWhile",
            *inputs,
            cond=self.function(lambda *xs: [cond(*xs)], len(inputs)),
            body=self.function(lambda *xs: [*body(*xs), *xs[count:]], len(inputs)),
        )
        return [self.g.node("Identity", f"{node}:{i}") for i in range(count)]

    def cond(self, predicate, then, otherwise, arguments):
        branches = [self.function(body, len(arguments)) for body in (then, otherwise)]
        count = len(self.g.library[-1]["ret"])
        node = self.g.node(
            "StatelessIf", predicate, *arguments, then_branch=branches[0], else_branch=branches[1]
        )
        return [self.g.node("Identity", f"{node}:{i}") for i in range(count)]

    def function(self, body, count):
        """The attribute that names it."""
        g, start, parameters = self.g, len(self.g.nodes), [f"x{i}" for i in range(count)]
        results = {f"y{i}": g.node("Identity", y) for i, y in enumerate(body(*parameters))}
        nodes, g.nodes = g.nodes[start:], g.nodes[:start]
        name = f"function{len(g.library)}"
        signature = {
            "name": name,
            "inputArg": [{"name": x} for x in parameters],
            "outputArg": [{"name": y} for y in results],
        }
        returned = {y: f"{node}:output:0" for y, node in results.items()}
        g.library.append({"signature": signature, "nodeDef": nodes, "ret": returned})
        return {"func": {"name": name}}


def for_each(form, count, body, initial, constants=()):
    """A loop of `count` turns, whose body takes the turn's number first."""
    g = form.g
    return form.loop(
        lambda i, *others: g.node("Less", i, others[-1]),
        lambda i, *others: [g.node("AddV2", i, 1), *body(i, *others[:-1])],
        [0, *initial],
        [*constants, count],
    )[1:]


def length(g, x):
    return g.node("GatherV2", g.node("Shape", x), 0, 0)


def reserve(g, shape=-1, dtype=np.float32):
    return g.node("TensorListReserve", shape, 8, element_dtype=dtype)
