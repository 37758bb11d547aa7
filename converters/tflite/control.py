"""Rules for control flow and variables, which `state` has made explicit."""

from collections.abc import Sequence
from functools import partial

from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.source import SourceGraph
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.value import Value

RULES = RuleTable()

RULES.add("ASSIGN_VARIABLE", "READ_VARIABLE")(lambda context, value: value)


@RULES.add("CALL_ONCE", "HASHTABLE", "HASHTABLE_IMPORT", "VAR_HANDLE")
def resolved_by_the_reader(context: Context, *operands: Value) -> Sequence[Value]:
    """Of these, only a table's keys and values can be left, if it is filled on every run."""
    return operands


@RULES.add("STABLEHLO_COMPOSITE")
def call(context: Context, *arguments: Value, body_graph: SourceGraph) -> Sequence[Value]:
    return context.lower_body(body_graph, arguments)


@RULES.add("IF")
def choose(
    context: Context,
    condition: Value,
    *arguments: Value,
    then_graph: SourceGraph,
    else_graph: SourceGraph,
) -> Sequence[Value]:
    branches = (partial(context.lower_body, body, arguments) for body in (then_graph, else_graph))
    return control_flow.cond(context.builder, condition, *branches)


@RULES.add("WHILE")
def repeat(
    context: Context,
    *arguments: Value,
    cond_graph: SourceGraph,
    body_graph: SourceGraph,
    captured: int,
) -> Sequence[Value]:
    """What the body only passes on stays outside the loop, so that weights remain constants."""
    count = len(arguments) - captured
    if len(body_graph.outputs) != count or len(cond_graph.outputs) != 1:
        raise FerryError(f"the body must have {count} outputs, and the condition one")
    ports = zip(body_graph.inputs, body_graph.outputs, strict=False)
    changed = [index for index, (given, result) in enumerate(ports) if given[1] != result[1]]

    def merged(state: Sequence[Value]) -> list[Value]:
        latest = dict(zip(changed, state, strict=True))
        return [latest.get(index, value) for index, value in enumerate(arguments)]

    def step(iteration: Value, *state: Value) -> list[Value]:
        results = context.lower_body(body_graph, merged(state))
        return [results[index] for index in changed]

    final = control_flow.loop(
        context.builder,
        step,
        [arguments[index] for index in changed],
        condition=lambda *state: context.lower_body(cond_graph, merged(state))[0],
    )
    return merged(final)[:count]
