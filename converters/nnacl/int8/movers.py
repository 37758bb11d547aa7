"""Primitives that only move elements. Each kernel has its own way to another scale, or none."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.converters.common import gemmlowp
from onnx_ferry.converters.common.lookups import Kernel, looked_up
from onnx_ferry.converters.common.quantization import round_away
from onnx_ferry.converters.common.shaping import PadMode, pad
from onnx_ferry.converters.nnacl import arithmetic, indexing, shaping
from onnx_ferry.converters.nnacl.int8.lookups import affine
from onnx_ferry.converters.nnacl.int8.operands import (
    alike,
    multiply_add,
    nearest,
    require,
    scales_of,
    target_of,
)
from onnx_ferry.converters.rules import Context, RuleTable
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import fixed_point

RULES = RuleTable()

_MOVES = RuleTable(arithmetic.RULES, indexing.RULES, shaping.RULES)


def in_fixed_point(q: Array, source: Quantization, target: Quantization) -> Array:
    """With 20 more bits, so that it all but rounds once."""
    multiplier, shift = fixed_point(source.scale / target.scale)
    left = max(31 - int(shift), 0)
    raised = ((q - source.zero) << 20 + left).astype(np.int32).astype(np.int64)
    y = gemmlowp.shifted(gemmlowp.product(raised, multiplier), 11 - int(shift) - left)
    return np.asarray(y + target.zero)


def _by_inverse(q: Array, source: Quantization, target: Quantization) -> Array:
    return affine(q, source.scale * (1 / target.scale), source, target)


def _by_quotient(q: Array, source: Quantization, target: Quantization) -> Array:
    return affine(q, source.scale / target.scale, source, target)


def _product_first(q: Array, source: Quantization, target: Quantization) -> Array:
    factor = source.scale * (1 / target.scale)
    steps = multiply_add(-source.zero, factor, q.astype(np.float32) * factor)
    return round_away(steps) + target.zero


def _in_doubles(q: Array, source: Quantization, target: Quantization) -> Array:
    return round_away((q - source.zero) * (source.step / target.step)) + target.zero


def _unless_alike(kernel: Kernel) -> Kernel:
    return lambda q, source, target: q if alike(source, target) else kernel(q, source, target)


_KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(["DepthToSpace", "Reshape"], _by_inverse),
    **dict.fromkeys(["Crop", "Split"], _unless_alike(_by_quotient)),
    **dict.fromkeys(["ExpandDims", "StridedSlice", "Transpose", "Unsqueeze"], lambda q, *_: q),
    "Gather": _in_doubles,
    "SliceFusion": _unless_alike(in_fixed_point),
    "Squeeze": _product_first,
}


@RULES.add(*_KERNELS)
def move(context: Context, x: Value, *others: Value) -> Sequence[Value]:
    name, (source, _) = context.node.op, scales_of(context, x)
    results = _MOVES[name](context, [x, *others])[: len(context.node.outputs)]
    return [
        looked_up(_KERNELS[name], y, source, target_of(context, position))
        for position, y in enumerate(results)
    ]


@RULES.add("Concat")
def concat(context: Context, *parts: Value, axis: int) -> Value:
    kernel, (*sources, target) = _unless_alike(_by_inverse), scales_of(context, *parts)
    rescaled = (looked_up(kernel, *pair, target) for pair in zip(parts, sources, strict=True))
    return shaping.concat(*rescaled, axis=axis)


@RULES.add("PadFusion")
def pad_fusion(
    context: Context,
    x: Value,
    paddings: Value,
    value: Value | None = None,
    *,
    padding_mode: PadMode,
    constant_value: float,
) -> Value:
    """The runtime has no kernel that changes the scale."""
    source, target = scales_of(context, x)
    require(value is None and alike(source, target))
    filler = np.array(nearest(constant_value, source)).astype(np.int8)
    return pad(x, paddings, padding_mode, context.builder.constant(filler))
