"""Solve. Variant: the element type, the part of `a` to read, whether its diagonal is taken as ones,
and the error for a singular matrix, if that is one."""

from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.linalg.batches import Batch, Group, Part, Stack
from onnx_ferry.ops.kernels.linalg.elimination import eliminate, substitute
from onnx_ferry.ops.kernels.linalg.matrices import Matrix


@entry_point
def main(call: Call, element: Type, part: Part, is_unit: bool, failure: str) -> None:
    a, b = Stack.of(call, 0, element, square=True), Stack.of(call, 1, element)
    call.require_equal(a.rows, b.rows, "a has {} rows, and b has {}")
    batch, n = Batch(call, a, b), a.rows
    x = batch.output(0, element, n, b.columns)

    def solve(group: Group, both: Matrix, swaps: Matrix) -> Value:
        group.load(a, both, part)
        group.load(b, both.beside(n))
        if part == "all":
            eliminate(both, swaps.row(0))
        is_singular = substitute(both, part != "lower", is_unit)
        group.store(both.beside(n), x)
        return is_singular

    batch.run(solve, [(n, n + b.columns), (1, n)], failure)
