"""Rules that give the integers of NNACL's int8 kernels, as they are built for x86-64."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_ferry.converters.nnacl.int8 import arithmetic, layers, lookups, movers, reductions, resize
from onnx_ferry.converters.nnacl.int8.operands import NoExactFormError
from onnx_ferry.converters.rules import Context, Lowering, Rule, RuleTable
from onnx_ferry.converters.source import SourceGraph
from onnx_ferry.graphs.value import Value

_FAMILIES = (arithmetic, layers, lookups, movers, reductions, resize)
_RULES = RuleTable(*(family.RULES for family in _FAMILIES))


def exact_where_possible(rules: RuleTable) -> RuleTable:
    """`rules`, each of which is left with the nodes that no rule of this package takes."""
    table = RuleTable()
    for op, rule in rules.items():
        table.add(op)(_preferring(_RULES[op], rule.lowering) if op in _RULES else rule.lowering)
    return table


def as_qdq(graph: SourceGraph) -> SourceGraph:
    nodes = [replace(node, attributes={**node.attributes, "qdq": True}) for node in graph.nodes]
    return replace(graph, nodes=nodes)


def _preferring(exact: Rule, general: Lowering) -> Lowering:
    @functools.wraps(general)
    def rule(context: Context, *inputs: Value, **attributes: Any) -> Value | Sequence[Value]:
        if "qdq" not in context.node.attributes and inputs:
            # Arithmetic on scales may overflow. Its results saturate or are checked.
            with suppress(NoExactFormError), np.errstate(all="ignore"):
                return exact(context, inputs)
        return general(context, *inputs, **attributes)

    return rule
