"""The steps of the portable bodies, on float64 tensors of rank 3. A Loop takes a column a turn.

Elimination and reflections round exactly as their kernels do: keep the two in step.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size, checked, product, zeros
from onnx_ferry.graphs.value import Operand, Value

Body: TypeAlias = Callable[..., Operand | Sequence[Operand]]


class Batch:
    """The axes before a tensor's matrices, which a body flattens into one."""

    def __init__(self, x: Value, *, square: bool = False) -> None:
        op = x.builder.op
        self.dtype, self.shape = x.dtype, op.Shape(x, end=-2)
        self.rows, self.columns = axis_size(x, -2), axis_size(x, -1)
        self._zero = x.builder.constant(np.int64(0))
        if square:
            self.require(self.rows == self.columns, "takes square matrices")

    def flat(self, x: Value) -> Value:
        sizes = product(self.shape), axis_size(x, -2), axis_size(x, -1)
        return x.reshape(sizes).astype(np.float64)

    def require(self, condition: Value, message: str) -> None:
        """Fail at run time unless it holds everywhere."""
        self._zero = checked(self._zero, condition, message)

    def restored(self, y: Value) -> Value:
        if self._zero.constant is None:  # The elements carry the checks: a shape may be empty.
            y -= self._zero.astype(y.dtype)
        y = y.astype(self.dtype) if y.dtype == np.float64 else y
        return y.reshape([self.shape, y.builder.op.Shape(y, start=1)])


def grid(a: Value) -> tuple[Value, Value]:
    """The row numbers as a column, and the column numbers as a row."""
    rows, columns = (a.builder.op.Range(0, axis_size(a, axis), 1) for axis in (-2, -1))
    return rows[:, None], columns[None, :]


def row(a: Value, k: Value) -> Value:
    return a.builder.op.Gather(a, k[None], axis=1)


def column(a: Value, k: Value) -> Value:
    return a.builder.op.Gather(a, k[None], axis=2)


def diagonal(a: Value) -> Value:
    """As a row, of the leading square."""
    op = a.builder.op
    square = a[:, :, : shorter_side(a)]
    places = op.Expand(grid(square)[1], a.builder.vector(axis_size(a, 0), 1, 1))
    return op.GatherElements(square, places, axis=1)


def upper(a: Value) -> Value:
    return a.builder.op.Where(a.builder.op.Greater(*grid(a)), 0, a)


def shorter_side(a: Value) -> Value:
    return a.builder.op.Min(axis_size(a, -2), axis_size(a, -1))


def identities(a: Value, rows: Value, columns: Value) -> Value:
    """One for each matrix of `a`."""
    blank = zeros(a.builder.vector(axis_size(a, 0), rows, columns), a.dtype)
    return blank + a.builder.op.Equal(*grid(blank)).astype(a.dtype)


def unit_near(largest: Value) -> Value:
    """A power of two, by which scaling is exact."""
    op = largest.builder.op
    exponent = op.Floor(op.Log(largest) / math.log(2))
    return op.Pow(np.float64(2), op.Clip(exponent, -1022, 1022))


def repeated(
    step: Body, count: Value, *state: Value, condition: Callable[..., Value] | None = None
) -> tuple[Value, ...]:
    """A Loop of `count` turns, or of none if the first state has no elements."""
    from onnx_ferry.graphs.building.control_flow import loop

    builder = count.builder
    turns = builder.op.Where(builder.op.Size(state[0]) > 0, count, 0)
    return loop(builder, step, state, turns, condition)


def branch(condition: Value, then: Body, otherwise: Body) -> tuple[Value, ...]:
    from onnx_ferry.graphs.building.control_flow import cond

    return cond(condition.builder, condition, then, otherwise)


def eliminate(a: Value, count: Value) -> tuple[Value, ...]:
    """LU with partial pivoting of `count` columns, and as a row what each row was swapped with."""
    op, (rows, columns) = a.builder.op, grid(a)

    def step(k: Value, a: Value, swaps: Value) -> list[Value]:
        size = op.Abs(column(a, k))
        size = op.Where(rows < k, -1, op.Where(size == size, size, np.inf))
        best = op.ArgMax(size, axis=1)
        order = op.Where(rows == k, best, op.Where(rows == best, k, rows))
        a = op.GatherElements(a, op.Expand(order, op.Shape(a)), axis=1)
        pivot = column(top := row(a, k), k)
        factors = column(a, k) / op.Where(pivot == 0, 1, pivot)
        updated = op.Where(columns == k, factors, a - factors * top)
        a = op.Where((rows > k) & (columns >= k), updated, a)
        return [a, op.Where(columns[:, :count] == k, best, swaps)]

    blank = zeros(a.builder.vector(axis_size(a, 0), 1, count), np.dtype(np.int64))
    return repeated(step, count, a, blank)


def substitute(a: Value, b: Value, *, is_upper: bool, is_unit: bool) -> Value:
    op, (rows, _), n = a.builder.op, grid(a), axis_size(a, 1)

    def step(turn: Value, x: Value) -> Value:
        k = n - 1 - turn if is_upper else turn
        factors = column(a, k)
        known = row(x, k) if is_unit else row(x, k) / row(factors, k)
        is_open = rows < k if is_upper else rows > k
        return op.Where(is_open, x - factors * known, op.Where(rows == k, known, x))

    return repeated(step, n, b)[0]


def triangularise(a: Value) -> tuple[Value, ...]:
    """Householder's QR in LAPACK's form: R above the reflectors, and their `tau` as a row."""
    op, (rows, columns), count = a.builder.op, grid(a), shorter_side(a)

    def step(k: Value, a: Value, taus: Value) -> list[Value]:
        given = column(a, k)
        x = op.Where(rows < k, 0, given)
        unit = unit_near(op.ReduceMax(op.Where(x == x, op.Abs(x), 0), [1]))
        head, tail = row(x, k) / unit, op.Where(rows > k, x / unit, 0)
        squares = _sum_in_order(tail * tail)
        norm, is_needless = op.Sqrt(head * head + squares), squares == 0
        image = op.Where(head < 0, norm, -norm)
        v = tail * op.Where(is_needless, 0, 1 / (head - image))
        tau = op.Where(is_needless, 0, (image - head) / image)
        stored = op.Where(rows > k, v, op.Where((rows < k) | is_needless, given, image * unit))
        is_reflected = (rows >= k) & (columns > k)
        a = op.Where(is_reflected, _reflected(a, k, v, tau), op.Where(columns == k, stored, a))
        return [a, op.Where(columns[:, :count] == k, tau, taus)]

    return repeated(step, count, a, zeros(a.builder.vector(axis_size(a, 0), 1, count), a.dtype))


def orthogonal_factor(reflectors: Value, taus: Value, width: Value) -> Value:
    """The first `width` columns of Q, from what `triangularise` gives."""
    op, count = taus.builder.op, axis_size(taus, 2)
    rows, columns = grid(start := identities(reflectors, axis_size(reflectors, 1), width))

    def step(turn: Value, q: Value) -> Value:
        k = count - 1 - turn
        reflected = _reflected(q, k, column(reflectors, k), column(taus, k))
        return op.Where((rows >= k) & (columns >= k), reflected, q)

    return repeated(step, count, start)[0]


def _reflected(a: Value, k: Value, tail: Value, tau: Value) -> Value:
    op, (rows, _) = a.builder.op, grid(a)
    v = op.Where(rows > k, tail, (rows == k).astype(a.dtype))
    return a - v * (tau * _sum_in_order((v * a)[:, k:]))


def _sum_in_order(x: Value) -> Value:
    """Of the rows. ReduceSum would choose an order of its own."""
    return x.builder.op.CumSum(x, 1)[:, -1:]
