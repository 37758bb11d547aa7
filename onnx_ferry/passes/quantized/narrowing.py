"""Keeping a QDQ graph's bytes as bytes, for a target that computes all else in floats.

Dequantizations sink below what only moves elements, quantizations rise above it, and what then
leads from one 8-bit tensor to another is a table. Only a table's last bits can change a step.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.driver import Replacement, Rewrites
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.scopes import EachGraph, Scope
from onnx_ferry.graphs.types.families import PRODUCTS, RESHAPES
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_sums import BYTES
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.passes.quantized.columns import (
    Column,
    Columns,
    checked_quantization,
    real_constant,
    uniform_grid,
)
from onnx_ferry.passes.quantized.fixed import quantize

_REARRANGING: Final = RESHAPES | {"Transpose"}
_MOVING: Final = _REARRANGING | {*"Expand Gather MaxPool Resize Slice Split Tile".split()}
_MOST_FOLDED: Final = 1 << 18
"""Larger weights stay as small as they were stored."""
_DEEPEST: Final = 32
_DEQUANTIZED: Final = like.DequantizeLinear("x", ...).called("source")

_MOVES, _CONSTANTS = Rewrites(), Rewrites()


def _byte_grid(node: Node) -> Quantization | None:
    """With float32 on its other side."""
    if not (node.is_typed and node.output.is_tensor) or node.attributes.get("precision"):
        return None
    real = node.operands[0] if node.op_type == "QuantizeLinear" else node.output
    grid = uniform_grid(node) if real.dtype == node.operands[1].dtype == np.float32 else None
    return grid if grid and grid.dtype in BYTES else None


def _only_moves(node: Node) -> bool:
    if node.op_type == "Resize":
        crops = node.attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
        return node.attributes["mode"] == "nearest" and not crops
    return node.op_type in _MOVING and (node.op_type != "MaxPool" or len(node.ir.outputs) == 1)


def _in_shapes(new: Sequence[Value], node: Node) -> list[Value]:
    """With the symbols that were proven of the node's own outputs."""
    pairs = zip(new, node.outputs, strict=True)
    return [x if x.constant is not None else x.builder.refine(x, y.type.shape) for x, y in pairs]


def _on_grid(node: Node, x: Value, grid: Quantization) -> Value:
    """The QuantizeLinear or DequantizeLinear `node` of another tensor."""
    if node.op_type == "QuantizeLinear" and x.constant is not None:
        return node.builder.constant(quantize(x.constant, grid))
    return node.op[node.ir.op_type](x, grid.scale, np.array(grid.zero, grid.dtype), outputs=1)[0]


@_MOVES.add(*(like[name](_DEQUANTIZED, ...) for name in _MOVING), shared=True)
def sink_dequantization(node: Node, x: Value, source: Node) -> Replacement:
    if not _only_moves(node) or not all(y.is_tensor for y in node.outputs):
        return None
    if grid := _byte_grid(source):
        moved = _in_shapes(node.again(x, *node.inputs[1:]), node)
        return [_on_grid(source, y, grid) for y in moved]
    if node.op_type != "Transpose" or x.constant is None or source.attributes.get("block_size"):
        return None
    order = list(node.attributes.get("perm") or range(x.ndim)[::-1])
    axis = order.index(source.attributes["axis"] % x.ndim) if x.ndim > 1 else 0
    return source.again(node.again(x)[0], *source.inputs[1:], axis=axis)


@_MOVES.add(like.Shape(_DEQUANTIZED), shared=True)
def shape_of_integers(node: Node, x: Value, source: Node) -> Replacement:
    return node.again(x) if x.is_tensor and x.dtype in BYTES else None


@_MOVES.add("QuantizeLinear")
def hoist_quantization(node: Node) -> Replacement:
    """So that it can be a part of whatever computes the floats."""
    x = node.operands[0]
    if node.is_typed and x.constant is not None and x.dtype == np.float32:
        with suppress(FerryError):
            if (grid := checked_quantization(node)).dtype in BYTES:
                return node.builder.constant(quantize(x.constant, grid))
    if not _can_rise(node, x) or (uniform := _byte_grid(node)) is None:
        return None

    def quantized(x: Value, reader: Node, depth: int) -> Value:
        mover = node.producer(x)
        if (real := real_constant(mover, x)) is not None:
            x = node.builder.constant(real)
        if mover is None or x.constant is not None or not (depth and _can_rise(reader, x)):
            return _on_grid(node, x, uniform)
        count = len(mover.operands) if mover.op_type == "Concat" else 1
        inputs: list[Value | None] = [*mover.inputs]
        inputs[:count] = (quantized(item, mover, depth - 1) for item in mover.operands[:count])
        if mover.op_type == "Pad":
            fill = mover.input(2) if mover.inputs[2:] else None
            fill = node.builder.constant(np.float32(0)) if fill is None else fill
            inputs[2:3] = [_on_grid(node, fill, uniform)]
        return _in_shapes(mover.again(*inputs), mover)[0]

    return quantized(x, node, _DEEPEST)


def _can_rise(reader: Node, x: Value) -> bool:
    mover = reader.producer(x)
    if mover is None or mover.ir.graph is not reader.ir.graph or x.ir.is_graph_output():
        return False
    rises = mover.op_type in (*_REARRANGING, "Concat", "MaxPool", "Pad", "Resize")
    is_plain = mover.op_type in ("Concat", "Pad") or _only_moves(mover)
    return rises and is_plain and len(x.ir.uses()) == 1


@_CONSTANTS.add("DequantizeLinear")
def fold_small_constant(node: Node) -> Replacement:
    """onnxruntime folds none. But a layer on quantized inputs needs its weights as they are."""
    x, y = node.operands[0], node.output
    if not (node.is_typed and y.is_tensor) or (x.type.size or 0) > _MOST_FOLDED:
        return None
    if x.constant is None or not y.dtype == node.operands[1].dtype == np.float32:
        return None
    for reader in node.readers(y):
        source = reader.producer(reader.operands[0])
        if reader.op_type in PRODUCTS and source and source.op_type == "DequantizeLinear":
            return None
    real = real_constant(node, y)
    return None if real is None else node.builder.constant(real)


def _tabulate(scope: Scope) -> bool:
    ends = [x for x in scope.nodes() if x.op_type == "QuantizeLinear" and _byte_grid(x)]
    columns = Columns(ends[0]) if ends else None
    found = [(node, column) for node in ends if columns and (column := columns.of(node.output))]
    changed = False
    for node, (root, results) in reversed(found):  # A chain's end makes the others needless.
        if node.ir.graph is None or root.type.shape is None:
            continue
        if len(node.output.type.shape or ()) == root.ndim:
            with scope.before(node):
                is_same = results.tobytes() == Column.of(root).results.tobytes()
                is_same &= results.dtype == root.dtype
                y = root if is_same else TableLookup()(results, root)[0]
                scope.editor.replace(node.output, y)
            scope.editor.remove_unread([])
            changed = True
    return changed


NARROWING: Final = ir.passes.Sequential(_MOVES, _CONSTANTS, EachGraph(_tabulate))
