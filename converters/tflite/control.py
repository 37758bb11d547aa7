"""Rules for control flow and variables, which `state` has made explicit."""

from collections.abc import Sequence

from onnx_ferry.converters.common import control
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.source import SourceGraph
from onnx_ferry.converters.tensorflow import control as list_loops
from onnx_ferry.converters.tflite.lists import with_list_writes
from onnx_ferry.graphs.value import Value

RULES = RuleTable({"IF": control.choose})

RULES.add("ASSIGN_VARIABLE", "READ_VARIABLE")(lambda value: value)


@RULES.add("WHILE")
def repeat(
    context: Context,
    *arguments: Value,
    cond_graph: SourceGraph,
    body_graph: SourceGraph,
    captured: int = 0,
) -> Sequence[Value]:
    body = with_list_writes(body_graph)
    return list_loops.repeat(
        context, *arguments, cond_graph=cond_graph, body_graph=body, captured=captured
    )


@RULES.add("CALL_ONCE", "HASHTABLE", "HASHTABLE_IMPORT", "VAR_HANDLE")
def resolved_by_the_reader(*operands: Value) -> Sequence[Value]:
    """Of these, only a table's keys and values can be left, if it is filled on every run."""
    return operands


@RULES.add("STABLEHLO_COMPOSITE")
def call(context: Context, *arguments: Value, body_graph: SourceGraph) -> Sequence[Value]:
    return context.lower_body(body_graph, arguments)
