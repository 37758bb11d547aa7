"""Svd: the singular value decomposition."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import axis_size, everywhere
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import flag
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.linalg import bodies, jacobi
from onnx_ferry.ops.linalg.base import MatrixOperator, shorter_side, sides


class Svd(MatrixOperator):
    """Gives descending `s`, and `U` and `V` with orthonormal columns for which `U diag(s) V' = A`.

    In each column of `V`, and in each of `U` that has no singular value, the first element whose
    magnitude is at least 0.99 of the largest is positive. As in NumPy, a NaN is an error, and an
    infinity gives NaN throughout.
    """

    input_ports = (Port("a", "T", "Matrices: `[..., m, n]`."),)
    output_ports = (
        Port("s", "T", "`[..., k]`, where `k` is `min(m, n)`."),
        Port("u", "T", "`[..., m, k]`, or if full `[..., m, m]`. It comes with `vh`.", "Optional"),
        Port("vh", "T", "`V'`: `[..., k, n]`, or if full `[..., n, n]`.", "Optional"),
    )
    failure = "a matrix holds a NaN, or its SVD did not converge"

    full: int = flag("Whether `U` and `V` are square.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        if self.output_count == 2:
            raise FerryError("has 1 or 3 outputs, got 2")
        (m, n), k = sides(inputs[0]), shorter_side(inputs[0])
        return self.results(inputs[0], (k,), (m, m if self.full else k), (n if self.full else k, n))

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        variant = self.output_count > 1, bool(self.full), jacobi.LEADING_SHARE, self.failure
        return self.kernel(inputs, *variant)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        builder, batch = inputs[0].builder, bodies.Batch(inputs[0])
        given = batch.flat(inputs[0])
        k = bodies.shorter_side(given)

        def empty() -> list[Operand]:
            sizes = batch.rows, batch.columns
            bases = [bodies.identities(given, x, x if self.full else k) for x in sizes]
            return [np.True_, *[bodies.diagonal(given), *bases][: self.output_count]]

        has_elements = builder.op.Size(given) > 0
        converged, s, *bases = bodies.branch(has_elements, lambda: self._decomposed(given), empty)
        batch.require(converged & everywhere(given == given), self.failure)
        results = [s[:, 0], bases[0], bases[1].mT] if bases else [s[:, 0]]
        return [*map(batch.restored, results)]

    def _decomposed(self, given: Value) -> list[Value]:
        """Whether it converged, `s` as a row, and perhaps `U` and `V`."""
        op, k = given.builder.op, bodies.shorter_side(given)
        is_wide = axis_size(given, 1) < axis_size(given, 2)
        (tall,) = bodies.branch(is_wide, lambda: given.mT, lambda: given)
        tall, unit = jacobi.normalised(tall)
        reflectors, taus = bodies.triangularise(tall)
        a, short, converged = jacobi.orthogonalised(bodies.upper(reflectors[:, :k]))
        norms = op.Sqrt(op.ReduceSum(a * a, [1]))
        norms, a, short = jacobi.sorted_columns(norms, a, short, descending=True)
        if self.output_count == 1:
            return [converged, norms * unit]
        # Dividing by the norms would give no direction to a column of zeros or of rounding errors.
        r, small_taus = bodies.triangularise(a)
        directions = bodies.orthogonal_factor(r, small_taus, k) * jacobi.signs(bodies.diagonal(r))
        q = bodies.orthogonal_factor(reflectors, taus, axis_size(tall, 1) if self.full else k)
        long = op.MatMul(q[:, :, :k], directions)
        (signs,) = bodies.branch(
            is_wide, lambda: jacobi.orientations(long), lambda: jacobi.orientations(short)
        )
        long, short = long * signs, short * signs
        if self.full:
            long = op.Concat(long, (q * jacobi.orientations(q))[:, :, k:], axis=2)
        bases = bodies.branch(is_wide, lambda: [short, long], lambda: [long, short])
        return [converged, norms * unit, *(x * (unit / unit) for x in bases)]
