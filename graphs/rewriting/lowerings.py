"""The tables of rewrites that turn nodes into a target's own instructions."""

import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypeVar

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.decompositions import attributes_for
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import Pattern
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.value import Value

OBSTACLE_KEY: Final = "onnx_ferry.refusal"
"""In a node's `meta`: the error that says why it could not be lowered."""
_WHOLE: Final = {*RESHAPES, "Concat", "Transpose"}
"""Every element of their operands is in their result."""
_MOST_ROUNDS: Final = 16

_RuleT = TypeVar("_RuleT", bound=Callable[..., Replacement])


class Lowerings(Rewrites):
    """Rewrites whose refusals stay on their nodes, so that one message can list them all.

    A rule for whole operators may be `(node, *inputs, **attributes)`, like a decomposition.
    The range analysis knows no instruction, so each result takes over the range of the old one.
    """

    def add(self, *patterns: Pattern | str, shared: bool = False) -> Callable[[_RuleT], _RuleT]:
        register = super().add(*patterns, shared=shared)

        def decorate(rule: _RuleT) -> _RuleT:
            parameters = inspect.signature(rule).parameters.values()
            takes_inputs = sum(item.kind is not item.KEYWORD_ONLY for item in parameters) > 1

            @functools.wraps(rule)
            def attempt(node: Node, **captured: Any) -> Replacement:
                if OBSTACLE_KEY in node.ir.meta:
                    return None
                inputs = node.inputs if takes_inputs and not captured else ()
                attributes = attributes_for(rule, node.attributes)
                try:
                    results = rule(node, *inputs, **captured, **attributes)
                except FerryError as error:
                    node.ir.meta[OBSTACLE_KEY] = type(error)(f"{node.op_type}: {error}")
                    return None
                news = [results] if isinstance(results, Value) else results or ()
                for old, new in zip(node.outputs, news, strict=False):
                    if new is not None:
                        _hand_down(node, new, range_of(old))
                return results

            register(attempt)
            return rule

        return decorate


def _hand_down(node: Node, result: Value, known: Range) -> None:
    pending = [result] if known != Range() else []
    while pending:
        if range_of(x := pending.pop()) not in known:
            step = node.producer(assume(x, known))
            if step is not None and step.op_type in _WHOLE:
                pending += step.operands if step.op_type == "Concat" else step.operands[:1]


def stage(package: str, files: Iterable[str], name: str) -> Rewrites:
    """The tables of this name, from each of these files of a writer that has one."""
    modules = (importlib.import_module(f"{package}.{file}") for file in files)
    return Rewrites(*(getattr(module, name) for module in modules if hasattr(module, name)))


def by_body(operators: Iterable[str]) -> Lowerings:
    """For operators of ours that a target has nothing like."""
    rules = Lowerings()
    for name in operators:  # A rewrite skips what it made, so each operator gets its own.
        rules.add(name)(functools.partial(_body))
    return rules


def _body(node: Node) -> Sequence[Value]:
    assert node.operator is not None
    return node.operator.body(node.operands)


def until_done(rules: Rewrites) -> ir.passes.PassBase:
    """A rule doesn't see the nodes that it made until the next round."""
    return ir.passes.PassManager([rules], steps=_MOST_ROUNDS)
