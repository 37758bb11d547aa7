"""Lu. Variant: the element type."""

from onnx_ferry.ops.compiler.intrinsics import minimum
from onnx_ferry.ops.compiler.types import Type, i32
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.linalg.batches import Batch, Group, Stack
from onnx_ferry.ops.kernels.linalg.elimination import eliminate
from onnx_ferry.ops.kernels.linalg.matrices import Matrix


@entry_point
def main(call: Call, element: Type) -> None:
    a = Stack.of(call, 0, element)
    batch, steps = Batch(call, a), minimum(a.rows, a.columns)
    factors, pivots = batch.output(0, element, a.rows, a.columns), batch.output(1, i32, steps)

    def factor(group: Group, lu: Matrix, swaps: Matrix) -> None:
        group.load(a, lu)
        eliminate(lu, swaps.row(0))
        group.store(lu, factors)
        group.store(swaps, pivots)

    batch.run(factor, [(a.rows, a.columns), (1, steps)])
