"""Rules that give the integers of NNACL's int8 kernels, as they are built for x86-64."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnx_ferry.converters.nnacl.int8.operands import NoExactFormError
from onnx_ferry.converters.nnacl.storage import on_real_numbers
from onnx_ferry.converters.rules import Context, Rule, RuleTable
from onnx_ferry.converters.source import SourceGraph
from onnx_ferry.graphs.value import Value

_RULES = RuleTable.of_files(__package__, "arithmetic layers lookups movers reductions resize")


def exact_where_possible(rule: Rule, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    """The general `rule` is left with the nodes that no rule of this package takes."""
    if context.node.op in _RULES and "qdq" not in context.node.attributes and inputs:
        # Arithmetic on scales may overflow. Its results saturate or are checked.
        with suppress(NoExactFormError), np.errstate(all="ignore"):
            return _RULES[context.node.op](context, inputs)
    return on_real_numbers(rule, context, inputs)


def as_qdq(graph: SourceGraph) -> SourceGraph:
    return replace(graph, nodes=[node.with_attributes(qdq=True) for node in graph.nodes])
