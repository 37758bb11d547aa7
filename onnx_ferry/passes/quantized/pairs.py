"""The plainest form of a QDQ graph, for a target whose operators carry their scales.

Integers are only found between a QuantizeLinear and its DequantizeLinears, as weights, and at the
ports. Whatever moves them moves floats instead, and a pair that rounds nothing is gone.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import constant, like
from onnx_ferry.graphs.rewriting.qdq import is_weight, stated_quantization, weight_numbers
from onnx_ferry.graphs.types.families import RESHAPES, SELECTIONS
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.value import Value
from onnx_ferry.passes.quantized.columns import uniform_grid
from onnx_ferry.passes.quantized.fixed import quantize
from onnx_ferry.passes.quantized.operators import linear_layer

PAIRS = Rewrites()
PAIRS.add("QLinearConv", "QLinearMatMul")(linear_layer)

_VIEWS: Final = RESHAPES - {"Identity"} | {"Transpose"}
MOVES: Final = RESHAPES | SELECTIONS | {"MaxPool", "Transpose"}
_NARROW: Final = ("int2", "int4", "uint2", "uint4")
_QUANTIZED = like.QuantizeLinear("x", ...).called("first")


def _grid(node: Node) -> Quantization | None:
    with suppress(FerryError):
        return stated_quantization(node)
    return None


@PAIRS.add(like.QuantizeLinear(constant("x"), ...))
def quantized_weights(node: Node, x: Value) -> Value | None:
    """As a model that was trained with its quantizers holds them."""
    grid = _grid(node)
    if grid is None or x.constant is None or grid.dtype.kind not in "iu":
        return None
    return node.builder.constant(quantize(x.constant, grid), x.ir.name)


_WEIGHTS = like.DequantizeLinear(constant("q"), ...).called("source")


@PAIRS.add(like.DequantizeLinear(constant("q"), ...))
def weights_in_bytes(node: Node, q: Value) -> Sequence[Value] | None:
    """Those of fewer bits, which no operator can move."""
    _, scale, *zero = node.operands
    if q.dtype.name not in _NARROW or any(x.constant is None for x in zero):
        return None
    wide = [node.builder.constant(np.asarray(x.constant, np.int8), x.ir.name) for x in (q, *zero)]
    return node.again(wide[0], scale, *wide[1:])


@PAIRS.add(*(like[name](_WEIGHTS, ...) for name in (*_VIEWS, "Slice")), shared=True)
def moved_weights(node: Node, q: Value, source: Node) -> Value | None:
    if (grid := _grid(source)) is None or q.constant is None:
        return None
    own = node.builder.constant(q.constant, q.ir.name)
    own.quantization = grid
    (moved,) = node.again(own, *node.inputs[1:])
    sliced = node.constant(3) if node.op_type == "Slice" else None
    if sliced is None or grid.axis % q.ndim in sliced % q.ndim:
        grid = moved.quantization
    if moved.constant is None or grid is None:
        return None
    scales, zeros = (x.squeeze() for x in np.broadcast_arrays(grid.scales, grid.zero_points))
    operands = scales.astype(source.operands[1].dtype), zeros.astype(grid.dtype)
    moved = node.builder.constant(moved.constant, q.ir.name)
    return node.op.DequantizeLinear(moved, *operands, axis=grid.axis if scales.ndim else None)


@PAIRS.add("BatchNormalization")
def with_float_vectors(node: Node) -> Sequence[Value] | None:
    """They fold into one factor and one shift."""
    x, *vectors = node.operands
    if all(v.constant is not None for v in vectors) or not all(map(is_weight, vectors)):
        return None
    floats = (weight_numbers(v).astype(v.dtype) for v in vectors)
    return node.again(x, *map(node.builder.constant, floats))


@PAIRS.add("DequantizeLinear")
def before_the_move(node: Node) -> Value | None:
    q, *parameters = node.operands
    step = node.producer(q)
    if step is None or step.op_type not in MOVES or not uniform_grid(node):
        return None
    if step.operands[0].constant is not None or (q.ir.index() and step.op_type != "Split"):
        return None  # A table stays as small as it is.
    scalars = (x.reshape([]) if x.type.size == 1 else x[0] for x in parameters)
    x = node.op.DequantizeLinear(step.operands[0], *scalars)
    return step.again(x, *step.inputs[1:])[q.ir.index() or 0]


@PAIRS.add(like.DequantizeLinear(_QUANTIZED, ...), shared=True)
def rounds_nothing(node: Node, x: Value, first: Node) -> Value | None:
    grid = uniform_grid(node)
    is_alike = grid is not None and grid == _grid(first) and x.dtype == node.output.dtype
    return x if is_alike and grid == grid_behind(node, x) else None


def grid_behind(node: Node, x: Value) -> Quantization | None:
    """That of the integers of which the floats `x` were made, if they were only moved since."""
    pending, seen, grids = [x], set(), set()
    while pending:
        seen.add(y := pending.pop())
        step = node.producer(y)
        if step and (step.op_type in MOVES or step.op_type == "Concat"):
            sources = step.operands if step.op_type == "Concat" else step.operands[:1]
            pending += {*sources} - seen
        elif step is None or step.op_type != "DequantizeLinear":
            return None
        else:
            grids.add(uniform_grid(step))
    return grids.pop() if len(grids) == 1 else None


_PAIR = like.DequantizeLinear(_QUANTIZED, ...).called("second")


@PAIRS.add(like.QuantizeLinear((like.Relu(_PAIR) | like.Clip(_PAIR, ...)), ...))
def clamped_first(node: Node, x: Value, first: Node, second: Node) -> Sequence[Value] | None:
    """On one scale, rounding before a clamp changes nothing. The clamp can then join its layer."""
    clamp, grid = node.producer(node.operands[0]), uniform_grid(node)
    if clamp is None or grid is None or not grid == _grid(first) == _grid(second):
        return None
    return node.again(*clamp.again(x, *clamp.inputs[1:]), *node.inputs[1:])
