"""A function of one 8-bit tensor has only 256 results: its *column*."""

from contextlib import suppress
from typing import Final, NamedTuple

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.evaluator import evaluate
from onnx_ferry.graphs.rewriting.qdq import stated_quantization
from onnx_ferry.graphs.types.families import ELEMENTWISE
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.integer_sums import BYTES
from onnx_ferry.passes.quantized.fixed import quantize

_DEEPEST: Final = 128


class Column(NamedTuple):
    root: Value
    results: Array
    """In the order of the root's bits."""

    @staticmethod
    def of(root: Value) -> "Column":
        return Column(root, np.arange(256).astype(root.dtype))


class Columns:
    """It remembers each value, so the graph must keep its meaning meanwhile."""

    def __init__(self, node: Node) -> None:
        self._producer = node.producer
        self._known: dict[Value, Column | None] = {}

    def of(self, y: Value, depth: int = 0) -> Column | None:
        """If `y` is an element-wise function of one dequantized 8-bit tensor."""
        if y not in self._known:
            node = self._producer(y)
            is_near = node is not None and depth < _DEEPEST and y.is_tensor
            self._known[y] = self._evaluate(node, depth + 1) if node and is_near else None
        return self._known[y]

    def number(self, x: Value) -> Array | None:
        """The one element of a constant, which may be quantized."""
        if not x.is_tensor or x.type.size != 1:
            return None
        real = real_constant(self._producer(x), x)
        return None if real is None else real.reshape(())

    def _evaluate(self, node: Node, depth: int) -> Column | None:
        y = node.output
        if node.op_type in ("DequantizeLinear", "QuantizeLinear"):
            x, grid = node.operands[0], uniform_grid(node)
            if grid is None or grid.dtype not in BYTES or x.constant is not None:
                return None
            if node.op_type == "QuantizeLinear":
                column = self.of(x, depth)
                return column and Column(column.root, quantize(column.results, grid))
            root, steps = self.of(x, depth) or Column.of(x)
            return Column(root, dequantize(steps, grid).astype(y.dtype))
        if node.op_type not in ELEMENTWISE:
            return None
        roots, inputs = set(), []
        for item in node.inputs:
            known = None if item is None else self.number(item)
            if item is not None and known is None:
                if (column := self.of(item, depth)) is None:
                    return None
                roots.add(column.root)
                known = column.results
            inputs.append(known)
        if len(roots) != 1:
            return None
        results = evaluate(node.ir.op_type, inputs, node.attributes, [TensorType(y.dtype, (256,))])
        return None if results is None else Column(roots.pop(), results[0])


def checked_quantization(node: Node) -> Quantization:
    grid = stated_quantization(node)
    if not (np.isfinite(grid.scales) & (grid.scales > 0)).all():
        raise FerryError("a scale is not positive")
    return grid


def uniform_grid(node: Node) -> Quantization | None:
    """That of a QuantizeLinear or DequantizeLinear, if it has one positive scale."""
    with suppress(FerryError):
        grid = checked_quantization(node)
        return grid if grid.channels == 1 else None
    return None


def dequantize(steps: Array, grid: Quantization) -> Array:
    """As DequantizeLinear does."""
    scale, zero = grid.spread(TensorType(steps.dtype, steps.shape))
    centred = steps.astype(np.int32) - zero.astype(np.int32)
    with np.errstate(over="ignore"):
        return np.asarray(centred.astype(np.float32) * scale.astype(np.float32))


def real_constant(producer: Node | None, x: Value) -> Array | None:
    """The contents of a constant, which may be quantized."""
    if x.constant is not None or producer is None or producer.op_type != "DequantizeLinear":
        return x.constant
    with suppress(FerryError):
        if (steps := producer.constant(0)) is not None:
            return dequantize(steps, stated_quantization(producer)).astype(x.dtype)
    return None
