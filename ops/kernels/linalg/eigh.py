"""Eigh: reflections to a tridiagonal matrix, then implicit QR sweeps with Wilkinson's shift.

Variant: the element type, the triangle to read, whether there are vectors, the share that makes an
element lead its vector, and the error for an iteration that doesn't converge.
"""

from functools import partial

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.functions import subroutine
from onnx_ferry.ops.compiler.intrinsics import fma
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.linalg import reflections, spectra
from onnx_ferry.ops.kernels.linalg.batches import Batch, Group, Part, Stack
from onnx_ferry.ops.kernels.linalg.matrices import Matrix, Vector


@entry_point
def main(
    call: Call, element: Type, part: Part, has_vectors: bool, leading_share: float, failure: str
) -> None:
    source = Stack.of(call, 0, element, square=True)
    batch, n = Batch(call, source), source.rows
    outputs = [batch.output(i, element, *[n] * (i + 1)) for i in range(1 + has_vectors)]

    def decompose(
        group: Group, a: Matrix, values: Matrix, bands: Matrix, vectors: Matrix | None = None
    ) -> Value:
        group.load(source, a, part)
        given = a if part == "lower" else a.transposed()
        for i in loop(n):
            for j in loop(i):
                given[j, i] = given[i, j]
        unit, _ = spectra.normalise(a)
        d, e, taus = values.column(0), bands.row(0), bands.row(1)
        for k in loop(n - 2):
            taus[k] = reflections.reduce_row(a, k)
            reflections.reflect_columns(a.below(k + 1), k + 1, a.row(k).tail(k + 1), taus[k])
        spectra.read_band(a, d, e)
        if vectors:
            reflections.multiply_row_reflectors(a, taus, vectors)
        failed = spectra.diagonalise(d, e, partial(_sweep, d, e, vectors))
        spectra.sort_rows(values, [vectors] if vectors else [], lambda x: -x)
        spectra.multiply(d, unit)
        group.store(values.transposed(), outputs[0])
        if vectors:
            for k in loop(n):
                sign = spectra.orientation(vectors.row(k), leading_share)
                spectra.multiply(vectors.row(k), select(unit == unit, sign, unit))
            group.store(vectors.transposed(), outputs[1])
        return failed

    batch.run(decompose, [(n, n), (n, 1), (2, n + 1), *[(n, n)] * has_vectors], failure)


@subroutine
def _sweep(
    d: Vector, e: Vector, vectors: Matrix | None, top: Value, first: Value, last: Value
) -> None:
    corner = d[last]
    offset = spectra.wilkinson_offset(d[last - 1] - corner, e[last])
    x, bulge = variable(0.0, d.cell), variable(0.0, d.cell)
    for k in loop(top, last):
        p, q, beside, begins = d[k], d[k + 1], e[k + 1], first == k
        c, s, r = spectra.rotation(
            select(begins, p - corner - offset, x), select(begins, beside, bulge), first <= k
        )
        e[k] = select(first < k, r, e[k])
        t = fma(q - p, s, c * (beside + beside))
        d[k], d[k + 1] = fma(s, t, p), fma(-s, t, q)
        x.set(fma(c, t, -beside))
        bulge.set(s * e[k + 2])
        e[k + 1], e[k + 2] = x, c * e[k + 2]
        spectra.rotate_rows(vectors, k, c, s)
