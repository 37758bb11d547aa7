"""TOSA's reader and rules, joined."""

from collections.abc import Sequence

from onnx_ferry.converters.driver import Dialect
from onnx_ferry.converters.rules import Context, Rule, RuleTable
from onnx_ferry.converters.tosa.free_sizes import check_free_sizes
from onnx_ferry.converters.tosa.operands import as_outputs
from onnx_ferry.converters.tosa.reader import read
from onnx_ferry.converters.tosa.signedness import port_notes
from onnx_ferry.graphs.value import Value

_FILES = "arithmetic bits control fourier layers movement quantization reductions resize"


def _apply(rule: Rule, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    results = rule(context, inputs)
    check_free_sizes(context.node.op, inputs, results)
    return as_outputs(context, results)


RULES = RuleTable.of_files(__package__, _FILES)
DIALECT = Dialect("TOSA", read, RULES, _apply, port_notes=port_notes)
