"""SearchSorted: binary search."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.eager import cast, tensors
from onnx_ferry.graphs.building.idioms import axes_size, axis_size, checked, zeros
from onnx_ferry.graphs.types.tensor_type import FLOATS, TensorType, intersect_shapes
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import choice
from onnx_ferry.ops.base import FerryOperator, Port, check_rank
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.ordering.numbers import NUMBERS, POSITIONS, holder

Side = Literal["left", "right"]


class SearchSorted(FerryOperator):
    """Finds where each of `values` would go in an ascending `sequence`.

    NaN comes after every number, and -0.0 equals 0.0. If the sequence is not in order, a place
    is any from 0 to its length.
    """

    input_ports = (
        Port("sequence", "T", "A vector, or a batch of them along the last axis."),
        Port("values", "T", "Any shape for one vector; otherwise a row for each of the batch."),
    )
    output_ports = (Port("places", "Index", "In the shape of `values`."),)
    type_variables: ClassVar = {"T": NUMBERS, "Index": POSITIONS}

    side: str = choice("left", get_args(Side), '"left" of any equal elements, or "right" of them.')

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        sequence, values = inputs
        if sequence.shape == ():
            raise FerryError("sequence must not be a scalar")
        if sequence.shape and len(sequence.shape) > 1 and values.shape is not None:
            check_rank("values", values, len(sequence.shape))
            with located(f"values {values} must have a row for each of sequence {sequence}"):
                intersect_shapes(sequence.shape[:-1], values.shape[:-1])
        return [TensorType(POSITIONS[0], values.shape)]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return launch("ordering.searching", (Type.of(inputs[0].dtype), self.side == "right"))

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        from onnx_ferry.graphs.building.control_flow import loop

        sequence, values = inputs
        op, batch_rank = values.builder.op, sequence.ndim - 1
        batches, length = axes_size(sequence, 0, -1), axis_size(sequence, -1)
        if batch_rank:
            same = op.Shape(sequence, end=-1) == op.Shape(values, end=-1)
            batches = checked(batches, same, "the batch sizes of sequence and values differ")
        rows = sequence.reshape([batches, length])
        sought = values.reshape([batches, axes_size(values, batch_rank, None)])

        def halve(_: Value, places: Value, left: Value) -> list[Value]:
            half = (left + 1) / 2
            probe = op.GatherElements(rows, places + (half - 1), axis=1)
            is_passed = (
                _precedes(probe, sought) if self.side == "left" else ~_precedes(sought, probe)
            )
            return [places + is_passed.astype(np.int64) * half, left - half]

        start = [zeros(op.Shape(sought), POSITIONS[0]), length]
        places, _ = loop(values.builder, halve, start, condition=lambda _, left: left > 0)
        return [self.shaped(places.reshape(op.Shape(values)), inputs)]


def _precedes(a: Value, b: Value) -> Value:
    return ~(a >= b) & (a == a) if a.dtype in FLOATS else a < b


def searchsorted(sequence: Operand, values: Operand, side: Side = "left") -> Any:
    """Where each of `values` would go in the ascending `sequence`, as `numpy.searchsorted`.

    If `sequence` has several axes, each of its rows is searched for the same row of `values`.
    """
    operands = tensors(sequence, values)
    dtype = np.result_type(*(holder(x.dtype) for x in operands))
    return SearchSorted(side=side)(*(cast(x, dtype) for x in operands))[0]
