"""Lu: Gaussian elimination with partial pivoting."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.linalg import bodies
from onnx_ferry.ops.linalg.base import MatrixOperator, shorter_side, sides


class Lu(MatrixOperator):
    """Gives `L` and `U` for which `L U` is `A` with its rows swapped, as LAPACK's `getrf` does.

    Each pivot is the first of the largest magnitude in its column. A singular matrix is no error:
    it leaves a zero on the diagonal.
    """

    input_ports = (Port("a", "T", "Matrices: `[..., m, n]`."),)
    output_ports = (
        Port("lu", "T", "`[..., m, n]`: `U`, and below it `L` without its diagonal of ones."),
        Port("pivots", "Index", "`[..., min(m, n)]`: in turn, row `k` and this one were swapped."),
    )
    type_variables: ClassVar = {**MatrixOperator.type_variables, "Index": (np.dtype(np.int32),)}

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        lu, pivots = self.results(inputs[0], sides(inputs[0]), (shorter_side(inputs[0]),))
        return [lu, TensorType(np.dtype(np.int32), pivots.shape)]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return self.kernel(inputs)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        batch = bodies.Batch(inputs[0])
        lu, swaps = bodies.eliminate(a := batch.flat(inputs[0]), bodies.shorter_side(a))
        return [batch.restored(lu), batch.restored(swaps[:, 0].astype(np.int32))]
