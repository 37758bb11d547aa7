"""Products of small matrices of floats, neither of them constant."""

from dataclasses import dataclass

from onnx_ferry.ops.compiler.control import cases, loop, otherwise, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import ceil_div, fma, minimum, reduce_lanes
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import f32, i32
from onnx_ferry.ops.compiler.values import Index, Value, constant, variable
from onnx_ferry.ops.kernels.shuffles import LANE_BYTES, transpose_tile
from onnx_ferry.ops.kernels.transformers.layouts import panel_width

_SIDE = LANE_BYTES // f32.size


@dataclass(frozen=True)
class Matrix:
    data: Pointer
    rows: Value
    columns: Value
    down: Value
    across: Value
    """The steps to the next row and the next column."""

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.data + (row * self.down + column * self.across)


def tile_height() -> int:
    """Its sums, a row of a panel and a factor fit the registers."""
    return min(target().isa.vector_registers // 2 - 2, 8)


def packed_bytes(rows: Value, columns: Value) -> Value:
    return rows * ceil_div(columns, panel_width()) * panel_width() * f32.size


def first_lanes(lanes: int, count: Value) -> Value:
    return constant(range(lanes), i32) < minimum(count, lanes).to(i32)


@subroutine
def pack(panels: Pointer, b: Matrix, factor: Value) -> None:
    """Writes `b * factor`."""
    width = panel_width()
    for left in loop(0, b.columns, width):
        panel = panels + left * b.rows
        with when(b.across == 1):
            inside = first_lanes(width, b.columns - left)
            for row in loop(b.rows):
                (panel + row * width).store(b.at(row, left).load(width, inside) * factor)
        with otherwise((b.down == 1) & (b.rows >= _SIDE)):
            for part in loop(0, width, 2 * _SIDE):
                columns = (minimum(left + part + i, b.columns - 1) for i in range(2 * _SIDE))
                starts = [b.at(0, column) for column in columns]
                for first in loop(0, b.rows, _SIDE):
                    top = minimum(first, b.rows - _SIDE)
                    for i, x in enumerate(transpose_tile([(y + top).load(_SIDE) for y in starts])):
                        (panel + ((top + i) * width + part)).store(x * factor)
        with otherwise():
            for place in loop(b.rows * width):
                column = minimum(left + place % width, b.columns - 1)
                panel[place] = b.at(place // width, column)[0] * factor


@subroutine
def multiply_packed(y: Matrix, a: Matrix, panels: Pointer) -> None:
    """The rows of `y` and `a` are contiguous."""
    width, height = panel_width(), tile_height()

    def tile(top: Value, left: Value, height: int) -> None:
        panel, sums = panels + left * a.columns, [variable(0, f32 * width) for _ in range(height)]
        for term in loop(a.columns):
            b = (panel + term * width).load(width)
            for row, total in enumerate(sums):
                total.set(fma((a.at(top) + term)[row * a.down], b, total))
        with when(left + width <= y.columns):
            for row, total in enumerate(sums):
                (y.at(top) + left + row * y.down).store(total)
        with otherwise():
            for row, total in enumerate(sums):
                (y.at(top) + left + row * y.down).store(total, first_lanes(width, y.columns - left))

    whole = y.rows - y.rows % height
    for left in loop(0, y.columns, width):
        for top in loop(0, whole, height):
            tile(top, left, height)
        for rest in cases(y.rows - whole, range(1, height)):
            tile(whole, left, rest)


@subroutine
def multiply_by_columns(y: Matrix, a: Matrix, b: Matrix, factor: Value) -> None:
    """For so few rows that packing doesn't pay. The columns of `b` are contiguous."""
    width = panel_width()
    whole = a.columns & -width
    for column in loop(b.columns):
        for row in loop(y.rows):
            u, v, total = a.at(row), b.at(0, column), variable(0, f32 * width)
            for term in loop(0, whole, width):
                total.set(fma((u + term).load(width), (v + term).load(width), total))
            with when(whole != a.columns):
                inside = first_lanes(width, a.columns - whole)
                total += (u + whole).load(width, inside) * (v + whole).load(width, inside)
            y.at(row)[column] = reduce_lanes(Value.__add__, total.get()) * factor


@subroutine
def multiply_by_rows(y: Matrix, a: Matrix, b: Matrix) -> None:
    """Likewise, where the rows of `b` are contiguous."""
    width = 2 * panel_width()
    for left in loop(0, y.columns, width):
        inside = first_lanes(width, y.columns - left)
        for row in loop(y.rows):
            total = variable(0, f32 * width)
            for term in loop(a.columns):
                total.set(fma(a.at(row)[term], (b.at(term) + left).load(width, inside), total))
            (y.at(row) + left).store(total, inside)
