"""Rules for control flow, which a reader has made While and If nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from onnx_ferry.converters.common import control
from onnx_ferry.converters.rules import Context, RuleTable, by_name
from onnx_ferry.converters.source import SourceGraph, SourceNode
from onnx_ferry.converters.tensorflow.lists import TensorList
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

_WRITTEN_INPUT: Final = by_name(
    {"TensorListSetItem FlexTensorListSetItem": (0, 3), "TensorArrayWriteV3": (3, 4)}
)
"""Which of how many inputs is the list. In both, the index and the item are inputs 1 and 2."""

RULES.add("If", "StatelessIf")(control.choose)
# What is left of a branch that is always taken.
RULES.add("Switch")(lambda x, predicate: [x, x])


@RULES.add("Merge")
def merge(x: Value, *others: Value) -> Value:
    if others:
        raise FerryError("no one predicate tells which of its inputs is computed")
    return x


@RULES.add("While", "StatelessWhile")
def repeat(
    context: Context,
    *arguments: Value,
    cond_graph: SourceGraph,
    body_graph: SourceGraph,
    captured: int = 0,
) -> Sequence[Value]:
    """A list that the loop only fills is written once, afterwards, and not copied at each turn."""
    writes = _lone_writes(arguments, cond_graph, body_graph)
    outputs = [body_graph.inputs[i] if i in writes else y for i, y in enumerate(body_graph.outputs)]
    outputs += [("", key) for node in writes.values() for key in node.inputs[1:3] if key]
    removed = set(map(id, writes.values()))
    nodes = [node for node in body_graph.nodes if id(node) not in removed]
    body = replace(body_graph, outputs=outputs, nodes=nodes)

    count, stacked = len(arguments) - captured, 2 * len(writes)
    results = control.repeat(
        context,
        *arguments,
        cond_graph=cond_graph,
        body_graph=body,
        captured=captured,
        stacked=stacked,
    )
    for index, positions, rows in zip(
        writes, results[count::2], results[count + 1 :: 2], strict=True
    ):
        results[index] = TensorList.expected(results[index]).written(positions, rows)
    return results[:count]


def _lone_writes(
    arguments: Sequence[Value], cond: SourceGraph, body: SourceGraph
) -> dict[int, SourceNode]:
    """By variable, the node that is all that the loop does with a list that starts empty."""
    in_cond, in_body = (
        Counter([*(x for node in graph.nodes for x in node.inputs), *(x for _, x in graph.outputs)])
        for graph in (cond, body)
    )
    writers = {y: x for x in body.nodes if x.op in _WRITTEN_INPUT for y in x.outputs[:1]}
    found = {}
    variables = zip(arguments, cond.inputs, body.inputs, body.outputs, strict=False)
    for index, (start, (_, tested), (_, given), (_, result)) in enumerate(variables):
        node = writers.get(result)
        if node is None or not isinstance(start, TensorList) or start.parts:
            continue
        place, input_count = _WRITTEN_INPUT[node.op]
        uses = in_cond[tested], in_body[given], in_body[result]
        if len(node.inputs) == input_count and node.inputs[place] == given and uses == (0, 1, 1):
            found[index] = node
    return found
