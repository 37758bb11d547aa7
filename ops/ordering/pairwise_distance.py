"""PairwiseDistance: from each of some points to each of others."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from onnx.defs import OpSchema

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.eager import cast, tensors
from onnx_ferry.graphs.building.idioms import axis_size, checked, zeros
from onnx_ferry.graphs.types.tensor_type import (
    FLOATS,
    TensorType,
    broadcast_shapes,
    intersect_shapes,
)
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import attribute
from onnx_ferry.ops.base import WIDE_FLOATS, FerryOperator, Port, check_rank
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.ordering.numbers import holder


class PairwiseDistance(FerryOperator):
    """Gives the `p`-norm of the difference of each row of `a` and each row of `b`.

    It takes the differences themselves, so near points keep their digits, and equal ones give 0.
    Their powers are summed in the element type. A NaN among them gives NaN.
    """

    input_ports = (
        Port("a", "T", "[..., n, d]."),
        Port("b", "T", "[..., m, d], of the same rank. The batch axes broadcast."),
    )
    output_ports = (Port("y", "T", "[..., n, m]."),)
    type_variables: ClassVar = {"T": WIDE_FLOATS}

    p: str = attribute(
        "2",
        kind=OpSchema.AttrType.STRING,
        doc='From "0", which counts the differences, to "inf", which takes the largest. '
        "It is text, since a float attribute has only 32 bits.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            is_valid = float(self.p) >= 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise FerryError(f"p must be a number from 0 up, got {self.p!r}")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        a, b = inputs
        if a.shape is None or b.shape is None:
            return [TensorType(a.dtype, None)]
        check_rank("a", a, max(len(a.shape), 2))
        check_rank("b", b, len(a.shape))
        with located(f"the points {a} and {b} don't fit"):
            intersect_shapes(a.shape[-1:], b.shape[-1:])
            batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return [TensorType(a.dtype, (*batch, a.shape[-2], b.shape[-2]))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        p = float(self.p)
        variant = Type.of(inputs[0].dtype), p if p in (0, 1, 2, math.inf) else None
        return launch("ordering.distances", variant, int(np.float64(p).view(np.int64)))

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        """A coordinate at a time, since all the differences at once can outgrow the memory."""
        from onnx_ferry.graphs.building.control_flow import loop

        a, b = inputs
        op, p, width = a.builder.op, float(self.p), axis_size(a, -1)
        width = checked(width, width == axis_size(b, -1), "the points' widths differ")
        rows, columns = a[..., None, :], b[..., None, :, :]

        def add(index: Value, total: Value) -> Value:
            difference = op.Gather(rows, index, axis=-1) - op.Gather(columns, index, axis=-1)
            if p == 2:
                return total + difference * difference
            if p == math.inf:
                return op.Max(total, abs(difference), nan="propagate")
            if p == 0:
                return total + op.Clip(op.Ceil(abs(difference)), 0, 1)
            return total + (abs(difference) if p == 1 else op.Pow(abs(difference), a.dtype.type(p)))

        start = op.Expand(zeros(op.Shape(rows, end=-1), a.dtype), op.Shape(columns, end=-1))
        (total,) = loop(a.builder, add, [start], width)
        if p not in (0, 1, math.inf):
            total = op.Sqrt(total) if p == 2 else op.Pow(total, a.dtype.type(1 / p))
        return [self.shaped(total, inputs)]


def cdist(a: Operand, b: Operand, p: float = 2) -> Any:
    """The `p`-norm distances [..., n, m] between the points [..., n, d] and [..., m, d]."""
    points = tensors(a, b)
    dtypes = [x.dtype for x in points]
    dtype = dtypes[0] if dtypes[0] == dtypes[1] else np.result_type(*map(holder, dtypes))
    dtype = dtype if dtype in FLOATS else np.dtype(np.float64)
    if min(ranks := [x.ndim for x in points]) < 2:
        raise FerryError(f"points are the rows of a matrix, got the ranks {ranks}")
    aligned = (cast(x, holder(dtype))[(None,) * (max(ranks) - x.ndim)] for x in points)
    return cast(PairwiseDistance(p=repr(float(p)))(*aligned)[0], dtype)
