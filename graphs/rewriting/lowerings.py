"""The tables of rewrites that turn nodes into a target's own instructions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Final, TypeVar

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
