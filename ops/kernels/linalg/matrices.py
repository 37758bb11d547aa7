"""Views of working memory, on which one algorithm serves a single matrix or eight at once.

A *cell* is a float64 of a single matrix, or a vector with that element of each of `LANES` matrices.
A *strip* is the columns that one vector spans: `LANES` of a single matrix, or else one. So an
algorithm fills the lanes either way if it works on rows strip by strip, and decides by `select`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Final

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.intrinsics import minimum, reduce_lanes
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import Type, f64, i64
from onnx_ferry.ops.compiler.values import Index, Operand, Value, as_value, constant, select

LANES: Final = 8
"""A cache line. Where that is several registers, each hides the others' latency."""
STRIP: Final = f64 * LANES


@dataclass(frozen=True, eq=False)
class Vector:
    data: Pointer
    size: Value
    step: Index = 1

    @property
    def cell(self) -> Type:
        return self.data.element

    def __getitem__(self, index: Index) -> Value:
        return self.data[index * self.step]

    def __setitem__(self, index: Index, value: Operand) -> None:
        self.data[index * self.step] = value

    def tail(self, start: Index) -> Vector:
        return Vector(self.data + start * self.step, self.size - start, self.step)


@dataclass(frozen=True, eq=False)
class Strip:
    """Indexed by row. Columns outside `mask` read as zero, and keep what they hold."""

    matrix: Matrix
    column: Value
    mask: Value | None = None

    def __getitem__(self, row: Index) -> Value:
        found = self._place(row).load()
        return found if self.mask is None else select(self.mask, found, 0.0)

    def __setitem__(self, row: Index, value: Value) -> None:
        place = self._place(row)
        place.store(value if self.mask is None else select(self.mask, value, place.load()))

    def of(self, other: Matrix) -> Strip:
        return replace(self, matrix=other)

    def _place(self, row: Index) -> Pointer:
        return (self.matrix.row(row).data + self.column).view(STRIP)


@dataclass(frozen=True, eq=False)
class Matrix:
    """The rows of a single matrix are padded with zeros to whole strips."""

    data: Pointer
    rows: Value
    columns: Value
    row_step: Index
    column_step: Index = 1

    @property
    def cell(self) -> Type:
        return self.data.element

    @property
    def is_single(self) -> bool:
        return self.cell.lanes == 1

    def __getitem__(self, place: tuple[Index, Index]) -> Value:
        return self.row(place[0])[place[1]]

    def __setitem__(self, place: tuple[Index, Index], value: Operand) -> None:
        self.row(place[0])[place[1]] = value

    def row(self, index: Index) -> Vector:
        return Vector(self.data + index * self.row_step, self.columns, self.column_step)

    def column(self, index: Index) -> Vector:
        return self.transposed().row(index)

    def transposed(self) -> Matrix:
        return Matrix(self.data, self.columns, self.rows, self.column_step, self.row_step)

    def below(self, start: Index) -> Matrix:
        return replace(self, data=self.row(start).data, rows=self.rows - start)

    def beside(self, start: Index) -> Matrix:
        return self.transposed().below(start).transposed()

    def corner(self, rows: Value, columns: Value) -> Matrix:
        return replace(self, rows=rows, columns=columns)

    def upside_down(self) -> Matrix:
        return replace(self, data=self.row(self.rows - 1).data, row_step=-self.row_step)

    def strips(self, start: Value | None = None, stop: Value | None = None) -> Iterator[Strip]:
        """A loop over the columns from `start`. It may run on from `stop` to that strip's end.

        Only for a view that has its matrix's first column, and is not transposed.
        """
        first, width = as_value(0) if start is None else start, LANES // self.cell.lanes
        if self.is_single and start is not None:
            with when(start & (width - 1) != 0):
                mask = constant(range(width), i64) >= start & (width - 1)
                yield Strip(self, start & -width, mask)
            first = (start + width - 1) & -width
        end = self.columns if stop is None else minimum(stop, self.columns)
        for column in loop(first, end, width):
            yield Strip(self, column)

    def across(self, strip: Value) -> Value:
        """The sum over a strip's columns, as a cell."""
        return reduce_lanes(lambda x, y: x + y, strip) if self.is_single else strip

    def fill(self, element: Callable[[Value, Value], Operand]) -> None:
        for i in loop(self.rows):
            for j in loop(self.columns):
                self[i, j] = element(i, j)

    def clear_lower(self) -> None:
        """Zero what is below the diagonal."""
        for i in loop(self.rows):
            for j in loop(minimum(i, self.columns)):
                self[i, j] = 0.0


def identity(i: Value, j: Value) -> Value:
    return select(i == j, 1.0, 0.0)


def either(condition: Value, first: Matrix, second: Matrix) -> Matrix:
    """`select` for views."""
    data = Pointer(select(condition, first.data.address, second.data.address), first.cell)
    names = ("rows", "columns", "row_step", "column_step")
    return Matrix(data, *(select(condition, getattr(first, x), getattr(second, x)) for x in names))
