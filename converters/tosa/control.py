"""COND_IF and WHILE_LOOP, whose bodies `scopes` has made pure functions."""

from collections.abc import Sequence
from functools import partial

from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.source import SourceGraph
from onnx_ferry.converters.tosa.operands import as_outputs, check_declared
from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.value import Value

RULES = RuleTable()


@RULES.add("COND_IF")
def cond_if(
    context: Context,
    condition: Value,
    *arguments: Value,
    then_graph: SourceGraph,
    else_graph: SourceGraph,
) -> Sequence[Value]:
    def branch(body: SourceGraph) -> Sequence[Value]:
        return as_outputs(context, _call(context, body, arguments))

    return control_flow.cond(
        context.builder, condition, partial(branch, then_graph), partial(branch, else_graph)
    )


@RULES.add("WHILE_LOOP")
def while_loop(
    context: Context,
    *arguments: Value,
    cond_graph: SourceGraph,
    body_graph: SourceGraph,
    captured: int,
) -> Sequence[Value]:
    carried = len(arguments) - captured
    initial, unchanged = as_outputs(context, arguments[:carried]), arguments[carried:]

    def proceed(*state: Value) -> Value:
        flags = _call(context, cond_graph, [*state, *unchanged])
        if len(flags) != 1:
            raise FerryError(f"the condition must have one output, got {len(flags)}")
        return flags[0]

    def step(iteration: Value, *state: Value) -> Sequence[Value]:
        return as_outputs(context, _call(context, body_graph, [*state, *unchanged]))

    return control_flow.loop(context.builder, step, initial, condition=proceed)


def _call(context: Context, body: SourceGraph, arguments: Sequence[Value]) -> list[Value]:
    with located(f"block {body.name!r}"):
        check_declared("inputs", [body.tensors[key] for _, key in body.inputs], arguments)
        return context.lower_body(body, arguments)
