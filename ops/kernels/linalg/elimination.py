"""Gaussian elimination and substitution.

Each element meets the same roundings in the same order as in the portable bodies, with nothing
fused. So the two agree to the bit, and above all on whether a pivot is zero.
"""

from typing import Final

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.types import boolean, f64
from onnx_ferry.ops.compiler.values import Index, Value, select, variable
from onnx_ferry.ops.kernels.linalg.cells import argmax, magnitude, swap_rows
from onnx_ferry.ops.kernels.linalg.matrices import LANES, Matrix, Strip, Vector

_PANEL: Final = LANES
"""So many columns are eliminated before the rest is updated, with its sums in registers."""


def reduced(strip: Strip, row: Value, factors: Vector, start: Index, stop: Value) -> Value:
    """A row, less `factors[k]` times each row `k` from `start` to `stop`."""
    rest = variable(strip[row])
    for k in loop(start, stop):
        rest -= factors[k] * strip[k]
    return rest.get()


@subroutine
def eliminate(a: Matrix, swaps: Vector) -> None:
    """LU with partial pivoting of as many columns as there are `swaps`. The others follow along."""
    for start in loop(0, swaps.size, _PANEL):
        stop = minimum(start + _PANEL, swaps.size)
        panel_end = start + _PANEL if a.is_single else stop
        for k in loop(start, stop):
            column = a.column(k)
            best = argmax(column, k, magnitude)
            swaps[k] = best.to(f64)
            swap_rows(a, k, best)
            pivot = select(column[k] == 0.0, 1.0, column[k])
            for i in loop(k + 1, a.rows):
                column[i] = column[i] / pivot
            for strip in a.strips(k + 1, panel_end):
                top = strip[k]
                for i in loop(k + 1, a.rows):
                    strip[i] = strip[i] - column[i] * top
        for i in loop(start + 1, a.rows):
            for strip in a.strips(panel_end):
                strip[i] = reduced(strip, i, a.row(i), start, minimum(i, stop))


@subroutine
def substitute(a: Matrix, is_upper: bool, is_unit: bool) -> Value:
    """Solve with a triangle of the leading square, for the columns beside it. True if singular."""
    triangle, is_singular = a.corner(a.rows, a.rows), variable(False, boolean * a.cell.lanes)
    if is_upper:  # Seen from its other corner, it is a lower one.
        a = a.upside_down()
        triangle = triangle.upside_down().transposed().upside_down().transposed()
    for i in loop(a.rows):
        for strip in a.strips(a.rows):
            rest = reduced(strip, i, triangle.row(i), 0, i)
            strip[i] = rest if is_unit else rest / triangle[i, i]
        if not is_unit:
            is_singular |= triangle[i, i] == 0.0
    return is_singular.get()
