"""IntegerMatMul: the sums of a quantized matrix product."""

from collections.abc import Sequence
from typing import ClassVar, Final

import numpy as np

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import TensorType, broadcast_shapes, intersect_shapes
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import FerryOperator, Port
from onnx_ferry.ops.integer_sums import (
    ACTIVATIONS,
    BYTES,
    SUMS,
    TERMS_IN_INT32,
    as_uint8,
    byte_by_byte,
    centred,
    sum_range,
    sum_type,
)

_INT16_TERMS_IN_FLOAT64: Final = 2**53 // 2**32


class IntegerMatMul(FerryOperator):
    """Multiplies matrices of integers, and gives the raw sums.

        y = (a - a_zero_point) @ (b - b_zero_point)

    The axes before the last two broadcast. If both sides have 8 bits, sums wrap around in int32;
    otherwise they are int64.
    """

    input_ports = (
        Port("a", "A", "`[..., M, K]`."),
        Port("b", "B", "`[..., K, N]`."),
        Port("a_zero_point", "A", "A scalar.", rank=0),
        Port("b_zero_point", "B", "A scalar.", rank=0),
    )
    output_ports = (Port("y", "Sum", "`[..., M, N]`."),)
    type_variables: ClassVar = {"A": ACTIVATIONS, "B": ACTIVATIONS, "Sum": SUMS}

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        a, b, *_ = inputs
        if a.shape is None or b.shape is None:
            return [TensorType(sum_type(a, b), None)]
        with located(f"can't multiply {a} by {b}"):
            if min(len(a.shape), len(b.shape)) < 2 or 0 in (a.shape[-1], b.shape[-2]):
                raise FerryError("each needs two axes or more, and a sum at least one term")
            intersect_shapes(a.shape[-1:], b.shape[-2:-1])
            batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return [TensorType(sum_type(a, b), (*batch, a.shape[-2], b.shape[-1]))]

    def seen_by_body(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        seen, b = super().seen_by_body(inputs), inputs[1]
        if sum_type(*inputs) == np.int64 and b.shape and isinstance(terms := b.shape[-2], int):
            seen[1] = TensorType(b.dtype, (*[None] * (len(b.shape) - 2), terms, None))
        return seen

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return sum_range(inputs, ranges, [-2])

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        a, b, a_zero, b_zero = inputs
        op, terms = a.builder.op, b.type.shape[-2] if b.type.shape else None

        def at_most(limit: int) -> bool:
            return isinstance(terms, int) and terms <= limit

        def product(a: Value, a_zero: Value) -> Value:
            return op.MatMulInteger(*map(as_uint8, (a, b, a_zero, b_zero)))

        if b.dtype in BYTES and (a.dtype in BYTES or at_most(TERMS_IN_INT32)):
            return [byte_by_byte(product, a, a_zero)]
        wide = np.float64 if at_most(_INT16_TERMS_IN_FLOAT64) else np.int64
        return [op.MatMul(centred(a, a_zero, wide), centred(b, b_zero, wide)).astype(np.int64)]
