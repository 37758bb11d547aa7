"""Products of small matrices of one type, of 4 or 8 bytes, neither of them constant."""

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
    width, side = panel_width(panels.element), LANE_BYTES // panels.element.size
    for left in loop(0, b.columns, width):
        panel = panels + left * b.rows
        with when(b.across == 1):
            inside = first_lanes(width, b.columns - left)
            for row in loop(b.rows):
                (panel + row * width).store(b.at(row, left).load(width, inside) * factor)
        with otherwise((b.down == 1) & (b.rows >= side)):
            for part in loop(0, width, 2 * side):
                columns = (minimum(left + part + i, b.columns - 1) for i in range(2 * side))
                starts = [b.at(0, column) for column in columns]
                for first in loop(0, b.rows, side):
                    top = minimum(first, b.rows - side)
                    for i, x in enumerate(transpose_tile([(y + top).load(side) for y in starts])):
                        (panel + ((top + i) * width + part)).store(x * factor)
        with otherwise():
            for place in loop(b.rows * width):
                column = minimum(left + place % width, b.columns - 1)
                panel[place] = b.at(place // width, column)[0] * factor


@subroutine
def multiply_packed(y: Matrix, a: Matrix, panels: Pointer) -> None:
    """The rows of `y` and `a` are contiguous."""
    width, height = panel_width(panels.element), tile_height()

    def tile(top: Value, left: Value, height: int) -> None:
        panel = panels + left * a.columns
        sums = [variable(0, panels.element * width) for _ in range(height)]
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
def multiply_by_columns(y: Matrix, a: Matrix, b: Matrix, factor: Value, panels: int = 1) -> None:
    """For so few rows that packing doesn't pay. The columns of `b` are contiguous, and are read
    as many `panels` wide at a time."""
    width = panels * panel_width(factor.type)
    whole = a.columns & -width
    for column in loop(b.columns):
        for row in loop(y.rows):
            u, v, total = a.at(row), b.at(0, column), variable(0, factor.type * width)
            for term in loop(0, whole, width):
                total.set(fma((u + term).load(width), (v + term).load(width), total))
            with when(whole != a.columns):
                inside = first_lanes(width, a.columns - whole)
                total += (u + whole).load(width, inside) * (v + whole).load(width, inside)
            y.at(row)[column] = reduce_lanes(Value.__add__, total.get()) * factor


@subroutine
def multiply_by_rows(y: Matrix, a: Matrix, b: Matrix, panels: int = 2) -> None:
    """Likewise, where the rows of `b` are contiguous."""
    width = panels * panel_width(y.data.element)
    for left in loop(0, y.columns, width):
        inside = first_lanes(width, y.columns - left)
        for row in loop(y.rows):
            total = variable(0, y.data.element * width)
            for term in loop(a.columns):
                total.set(fma(a.at(row)[term], (b.at(term) + left).load(width, inside), total))
            (y.at(row) + left).store(total, inside)
