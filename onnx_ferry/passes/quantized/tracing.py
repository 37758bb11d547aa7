"""Following a float tensor back to the quantized ones that it is computed from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Final, TypeAlias

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import layer_name
from onnx_ferry.graphs.types.families import ELEMENTWISE
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.interpolated_lookup import InterpolatedLookup
from onnx_ferry.ops.table_lookup import TableLookup
from onnx_ferry.passes.quantized.columns import Columns, checked_quantization
from onnx_ferry.passes.quantized.fixed import Fixed, quantize
from onnx_ferry.passes.quantized.target import IntegerTarget

Rule: TypeAlias = Callable[["Tracer", Node, Value, Quantization | None], Fixed]
"""Gives one output of a node in integers. If it has a grid, the result will be rounded to that."""

_MOST_NODES: Final = 128
_TOLERATED_STEPS: Final = 1.5


class Tracer:
    """Builds the integers for one tensor, and for those on the way to it."""

    def __init__(self, node: Node, rules: Mapping[str | None, Rule], target: IntegerTarget) -> None:
        self._node, self._rules, self.target = node, rules, target
        self._fixed: dict[tuple[Value, Quantization | None], Fixed] = {}
        self._columns = Columns(node)
        self.column = self._columns.of
        self._visits = 0

    def quantized(self, y: Value, grid: Quantization) -> Fixed:
        """`y` on `grid`, which no step before may be too coarse for."""
        x = self.fixed(y, grid)
        if x.error > _TOLERATED_STEPS * grid.step:
            raise FerryError("32 bits are too few for the range of its operands")
        return x.on(grid)

    def fixed(self, y: Value, grid: Quantization | None = None) -> Fixed:
        if (y, grid) not in self._fixed:
            self._fixed[y, grid] = self._trace(y, grid)
        return self._fixed[y, grid]

    def real(self, y: Value) -> Array:
        """The contents of a constant, which may be quantized."""
        if (found := y.constant if y.constant is not None else self.fixed(y).real) is None:
            raise FerryError("its parameters must be constant")
        return np.asarray(found, np.float64)

    def _trace(self, y: Value, grid: Quantization | None) -> Fixed:
        node, self._visits = self._node.producer(y), self._visits + 1
        if y.constant is not None:
            return Fixed.constant(y.builder, y.constant)
        if node is None:
            raise FerryError("its input is not quantized")
        if self._visits > _MOST_NODES:
            raise FerryError(f"over {_MOST_NODES} nodes lie between two quantizations")
        if node.op_type == "DequantizeLinear":
            return _dequantized(node)
        is_cheap = node.op_type in ("Add", "Div", "Identity", "Mul", "Sub") and grid is None
        if (column := self.column(y)) is not None and not (is_cheap and self._is_affine(node)):
            return self._tabulated(*column, y, grid)
        if node.op_type not in self._rules:
            unless = " unless its operand is quantized to 8 bits" * (
                node.op_type in ELEMENTWISE and len(node.operands) == 1
            )
            raise FerryError(f"{node.ir.op_type} has no integer form{unless}")
        with y.builder.named(layer_name(node.ir)):
            return self._rules[node.op_type](self, node, y, grid)

    def _is_affine(self, node: Node) -> bool:
        """Whether it only adds or multiplies by a number, so that no table is needed."""
        return len(node.operands) == 1 or self._columns.number(node.operands[1]) is not None

    def _tabulated(self, x: Value, results: Array, y: Value, grid: Quantization | None) -> Fixed:
        builder = x.builder
        x = x if x.shape == y.shape else x.reshape(y.static_shape)
        if grid is not None and grid.dtype.itemsize == 1:
            entries = builder.constant(quantize(results, grid))
            return Fixed(builder.apply(TableLookup(), [entries, x])[0], grid)
        # Each byte gets a point of its own, in the middle of the table.
        ordered = np.roll(results, 128) if x.dtype == np.int8 else results
        centre = 0 if x.dtype == np.int8 else 128
        places = Fixed(x, Quantization.of(x.dtype, 1, centre))
        places = places.on(Quantization.of(np.int16, 1 / 128))
        return interpolated(places.values, np.pad(ordered.astype(np.float64), (128, 129), "edge"))


def interpolated(places: Value, points: Array) -> Fixed:
    """The function that has these 513 `points`, evenly spread over the int16 `places`."""
    if not np.isfinite(points).all():
        raise FerryError("a result is not finite")
    limit = float(np.abs(points).max())
    scale = (max(limit, np.abs(np.diff(points)).max()) or 1) / (2**15 - 2)
    entries = places.builder.constant(np.rint(points / scale).astype(np.int16))
    (y,) = places.builder.apply(InterpolatedLookup(), [entries, places])
    return Fixed.centred(y, scale / 128, scale / 2)


def _dequantized(node: Node) -> Fixed:
    x = node.operands[0]
    if x.dtype.name in ("int4", "uint4") and x.constant is not None:
        x = x.astype(np.int8)
    if x.dtype.kind not in "iu":
        raise FerryError(f"{x.dtype} is no integer")
    return Fixed(x, replace(checked_quantization(node), dtype=x.dtype))
