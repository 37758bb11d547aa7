"""Eigh: the eigenvalues and eigenvectors of a symmetric matrix."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import flag
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.linalg import bodies, jacobi
from onnx_ferry.ops.linalg.base import MatrixOperator, square_side


class Eigh(MatrixOperator):
    """Gives ascending `w` and orthogonal `V` for which `V diag(w) V' = A`.

    It reads only the lower triangle. In each vector, the first element whose magnitude is at least
    0.99 of the largest is positive. A matrix that is not finite gives NaN throughout.
    """

    input_ports = (Port("a", "T", "Symmetric matrices: `[..., n, n]`."),)
    output_ports = (
        Port("values", "T", "`[..., n]`."),
        Port("vectors", "T", "`[..., n, n]`, with a column for each value.", "Optional"),
    )
    failure = "the eigenvalues did not converge"

    upper: int = flag("Whether to read the upper triangle.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        n = square_side(inputs[0])
        return self.results(inputs[0], (n,), (n, n))

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        part = "upper" if self.upper else "lower"
        return self.kernel(inputs, part, self.output_count > 1, jacobi.LEADING_SHARE, self.failure)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        builder, batch = inputs[0].builder, bodies.Batch(inputs[0], square=True)
        given = batch.flat(inputs[0])

        def decomposed() -> list[Operand]:
            rows, columns = bodies.grid(given)
            is_read = rows <= columns if self.upper else rows >= columns
            a, unit = jacobi.normalised(builder.op.Where(is_read, given, given.mT))
            a, v, converged = jacobi.diagonalised(a)
            values, v = jacobi.sorted_columns(bodies.diagonal(a), v, descending=False)
            return [converged, (values * unit)[:, 0], v * (jacobi.orientations(v) * (unit / unit))]

        def empty() -> list[Operand]:
            return [np.True_, bodies.diagonal(given)[:, 0], given]

        converged, *results = bodies.branch(builder.op.Size(given) > 0, decomposed, empty)
        batch.require(converged, self.failure)
        return [*map(batch.restored, results[: self.output_count])]
