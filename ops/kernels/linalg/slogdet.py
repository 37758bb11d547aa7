"""Slogdet. Variant: the element type."""

import math

from onnx_ferry.ops.compiler.control import loop
from onnx_ferry.ops.compiler.intrinsics import lanewise
from onnx_ferry.ops.compiler.types import Type, f64, i64
from onnx_ferry.ops.compiler.values import select, variable
from onnx_ferry.ops.kernels.host import Call, entry_point
from onnx_ferry.ops.kernels.linalg.batches import Batch, Group, Stack
from onnx_ferry.ops.kernels.linalg.cells import FRACTION_BITS, magnitude, scales
from onnx_ferry.ops.kernels.linalg.elimination import eliminate
from onnx_ferry.ops.kernels.linalg.matrices import Matrix


@entry_point
def main(call: Call, element: Type) -> None:
    a = Stack.of(call, 0, element, square=True)
    batch, n = Batch(call, a), a.rows
    outputs = batch.output(0, element), batch.output(1, element)

    def measure(group: Group, lu: Matrix, swaps: Matrix, result: Matrix) -> None:
        group.load(a, lu)
        eliminate(lu, swaps.row(0))
        # With its exponent kept apart, the product can't overflow, and one logarithm will do.
        product, exponent = variable(1.0, lu.cell), variable(0, i64 * group.lanes)
        for k in loop(n):
            pivot = select(swaps[0, k] == k.to(f64), lu[k, k], -lu[k, k])
            (unit, down), (own_unit, own_down) = scales(pivot), scales(product)
            product.set((pivot * down) * (product * own_down))
            exponent += (magnitude(unit) >> FRACTION_BITS) + (magnitude(own_unit) >> FRACTION_BITS)
        sign = select(product > 0.0, 1.0, select(product < 0.0, -1.0, abs(product)))
        logarithm = lanewise("log", abs(product)) + (exponent - 2046 * n).to(f64) * math.log(2)
        for value, output in zip((sign, logarithm), outputs, strict=True):
            result[0, 0] = value
            group.store(result, output)

    batch.run(measure, [(n, n), (1, n), (1, 1)])
