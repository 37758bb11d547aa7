"""Qr: an orthogonal and a triangular factor."""

from collections.abc import Sequence

from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import choice
from onnx_ferry.ops.base import Port
from onnx_ferry.ops.kernels.abi import Launch
from onnx_ferry.ops.linalg import bodies
from onnx_ferry.ops.linalg.base import MatrixOperator, shorter_side, sides


class Qr(MatrixOperator):
    """Gives `Q` with orthonormal columns and upper triangular `R` for which `Q R = A`.

    The signs are LAPACK's. Each step reflects a column so that its diagonal element changes sign,
    with zero counting as positive, unless there are only zeros below that element.
    """

    input_ports = (Port("a", "T", "Matrices: `[..., m, n]`."),)
    output_ports = (
        Port("r", "T", "`[..., k, n]`. If raw, it has the reflectors below its diagonal."),
        Port("q", "T", "`[..., m, k]`. If raw, their factors: `[..., min(m, n)]`.", "Optional"),
    )

    mode: str = choice(
        "reduced",
        ("reduced", "complete", "raw"),
        '"reduced", where `k` is `min(m, n)`; "complete", where it is `m`; or likewise "raw", '
        "which gives what LAPACK's `geqrf` does.",
    )

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        (m, n), shorter = sides(inputs[0]), shorter_side(inputs[0])
        k = shorter if self.mode == "reduced" else m
        return self.results(inputs[0], (k, n), (shorter,) if self.mode == "raw" else (m, k))

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return self.kernel(inputs, self.mode, self.output_count > 1)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        batch = bodies.Batch(inputs[0])
        packed, taus = bodies.triangularise(batch.flat(inputs[0]))
        results = [packed, taus[:, 0]]
        if self.mode != "raw":
            k = bodies.shorter_side(packed) if self.mode == "reduced" else batch.rows
            results = [bodies.upper(packed[:, :k]), bodies.orthogonal_factor(packed, taus, k)]
        return [*map(batch.restored, results[: self.output_count])]
