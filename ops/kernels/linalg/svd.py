"""Svd: QR if the matrix isn't square, reflections to a bidiagonal, then Golub and Kahan's sweeps.

Variant: the element type, whether there are vectors and whether they are full bases, the share that
makes an element lead its vector, and the error for a NaN or an iteration that doesn't converge.
"""

from functools import partial
from typing import Final

from onnx_ferry.ops.compiler.control import loop, when
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import fma, maximum, minimum
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.linalg import reflections, spectra
from onnx_ferry.ops.kernels.linalg.batches import Batch, Group, Stack
from onnx_ferry.ops.kernels.linalg.matrices import Matrix, Vector, either, identity

_LEAST_DIAGONAL: Final = 2.0**-100
"""A zero on the diagonal would stop a sweep. This stands in for it, far below rounding errors."""


@entry_point
def main(
    call: Call, element: Type, has_vectors: bool, is_full: bool, leading_share: float, failure: str
) -> None:
    source = Stack.of(call, 0, element)
    batch, is_wide = Batch(call, source), source.rows < source.columns
    m, n = maximum(source.rows, source.columns), minimum(source.rows, source.columns)
    outputs = [batch.output(0, element, n)]
    if has_vectors:
        outputs.append(batch.output(1, element, source.rows, source.rows if is_full else n))
        outputs.append(batch.output(2, element, source.columns if is_full else n, source.columns))

    def decompose(
        group: Group, tall: Matrix, a: Matrix, values: Matrix, bands: Matrix, *bases: Matrix
    ) -> Value:
        d, (e, first_taus, left_taus, right_taus) = values.column(0), map(bands.row, range(4))
        group.load(source, either(is_wide, tall.transposed(), tall))
        unit, has_nan = spectra.normalise(tall)
        reduced = select(m > n, n, 0)
        for k in loop(reduced):
            first_taus[k] = reflections.reduce_column(tall, k)
        a.fill(lambda i, j: select(j < minimum(i, reduced), 0.0, tall[i, j]))
        for k in loop(n - 1):
            left_taus[k] = reflections.reduce_column(a, k)
            with when(k < n - 2):
                right_taus[k] = reflections.reduce_row(a, k)
        spectra.read_band(a, d, e)
        left = right = None
        if bases:  # Both have the vectors as rows, for the rotations.
            left, right, long = bases
            right.fill(identity)
            reflections.apply_column_reflectors(a, left_taus, n - 1, right, is_identity=True)
            left.fill(lambda i, j: bases[1][j, i])
            reflections.multiply_row_reflectors(a, right_taus, right)
        failed = spectra.diagonalise(d, e, partial(_sweep, d, e, left, right))
        spectra.sort_rows(values, bases[:2], abs)
        if left and right:
            long.fill(identity)
            long.corner(n, n).fill(lambda i, j: bases[0][j, i])
            reflections.apply_column_reflectors(tall, first_taus, reduced, long, is_identity=False)
            long = long.transposed()
            u, v = either(is_wide, right, long), either(is_wide, long, right)
            _orient(u, v, d, select(unit == unit, 1.0, unit), leading_share)
            group.store(u.transposed(), outputs[1])
            group.store(v, outputs[2])
        values.fill(lambda k, _: abs(d[k]) * unit)
        group.store(values.transposed(), outputs[0])
        return failed | has_nan

    shapes = [(n, n), (n, n), (m, m if is_full else n)] * has_vectors
    batch.run(decompose, [(m, n), (n, n), (n, 1), (4, n + 1), *shapes], failure)


def _orient(u: Matrix, v: Matrix, d: Vector, factor: Value, leading_share: float) -> None:
    """Each row of `v` decides its own sign and its partner's, which also takes that of `d`."""
    for k in loop(v.rows):
        sign = spectra.orientation(v.row(k), leading_share) * factor
        spectra.multiply(v.row(k), sign)
        with when(k < d.size):
            spectra.multiply(u.row(k), select(d[k] < 0.0, -sign, sign))
    for k in loop(d.size, u.rows):
        spectra.multiply(u.row(k), spectra.orientation(u.row(k), leading_share) * factor)


@subroutine
def _sweep(
    d: Vector,
    e: Vector,
    left: Matrix | None,
    right: Matrix | None,
    top: Value,
    first: Value,
    last: Value,
) -> None:
    for k in loop(top, last + 1):
        is_zero = (first <= minimum(k, last - 1)) & (abs(d[k]) < _LEAST_DIAGONAL)
        d[k] = select(is_zero, _LEAST_DIAGONAL, d[k])
    corner = d[last]

    def above_corner(diagonal: Value) -> Value:
        """How far its square exceeds the last diagonal element of `B'B`."""
        return fma(diagonal - corner, diagonal + corner, -last_beside * last_beside)

    last_beside = e[last]
    gap = fma(e[last - 1], e[last - 1], above_corner(d[last - 1]))
    offset = spectra.wilkinson_offset(gap, d[last - 1] * last_beside)
    x, bulge = variable(0.0, d.cell), variable(0.0, d.cell)
    for k in loop(top, last):
        p, q, beside, begins = d[k], d[k + 1], e[k + 1], first == k
        c, s, r = spectra.rotation(
            select(begins, above_corner(p) - offset, x),
            select(begins, p * beside, bulge),
            first <= k,
        )
        e[k] = select(first < k, r, e[k])
        spectra.rotate_rows(right, k, c, s)
        p, beside, beneath, q = fma(c, p, s * beside), fma(c, beside, -s * p), s * q, c * q
        c, s, d[k] = spectra.rotation(p, beneath, first <= k)
        x.set(fma(c, beside, s * q))
        bulge.set(s * e[k + 2])
        d[k + 1], e[k + 1], e[k + 2] = fma(c, q, -s * beside), x, c * e[k + 2]
        spectra.rotate_rows(left, k, c, s)
