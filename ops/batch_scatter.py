"""BatchScatter: ScatterElements of whole slices."""

from collections.abc import Sequence
from typing import ClassVar, Final

import numpy as np

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.idioms import axes_size, axis_size, checked
from onnx_ferry.graphs.types.tensor_type import TensorType, intersect_shapes, normalize_axis
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.attributes import choice, integer
from onnx_ferry.ops.base import (
    INDICES,
    SIGNED,
    UNSIGNED,
    WIDE_FLOATS,
    FerryOperator,
    Port,
    check_rank,
)
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch

REDUCTIONS: Final = ("none", "add", "mul", "max", "min")


class BatchScatter(FerryOperator):
    """Combines each slice of `updates` along `axis` into the slice of `data` that its index names.

    The axes before `axis` are batches. Slices are combined in the order in which they come. As in
    onnxruntime's ScatterElements, "max" keeps the old element only if it is greater than the new
    one, and "min" if it is less, so a NaN counts only where it comes last.
    """

    input_ports = (
        Port("data", "T", "What the result starts as."),
        Port("indices", "Index", "The batch axes, then n positions. Negative ones wrap."),
        Port("updates", "T", "`data`'s shape with n along `axis`; or a scalar, for all of that."),
    )
    output_ports = (Port("y", "T", "Of `data`'s shape."),)
    type_variables: ClassVar = {"T": (*SIGNED, *UNSIGNED, *WIDE_FLOATS), "Index": INDICES}

    axis: int = integer(0, "The axis to index, counted from the front.")
    reduction: str = choice(
        "add", REDUCTIONS, '"add", "mul", "max", "min", or "none", which overwrites.'
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.axis < 0:
            raise FerryError(f"axis must not be negative, got {self.axis}")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        data, indices, updates = inputs
        check_rank("indices", indices, self.axis + 1)
        if data.shape is not None and indices.shape is not None:
            axis = normalize_axis(self.axis, len(data.shape))
            with located(f"data {data}, indices {indices} and updates {updates} don't fit"):
                intersect_shapes(data.shape[:axis], indices.shape[:axis])
                intersect_shapes(indices.shape + data.shape[axis + 1 :], updates.shape or None)
        return [data]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        data, indices, _ = inputs
        variant = (Type.of(data.dtype), Type.of(indices.dtype), self.reduction)
        return launch("scatter", variant, self.axis)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        data, indices, updates = inputs
        builder, op, axis = data.builder, data.builder.op, self.axis
        length = axis_size(indices, axis)
        shape = builder.vector(op.Shape(data, end=axis), length, op.Shape(data, start=axis + 1))
        if updates.type.shape == ():
            updates = op.Expand(updates, shape)
        wanted = builder.vector(op.Shape(shape), shape, op.Shape(data, end=axis), length)
        found = builder.vector(op.Shape(op.Shape(updates)), op.Shape(updates), op.Shape(indices))
        places = checked(indices.astype(np.int64), wanted == found, "the shapes don't fit")
        batches, width = axes_size(data, 0, axis), axes_size(data, axis + 1, None)
        rows = updates.reshape([batches, length, width])
        spread = op.Expand(places.reshape([batches, length, 1]), op.Shape(rows))
        tables = data.reshape([batches, axis_size(data, axis), width])
        y = op.ScatterElements(tables, spread, rows, axis=1, reduction=self.reduction)
        return [y.reshape(op.Shape(data))]
