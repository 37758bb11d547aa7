"""Element-wise arithmetic, comparison and logic."""

from collections.abc import Callable
from typing import Any

from onnx_ferry.converters.rules import Context, Lowering
from onnx_ferry.graphs.building.arithmetic import atan2 as atan2
from onnx_ferry.graphs.building.arithmetic import extremum as extremum
from onnx_ferry.graphs.building.arithmetic import has_minus_sign as has_minus_sign
from onnx_ferry.graphs.building.arithmetic import select as select
from onnx_ferry.graphs.building.idioms import true_coordinates as true_coordinates
from onnx_ferry.graphs.value import Value


def promote(*operands: Value) -> list[Value]:
    """The operands in one type: a float if any is, and the widest of that kind."""
    dtypes = (x.dtype for x in operands)
    dtype = max(dtypes, key=lambda dtype: (dtype.kind == "f", dtype.kind != "b", dtype.itemsize))
    return [x.astype(dtype) for x in operands]


def unary(op_type: str, **attributes: Any) -> Callable[[Value], Value]:
    """The function, or rule, that applies a standard operator."""
    return lambda x: x.builder.op[op_type](x, outputs=1, **attributes)[0]


def binary(function: str | Callable[[Value, Value], Value]) -> Lowering:
    """The rule that applies a function or a standard operator to operands of one promoted type."""

    def rule(context: Context, a: Value, b: Value) -> Value:
        a, b = promote(a, b)
        return context.op[function](a, b) if isinstance(function, str) else function(a, b)

    return rule


def rsqrt(x: Value) -> Value:
    return x.builder.op.Reciprocal(x.builder.op.Sqrt(x))


def square(x: Value) -> Value:
    return x * x
