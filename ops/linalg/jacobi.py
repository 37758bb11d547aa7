"""The portable bodies' way to eigenvalues and singular values: Jacobi's rotations.

A round turns all of its disjoint pairs at once, so it is a few nodes on whole tensors. In round
`r`, column `i` is paired with `(r - i) mod n`, and so `n` rounds meet every pair.
"""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size, everywhere
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.linalg.bodies import diagonal, grid, identities, repeated, unit_near

LEADING_SHARE: Final = 0.99
"""A vector's first element with this share of its largest magnitude is made positive. With the
largest itself, rounding would choose between equals."""

_EPSILON: Final = 2.0**-52
_MOST_SWEEPS: Final = 100
"""About ten are usual."""


def normalised(a: Value) -> tuple[Value, Value]:
    """`a` scaled to about 1, and the factor that undoes it: zeros and NaN if it isn't finite."""
    op = a.builder.op
    is_finite = op.ReduceSum(a * 0, [1, 2]) == 0
    a = op.Where(is_finite, a, 0)
    unit = unit_near(op.ReduceMax(op.Abs(a), [1, 2]))
    return a / unit, op.Where(is_finite, unit, np.nan)


def diagonalised(a: Value) -> tuple[Value, ...]:
    """For symmetric `a`: `V'AV`, which is diagonal, `V`, and whether the iteration converged."""
    op, (rows, columns) = a.builder.op, grid(a)

    def turn(a: Value, partners: Value) -> Sequence[Value]:
        own = diagonal(a)
        other, beside = _of(own, partners), diagonal(_of(a, partners))
        beside = (beside + _of(beside, partners)) / 2
        bound = (op.Abs(own) + op.Abs(other) + 2.0**-7) * (_EPSILON / 2)
        is_turned = (op.Abs(beside) > bound) & (columns != partners)
        c, s = _rotation(other - own, beside, is_turned, columns < partners)
        a = _rotated(_rotated(a, partners, c, s).mT, partners, c, s)
        return op.Where(is_turned & (rows == partners), 0, a), c, s, is_turned

    return _sweeps(a, turn)


def orthogonalised(a: Value) -> tuple[Value, ...]:
    """For square `a`: `AV`, whose columns are orthogonal, `V`, and whether that converged."""
    op, (_, columns) = a.builder.op, grid(a)
    tolerance = op.Sqrt(axis_size(a, 1).astype(a.dtype)) * _EPSILON

    def turn(a: Value, partners: Value) -> Sequence[Value]:
        own, beside = op.ReduceSum(a * a, [1]), op.ReduceSum(a * _of(a, partners), [1])
        other, beside = _of(own, partners), (beside + _of(beside, partners)) / 2
        matters = (op.Min(own, other) > 2.0**-120) & (columns != partners)
        is_turned = matters & (op.Abs(beside) > op.Sqrt(own * other) * tolerance)
        c, s = _rotation(other - own, beside, is_turned, columns < partners)
        return _rotated(a, partners, c, s), c, s, is_turned

    return _sweeps(a, turn)


def sorted_columns(keys: Value, *matrices: Value, descending: bool) -> list[Value]:
    """The row `keys` and the matrices, in its order."""
    op = keys.builder.op
    order = op.TopK(keys, op.Shape(keys, start=2), largest=int(descending), outputs=2)[1]
    return [op.GatherElements(x, op.Expand(order, op.Shape(x)), axis=2) for x in (keys, *matrices)]


def orientations(a: Value) -> Value:
    """For each column, the sign of its leading element."""
    op = a.builder.op
    leads = op.Abs(a) >= op.ReduceMax(op.Abs(a), [1]) * LEADING_SHARE
    return signs(op.GatherElements(a, op.ArgMax(leads.astype(np.int32), axis=1), axis=1))


def signs(x: Value) -> Value:
    """1 for a zero too."""
    return 1 - 2 * (x < 0).astype(x.dtype)


def _sweeps(a: Value, turn: Callable[[Value, Value], Sequence[Value]]) -> tuple[Value, ...]:
    """Until `n` rounds in a row find nothing to turn."""
    op, n = a.builder.op, axis_size(a, 2)
    columns = op.Range(0, n, 1)

    def step(number: Value, a: Value, vectors: Value, idle: Value) -> list[Value]:
        partners = op.Mod(number + n - columns, op.Max(n, 1))  # A constant 0 would fail to load.
        a, c, s, is_turned = turn(a, partners)
        return [a, _rotated(vectors, partners, c, s), op.Where(everywhere(~is_turned), idle + 1, 0)]

    start = [a, identities(a, n, n), a.builder.constant(np.int64(0))]
    a, vectors, idle = repeated(step, n * _MOST_SWEEPS, *start, condition=lambda *x: x[2] < n)
    return a, vectors, idle == n


def _rotation(gap: Value, beside: Value, is_turned: Value, is_first: Value) -> tuple[Value, Value]:
    """The cosine and sine for each column. Partners have opposite gaps, and get opposite sines."""
    op, half = gap.builder.op, gap / 2
    reach = op.Abs(half) + op.Sqrt(half * half + beside * beside)
    is_ahead = (gap > 0) | ((gap == 0) & is_first)
    tangent = op.Where(is_turned, beside / op.Where(is_ahead, reach, -reach), 0)
    secant = op.Sqrt(tangent * tangent + 1)
    return 1 / secant, tangent / secant


def _rotated(a: Value, partners: Value, cosine: Value, sine: Value) -> Value:
    return a * cosine - _of(a, partners) * sine


def _of(a: Value, partners: Value) -> Value:
    return a.builder.op.Gather(a, partners, axis=2)
