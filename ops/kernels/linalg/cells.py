"""What each lane decides for itself: its scale, its largest element, and which rows to swap."""

from collections.abc import Callable
from typing import Final

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import clamp
from onnx_ferry.ops.compiler.types import Type, f64, i64
from onnx_ferry.ops.compiler.values import Value, concatenate, select, variable
from onnx_ferry.ops.kernels.linalg.matrices import LANES, Matrix, Vector

FRACTION_BITS: Final = 52
INFINITY_BITS: Final = 0x7FF << FRACTION_BITS


def any_lane(mask: Value) -> Value:
    return mask.view(Type("u", mask.type.lanes)) != 0


def magnitude(x: Value) -> Value:
    """An integer that orders as `abs(x)` does, with NaN as the largest."""
    return abs(x).view(i64 * x.type.lanes)


def larger(x: Value, y: Value) -> Value:
    """`x` if either is NaN."""
    return select(y > x, y, x)


def largest(x: Vector) -> Value:
    """Of the absolute values that are not NaN."""
    found = variable(0.0, x.cell)
    for i in loop(x.size):
        found.set(larger(found, abs(x[i])))
    return found.get()


def scales(x: Value) -> tuple[Value, Value]:
    """A power of two near `x`, and its reciprocal. Both are normal, so scaling by them is exact."""
    one, type = 1 << FRACTION_BITS, f64 * x.type.lanes
    bits = clamp(magnitude(x) & INFINITY_BITS, one, 0x7FD * one)
    return bits.view(type), (0x7FE * one - bits).view(type)


def argmax(x: Vector, start: Value, key: Callable[[Value], Value]) -> Value:
    """The first place from `start` on that has the largest key."""
    best, place = variable(key(x[start])), variable(start, i64 * x.cell.lanes)
    for i in loop(start + 1, x.size):
        is_better = (candidate := key(x[i])) > best
        best.set(select(is_better, candidate, best))
        place.set(select(is_better, i, place))
    return place.get()


@subroutine
def swap_rows(a: Matrix, row: Value, later: Value) -> None:
    """`later` has a row for each lane, which may be `row` itself."""
    if a.is_single:
        for strip in a.strips():
            strip[row], strip[later] = strip[later], strip[row]
        return
    # Lane by lane: selecting from every later row would take as long as all the arithmetic.
    own, others = a.row(row).data.view(f64), [a.row(later[x]).data.view(f64) for x in range(LANES)]
    for j in loop(0, a.columns * LANES, LANES):
        found = concatenate([other[j + lane] for lane, other in enumerate(others)])
        for lane, other in enumerate(others):
            other[j + lane] = own[j + lane]
        (own + j).store(found)
