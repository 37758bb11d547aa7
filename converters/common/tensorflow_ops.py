"""Rules for the operators that several dialects take over from TensorFlow unchanged."""

import functools

import numpy as np

from onnx_ferry.converters.common import creation, reductions, shaping, slicing
from onnx_ferry.converters.common.elementwise import (
    binary,
    promote,
    rsqrt,
    square,
    true_coordinates,
    unary,
)
from onnx_ferry.converters.common.operands import entries, integer, integers, required
from onnx_ferry.converters.common.scattering import not_negative
from onnx_ferry.converters.rules import Context, Lowering, RuleTable
from onnx_ferry.graphs.value import Value


def _add_all(context: Context, first: Value, *others: Value) -> Value:
    return functools.reduce(context.op.Add, promote(first, *others))


def _rounding(op_type: str) -> Lowering:
    return lambda context, x: context.op[op_type](x) if x.dtype.kind == "f" else x


def _broadcast_shapes(context: Context, first: Value, second: Value) -> Value:
    builder, op = context.builder, context.op
    shapes = [entries(x, "a shape") for x in (first, second)]
    a, b = (builder.vector(*[1] * (max(map(len, shapes)) - len(x)), *x) for x in shapes)
    sizes = required(op.Where(a == 1, b, a), [(a == b) | (a == 1) | (b == 1)], "the sizes differ")
    return sizes.astype(first.dtype)


_SHORT_RULES: dict[str, Lowering] = {
    **{op: unary(op) for op in ("Abs", "Cos", "Erf", "Log", "Neg", "Reciprocal", "Sin", "Sqrt")},
    **{op: binary(op) for op in ("Equal", "Greater", "Less")},
    **{op: _rounding(op) for op in ("Ceil", "Floor", "Round")},
    "AddN": _add_all,
    "ExpandDims": lambda x, axis: shaping.expand_dims(x, integer(axis, "axis")),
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
"""Those of TensorFlow.js and MindSpore Lite."""

_BY_BOTH_NAMES: dict[str, Lowering] = {
    "BatchToSpaceND BATCH_TO_SPACE_ND": shaping.batch_to_space,
    "BroadcastArgs BROADCAST_ARGS": _broadcast_shapes,
    "BroadcastTo BROADCAST_TO": lambda x, shape: x.builder.op.Expand(x, shape.astype(np.int64)),
    "Cumsum CUMSUM": reductions.running_sum,
    "GatherNd GATHER_ND": lambda x, indices: slicing.gather_nd(x, not_negative(indices)),
    "Rank RANK": lambda x: x.builder.constant(np.int32(x.ndim)),
    "ReverseV2 REVERSE_V2": lambda x, axes: slicing.reverse(x, integers(axes, "axes")),
    "Slice SLICE": lambda x, begin, size: slicing.slice_by_size(x, begin, size),
    "SplitV SPLIT_V": lambda x, sizes, axis: slicing.split(x, sizes, integer(axis, "axis")),
    "Tile TILE": shaping.tile,
    "Where WHERE": true_coordinates,
    "ZerosLike ZEROS_LIKE": lambda x: creation.full_like(x, 0),
}
TFJS_RULES, TFLITE_RULES = (
    {names.split()[side]: rule for names, rule in _BY_BOTH_NAMES.items()} for side in (0, 1)
)
