"""Slogdet: a determinant that can't overflow."""

import math
from collections.abc import Sequence

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.linalg import bodies
from onnx_ferry.ops.linalg.base import MatrixOperator, square_side


class Slogdet(MatrixOperator):
    """Gives each determinant's sign and the logarithm of its magnitude, from the pivots of Lu."""

    input_ports = (Port("a", "T", "Matrices: `[..., n, n]`."),)
    output_ports = (
        Port("sign", "T", "`[...]`: 1 or -1; 0 for a singular matrix; NaN if the logarithm is."),
        Port("logarithm", "T", "`[...]`. It is minus infinity for a singular matrix."),
    )

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        square_side(inputs[0])
        return self.results(inputs[0], (), ())

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return self.kernel(inputs)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        batch, op = bodies.Batch(inputs[0], square=True), inputs[0].builder.op
        lu, swaps = bodies.eliminate(batch.flat(inputs[0]), batch.rows)
        pivots = bodies.diagonal(lu)
        flips = ((pivots < 0) ^ (swaps != bodies.grid(lu)[1])).astype(lu.dtype)
        count, logarithm = (
            op.ReduceSum(op.Pad(x, [0, 0, 0, 0, 0, 1]), [1, 2], keepdims=0)
            for x in (flips, op.Log(op.Abs(pivots)))
        )
        sign = 1 - 2 * op.Mod(count, 2, fmod=1)
        sign = op.Where(logarithm > -math.inf, sign, op.Exp(logarithm))
        return [batch.restored(sign), batch.restored(logarithm)]
