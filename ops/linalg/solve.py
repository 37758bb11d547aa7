"""Solve: systems of linear equations."""

from collections.abc import Sequence

import numpy as np

from onnx_ferry.errors import located
from onnx_ferry.graphs.building.idioms import axis_size, zeros
from onnx_ferry.graphs.types.tensor_type import TensorType, broadcast_shapes, intersect_shapes
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import choice, flag
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.linalg import bodies
from onnx_ferry.ops.linalg.base import MatrixOperator, best_known, sides, square_side


class Solve(MatrixOperator):
    """Gives the `X` for which `A X = B`, by the elimination of Lu and by substitution.

    The axes before the matrices are broadcast. A matrix is singular if a pivot is exactly zero.
    """

    input_ports = (
        Port("a", "T", "Matrices: `[..., n, n]`."),
        Port("b", "T", "Right-hand sides: `[..., n, k]`."),
    )
    output_ports = (Port("x", "T", "`[..., n, k]`."),)
    failure = "a matrix is singular"

    form: str = choice(
        "general",
        ("general", "lower", "upper", "unit_lower", "unit_upper"),
        '"general", or the triangle to read: "lower" or "upper", with "unit_" in front if the '
        "diagonal is to be taken as ones.",
    )
    check: int = flag("Whether a singular matrix is an error. If not, it divides by zero.", 1)

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        a, b = inputs
        n, (rows, columns) = square_side(a), sides(b)
        if a.shape is None or b.shape is None:
            return [TensorType(a.dtype, None)]
        with located(f"b {b} must suit a {a}"):
            intersect_shapes((n,), (rows,))
            batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return [TensorType(a.dtype, (*batch, best_known(n, rows), columns))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        unit, _, part = self.form.replace("general", "all").rpartition("_")
        return self.kernel(inputs, part, bool(unit), self.failure * self.check)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        builder, op = inputs[0].builder, inputs[0].builder.op
        shapes = [op.Shape(x, end=-2) for x in inputs]
        common = op.Shape(op.Expand(zeros(shapes[0], np.dtype(np.int32)), shapes[1]))
        a, b = (op.Expand(x, builder.vector(common, 1, 1)) for x in inputs)
        batch, is_unit = bodies.Batch(a, square=True), self.form.startswith("unit")
        batch.require(axis_size(b, -2) == batch.rows, "b must have as many rows as a")
        a, b, n = batch.flat(a), batch.flat(b), batch.rows
        if self.form == "general":
            both, _ = bodies.eliminate(op.Concat(a, b, axis=2), n)
            a, b = both[:, :, :n], both[:, :, n:]
        if self.check and not is_unit:
            batch.require(bodies.diagonal(a) != 0, self.failure)
        x = bodies.substitute(a, b, is_upper=not self.form.endswith("lower"), is_unit=is_unit)
        return [batch.restored(x)]
