"""BagReduce: an embedding bag, without the rows in between."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.graphs.building.idioms import axis_size, checked, scatter_add
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import choice
from onnx_ferry.ops.base import INDICES, WIDE_FLOATS, FerryOperator, Port
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.segment_reduce import SegmentReduce


class BagReduce(FerryOperator):
    """Gives, for each bag, the sum or max of `(table[indices] * weights[:, None])[start:end]`.

    Indices and bounds mean what they do in NumPy. An empty bag gives zeros, and rows are added in
    order. As in PyTorch, a maximum is NaN only if the bag's first row is.
    """

    input_ports = (
        Port("table", "T", "A matrix.", rank=2),
        Port("indices", "Index", "n row numbers. In a bag, one out of range is an error.", rank=1),
        Port("weights", "T", "n factors, or a vector of one for all.", rank=1),
        Port("starts", "Bound", "Where among the n each bag starts.", rank=1),
        Port("ends", "Bound", "Where each ends. Bags may overlap, or leave gaps.", rank=1),
    )
    output_ports = (Port("y", "T", "A row for each bag."),)
    type_variables: ClassVar = {"T": WIDE_FLOATS, "Index": INDICES, "Bound": (np.dtype(np.int64),)}

    reduce: str = choice("sum", ("sum", "max"), '"sum" or "max".')

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        table, starts = inputs[0].shape or (None, None), inputs[3].shape or (None,)
        return [TensorType(inputs[0].dtype, (starts[0], table[1]))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return launch("bag_reduce", (*(Type.of(x.dtype) for x in inputs[:2]), self.reduce))

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        table, indices, weights, starts, ends = inputs
        op, length, bags = table.builder.op, axis_size(indices, 0), axis_size(starts, 0)
        starts = checked(starts, axis_size(ends, 0) == bags, "each start needs an end")
        starts, sizes = spans(starts, ends, length)

        # The bags are laid end to end. Counting the ends so far gives each entry's bag.
        edges = op.CumSum(op.Concat([0], sizes, axis=0), 0)
        total, ones = edges[-1], op.Expand(np.int64(1), table.builder.vector(bags, 1))
        ids = op.CumSum(scatter_add(ones, edges[1:], total + 1)[:, 0], 0)[:-1]
        depths = op.Range(0, total, 1) - op.Gather(edges, ids)
        places = op.Gather(starts, ids) + depths

        factors = op.Gather(op.Expand(weights, op.Shape(indices)), places)
        rows = op.Gather(table, op.Gather(indices, places)) * op.Unsqueeze(factors, [1])
        if self.reduce == "max":
            rows = op.Where(op.IsNaN(rows) & op.Unsqueeze(depths > 0, [1]), -np.inf, rows)
        return [SegmentReduce(reduce=self.reduce).reduce_rows(rows, ids, bags)]


def spans(starts: Value, ends: Value, length: Value) -> tuple[Value, Value]:
    """Where each slice `start:end` of so many elements starts, and how many it has."""
    op = starts.builder.op
    wrapped = (op.Where(x < 0, x + length, x) for x in (starts, ends))
    starts, ends = (op.Where(x < 0, 0, op.Where(x > length, length, x)) for x in wrapped)
    return starts, op.Where(starts < ends, ends - starts, 0)
