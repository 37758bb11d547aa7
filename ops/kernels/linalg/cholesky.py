"""Cholesky. Variant: the element type, whether the triangles are upper ones, and the error for a
matrix that is not positive definite, if that is one."""

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import lanewise
from onnx_ferry.ops.compiler.types import Type, boolean
from onnx_ferry.ops.compiler.values import Value, variable
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.linalg.batches import Batch, Group, Stack
from onnx_ferry.ops.kernels.linalg.elimination import reduced
from onnx_ferry.ops.kernels.linalg.matrices import Matrix


@entry_point
def main(call: Call, element: Type, is_upper: bool, failure: str) -> None:
    a = Stack.of(call, 0, element, square=True)
    batch, n = Batch(call, a), a.rows
    result = batch.output(0, element, n, n)

    def factor(group: Group, upper: Matrix) -> Value:
        given = upper if is_upper else upper.transposed()
        group.load(a, given, "upper" if is_upper else "lower")
        failed = variable(False, boolean * group.lanes)
        for i in loop(n):
            for strip in upper.strips(i):
                strip[i] = reduced(strip, i, upper.column(i), 0, i)
            failed |= upper[i, i] <= 0.0
            root = lanewise("sqrt", upper[i, i])
            for strip in upper.strips(i + 1):
                strip[i] = strip[i] / root
            upper[i, i] = root
        if not upper.is_single:  # A single matrix starts as zeros.
            upper.clear_lower()
        group.store(given, result)
        return failed.get()

    batch.run(factor, [(n, n)], failure)
