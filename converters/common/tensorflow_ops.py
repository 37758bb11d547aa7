"""Rules for the operators that TensorFlow.js and MindSpore Lite both take over from TensorFlow."""

import functools

from onnx_ferry.converters.common.elementwise import binary, promote, rsqrt, square, unary
from onnx_ferry.converters.common.operands import integer
from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.graphs.value import Value


def _add_all(context: Context, first: Value, *others: Value) -> Value:
    return functools.reduce(context.op.Add, promote(first, *others))


def _rounding(op_type: str) -> Lowering:
    return lambda context, x: context.op[op_type](x) if x.dtype.kind == "f" else x


_SHORT_RULES: dict[str, Lowering] = {
    **{op: unary(op) for op in ("Abs", "Cos", "Erf", "Log", "Neg", "Reciprocal", "Sin", "Sqrt")},
    **{op: binary(op) for op in ("Equal", "Greater", "Less")},
    **{op: _rounding(op) for op in ("Ceil", "Floor", "Round")},
    "AddN": _add_all,
    "ExpandDims": lambda x, axis: expand_dims(x, integer(axis, "axis")),
    "GreaterEqual": binary("GreaterOrEqual"),
    "LessEqual": binary("LessOrEqual"),
    "LogicalAnd": binary(lambda a, b: a.astype(bool) & b.astype(bool)),
    "LogicalNot": lambda context, x: context.op.Not(x.astype(bool)),
    "LogicalOr": binary(lambda a, b: a.astype(bool) | b.astype(bool)),
    "NotEqual": binary(lambda a, b: ~a.builder.op.Equal(a, b)),
    "Rsqrt": rsqrt,
    "Square": square,
    "SquaredDifference": binary(lambda a, b: square(a - b)),
}
RULES = RuleTable(_SHORT_RULES)
