"""What Eigh and Svd share: scaling, the shifted QR iteration, and the order and signs of vectors.

The iteration works on a diagonal `d` and the band `e` beside it, where `e[k]` joins `k - 1` and `k`
and there is a zero at either end. A lane takes part in a sweep only within its own unreduced block,
and is rotated by the identity elsewhere. So no result depends on the other matrices.
"""

import math
from collections.abc import Callable, Sequence
from typing import Final

from onnx_ferry.ops.compiler.control import break_, loop, when, while_
from onnx_ferry.ops.compiler.intrinsics import fma, lanewise, maximum
from onnx_ferry.ops.compiler.types import boolean, i64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.linalg.cells import (
    INFINITY_BITS,
    any_lane,
    argmax,
    largest,
    magnitude,
    scales,
    swap_rows,
)
from onnx_ferry.ops.kernels.linalg.matrices import Matrix, Vector

_ROUNDOFF: Final = 2.0**-53
_FLOOR: Final = 2.0**-7
"""Beside smaller diagonal elements, the matrix's own scale says what is negligible."""
_SWEEPS_A_VALUE: Final = 60
"""About three are usual."""


def normalise(a: Matrix) -> tuple[Value, Value]:
    """Scale `a` to about 1. Gives the factor that undoes it, and whether `a` held a NaN.

    A matrix that is not finite becomes zeros, and its factor is NaN.
    """
    bits = variable(0, i64 * a.cell.lanes)
    for i in loop(a.rows):
        for j in loop(a.columns, widen=a.is_single):
            bits.set(maximum(bits, magnitude(a[i, j])))
    (unit, down), is_finite = scales(bits.view(a.cell)), bits < INFINITY_BITS
    for i in loop(a.rows):
        for strip in a.strips():
            strip[i] = select(is_finite, strip[i] * down, 0.0)
    return select(is_finite, unit, math.nan), bits > INFINITY_BITS


def read_band(a: Matrix, d: Vector, e: Vector) -> None:
    """Copy the diagonal and the superdiagonal."""
    e[0] = e[d.size] = 0.0
    for k in loop(d.size):
        d[k] = a[k, k]
    for k in loop(1, d.size):
        e[k] = a[k - 1, k]


def diagonalise(d: Vector, e: Vector, sweep: Callable[[Value, Value, Value], None]) -> Value:
    """Call `sweep(top, first, last)` until `e` is negligible. True where that never happens.

    Each lane's block is from `first` to `last`, and `top` is the least of the former.
    """
    mask = boolean * d.cell.lanes
    failed, sweeps = variable(False, mask), variable(0)
    for back in loop(1, d.size):
        last = d.size - back
        with while_():
            top, first = variable(last), variable(last, i64 * d.cell.lanes)
            is_joined = variable(True, mask)
            with while_(lambda: top > 0):
                is_joined &= abs(e[top]) > (abs(d[top - 1]) + abs(d[top]) + _FLOOR) * _ROUNDOFF
                with when(~any_lane(is_joined)):
                    break_()
                top -= 1
                first.set(select(is_joined, top, first))
            with when((top == last) | (sweeps == _SWEEPS_A_VALUE * d.size)):
                failed |= first < last
                break_()
            sweeps += 1
            sweep(top.get(), first.get(), last)
    return failed.get()


def wilkinson_offset(gap: Value, beside: Value) -> Value:
    """The eigenvalue of `[[gap, beside], [beside, 0]]` that is nearer to zero.

    Added to a diagonal element, it would be rounded away within a cluster.
    """
    half = gap * 0.5
    root = lanewise("sqrt", fma(half, half, beside * beside))
    return -beside * beside / (half + lanewise("copysign", root, half))


def rotation(x: Value, y: Value, is_active: Value) -> tuple[Value, Value, Value]:
    """The cosine and sine that take `(x, y)` to `(r, 0)`, and `r`; or else the identity's."""
    square = fma(x, x, y * y)
    r, turns = lanewise("sqrt", square), is_active & (square > 2.0**-900)
    return select(turns, x / r, 1.0), select(turns, y / r, 0.0), select(turns, r, x)


def rotate_rows(a: Matrix | None, k: Value, cosine: Value, sine: Value) -> None:
    for strip in a.strips() if a else ():
        x, y = strip[k], strip[k + 1]
        strip[k], strip[k + 1] = fma(cosine, x, sine * y), fma(cosine, y, -sine * x)


def sort_rows(values: Matrix, vectors: Sequence[Matrix], key: Callable[[Value], Value]) -> None:
    """By descending key of `values`, which is a column."""
    for k in loop(values.rows - 1):
        best = argmax(values.column(0), k, key)
        for matrix in (values, *vectors):
            swap_rows(matrix, k, best)


def orientation(x: Vector, leading_share: float) -> Value:
    """The sign of the first element that has `leading_share` of the largest magnitude."""
    least, leader = largest(x) * leading_share, variable(1.0, x.cell)
    for back in loop(x.size):
        element = x[x.size - 1 - back]
        leader.set(select(abs(element) >= least, element, leader))
    return lanewise("copysign", 1.0, leader)


def multiply(x: Vector, factor: Value) -> None:
    for i in loop(x.size):
        x[i] = x[i] * factor
