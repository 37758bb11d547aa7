"""TableLookup: any function of a small integer."""

from collections.abc import Sequence
from typing import ClassVar, Final

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import STRING, TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.base import ELEMENT_TYPES, FerryOperator, Port
from onnx_ferry.ops.batch_gather import BatchGather
from onnx_ferry.ops.integer_sums import ACTIVATIONS
from onnx_ferry.ops.kernels.abi import Launch

_GATHER: Final = BatchGather(axis=0, batch_dims=0, wrap_negative=1)


class TableLookup(FerryOperator):
    """Replaces each element of `x` with its entry in a table that has one for every value.

    `y = table[x]`, where a negative `x` counts from the end: the index is the bits of `x`.
    """

    input_ports = (
        Port("table", "Y", "256 entries, or 65,536 for int16."),
        Port("x", "T", "A tensor of any rank."),
    )
    output_ports = (Port("y", "Y", "In the shape of `x`."),)
    type_variables: ClassVar = {
        "Y": tuple(dtype for dtype in ELEMENT_TYPES if dtype != STRING),
        "T": ACTIVATIONS,
    }

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        table, x = inputs
        check_table(table, 256**x.dtype.itemsize)
        return [TensorType(table.dtype, x.shape)]

    def launch(self, inputs: Sequence[TensorType]) -> Launch | None:
        return _GATHER.launch(inputs) if inputs[1].dtype.kind == "i" else None

    def pointwise_input(self, inputs: Sequence[TensorType]) -> int:
        return 1

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return ranges[0]

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        table, x = inputs
        op = x.builder.op
        # Gather copies each element as a slice of its own, and takes several times as long.
        y = op.GatherElements(table, op.Reshape(x.astype(np.int32), [-1]))
        return [x.builder.refine(y.reshape(op.Shape(x)), x.type.shape)]


def check_table(table: TensorType, count: int) -> None:
    if table.shape != (count,):
        raise FerryError(f"the table must have {count} entries, got {table}")
