"""Which layers to take from onnxruntime. Costs are in products of floats, and were measured."""

import math
from collections.abc import Iterable
from typing import Final

from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32
from onnx_ferry.ops.kernels.layers.convolutions import Convolution
from onnx_ferry.ops.kernels.layers.geometry import likely_shape
from onnx_ferry.ops.kernels.layers.launches import Layer, Product
from onnx_ferry.passes.fusion.layers.layouts import Stretches
from onnx_ferry.passes.fusion.plan import Plan

_NODE: Final = 1 << 15
"""What onnxruntime spends on a node, however small."""
_PASS: Final = 6
"""Reading and writing an element."""
_LEAST_WORK: Final = 4 * _NODE
_LARGE_PRODUCT: Final = 1 << 19
_OUR_HANDICAP: Final = 0.12
"""On convolutions that suit its own blocked layout, onnxruntime is faster by this share."""
_STAY_BLOCKED: Final = frozenset("Add Clip Concat HardSigmoid LeakyRelu Relu Sigmoid Tanh".split())
"""For other nodes it leaves that layout and returns, which makes three passes."""


def is_worth_compiling(layers: Iterable[Layer]) -> bool:
    return sum(layer.work + _NODE for layer in layers) >= _LEAST_WORK


def takes_layer(layer: Layer) -> bool:
    """Of those that have the channels last, all but matrix products of floats that may be large."""
    if not isinstance(layer, Convolution | Product) or layer.held_as != f32:
        return True
    rows = layer.x if isinstance(layer, Convolution) else layer.a
    return rows.size is not None and layer.work < _LARGE_PRODUCT


def takes_stretches(plan: Plan, stretches: Stretches, layers: Iterable[Layer]) -> bool:
    """All of a graph's channels-first layers move, or none."""

    def passes(name: str, count: int) -> int:
        return (
            count * _PASS * math.prod(likely_shape(plan.types[name])) if name in plan.types else 0
        )

    filters = [layer for layer in layers if isinstance(layer, Convolution)]
    saving = sum(_NODE / 2 + layer.work * (_idling(layer) - 1 - _OUR_HANDICAP) for layer in filters)
    for node in stretches.followers():
        if node.op_type not in _STAY_BLOCKED:
            saving += _NODE + passes(node.outputs[0], 3)
    for name, is_permuted in stretches.borders():
        saving += _NODE + passes(name, 2) if is_permuted else -passes(name, 1)
    return bool(filters) and saving > 0


def _idling(layer: Convolution) -> float:
    """onnxruntime's time over its best. With few outputs, it has too few sums under way."""
    vectors = -(-layer.outputs * f32.size // target().isa.vector_bytes)
    return 1 if layer.is_depthwise or vectors > 2 else 1.3 if vectors == 2 else 2
