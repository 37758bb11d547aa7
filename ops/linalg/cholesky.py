"""Cholesky: the triangular square root of a positive definite matrix."""

from collections.abc import Sequence

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import flag
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.linalg import bodies
from onnx_ferry.ops.linalg.base import MatrixOperator, square_side


class Cholesky(MatrixOperator):
    """Gives the lower triangular `L` with a positive diagonal for which `L L' = A`.

    It reads only the lower triangle of `a`. A NaN spreads, and is no error.
    """

    input_ports = (Port("a", "T", "Symmetric positive definite matrices: `[..., n, n]`."),)
    output_ports = (Port("factor", "T", "`[..., n, n]`, with zeros in the other triangle."),)
    failure = "a matrix is not positive definite"

    upper: int = flag("Whether to read the upper triangle, and give `L'`.")
    check: int = flag(
        "Whether another matrix is an error. If not, its factor's diagonal has a zero or a NaN.", 1
    )

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        n = square_side(inputs[0])
        return self.results(inputs[0], (n, n))

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return self.kernel(inputs, bool(self.upper), self.failure * self.check)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        batch, op = bodies.Batch(inputs[0], square=True), inputs[0].builder.op
        a = batch.flat(inputs[0])
        rows, columns = bodies.grid(a)

        def step(k: Value, a: Value, pivots: Value) -> list[Value]:
            pivot = bodies.row(x := bodies.column(a, k), k)
            root = op.Sqrt(pivot)
            x = op.Where(rows == k, root, x / root)
            a = op.Where(columns > k, a - x * x.mT, op.Where(columns == k, x, a))
            return [a, op.Where(columns == k, pivot, pivots)]

        a = a.mT if self.upper else a
        a, pivots = bodies.repeated(step, batch.rows, a, a[:, :1])
        if self.check:
            batch.require(~(pivots <= 0), self.failure)
        lower = op.Where(rows < columns, 0, a)
        return [batch.restored(lower.mT if self.upper else lower)]
