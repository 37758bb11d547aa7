"""TOSA's reader and rules, joined."""

from collections.abc import Sequence

from onnx_ferry.converters.driver import Dialect
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.converters.tosa import (
    arithmetic,
    bits,
    control,
    fourier,
    movement,
    pooling,
    products,
    quantization,
    reductions,
    resize,
)
from onnx_ferry.converters.tosa.free_sizes import keeping_free_sizes
from onnx_ferry.converters.tosa.operands import check_declared
from onnx_ferry.converters.tosa.reader import read
from onnx_ferry.converters.tosa.signedness import port_notes
from onnx_ferry.graphs.value import Value

_FAMILIES = (
    arithmetic,
    bits,
    control,
    fourier,
    movement,
    pooling,
    products,
    quantization,
    reductions,
    resize,
)


def _check_results(context: Context, results: Sequence[Value]) -> None:
    declared = [context.graph.tensors[key] for key in context.node.outputs]
    check_declared("outputs", declared, results)


DIALECT = Dialect(
    "TOSA",
    read,
    keeping_free_sizes(RuleTable(*(file.RULES for file in _FAMILIES))),
    _check_results,
    port_notes=port_notes,
)
