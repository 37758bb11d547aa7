"""BatchGather: a gather in which each batch has indices of its own."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, overload

import numpy as np
import numpy.typing as npt

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.idioms import (
    after,
    axes_size,
    axis_size,
    checked,
    scatter_add,
    zeros,
)
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import Array, TensorType, intersect_shapes, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import choice, flag, integer
from onnx_ferry.ops.base import ELEMENT_TYPES, SIGNED, FerryOperator, Port, as_int
from onnx_ferry.ops.kernels.abi import Launch, launch


class BatchGather(FerryOperator):
    """Takes the slices of `values` along `axis` that `indices` names, batch by batch.

    The first `batch_dims` axes of both inputs are batches and must be equal. `y` has the shape
    `values.shape[:axis] + indices.shape[batch_dims:] + values.shape[axis + 1:]`. The defaults are
    TOSA's GATHER; `batch_dims=0` is `numpy.take`.
    """

    input_ports = (
        Port("values", "T", "The table to read."),
        Port("indices", "Index", "Positions along `axis`."),
    )
    output_ports = (Port("y", "T", "The slices that were named."),)
    type_variables: ClassVar = {"T": ELEMENT_TYPES, "Index": SIGNED}

    axis: int = integer(1, "The axis of `values` to index; not a batch axis.")
    batch_dims: int = integer(
        1, "The number of batch axes. Negative: all but so many of `indices`."
    )
    wrap_negative: int = flag("1: a negative index counts from the end.")
    out_of_range: str = choice(
        "error",
        ("error", "zero"),
        'What a bad index gives: an "error", even if `y` is empty, or a slice of "zero" '
        "(empty strings, false).",
    )

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        values, indices = inputs
        if values.shape is None or indices.shape is None:
            return [TensorType(values.dtype, None)]
        axis = normalize_axis(self.axis, len(values.shape))
        batch_dims = self._batch_rank(indices)
        if batch_dims > axis:
            raise FerryError(f"batch_dims {batch_dims} must not exceed axis {axis}")
        with located(f"the batch sizes of values {values} and indices {indices} must be equal"):
            batch = intersect_shapes(values.shape[:batch_dims], indices.shape[:batch_dims]) or ()
        shape = (
            values.shape[batch_dims:axis] + indices.shape[batch_dims:] + values.shape[axis + 1 :]
        )
        return [TensorType(values.dtype, batch + shape)]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        values, indices = inputs
        settings = self.axis, self.batch_dims, self.wrap_negative, self.out_of_range == "zero"
        return launch("gather", (indices.dtype.itemsize,), values.dtype.itemsize, *settings)

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return Range.hull([ranges[0], 0]) if self.out_of_range == "zero" else ranges[0]

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        values, indices = inputs
        builder = values.builder
        op = builder.op
        positions, behind = self._positions(values, indices), after(self.axis)
        if self.out_of_range == "zero":
            # Where would turn -0.0 into 0.0 and lacks types, so bad indices read an added slice.
            before, each = op.Shape(values, end=self.axis), op.Shape(values, start=behind)
            blank = zeros(builder.vector(before, 1, each), values.dtype)
            values = op.Concat(values, blank, axis=self.axis)
        if self.batch_dims == 0:
            return [op.Gather(values, positions, axis=self.axis)]
        batch_dims = self._batch_rank(indices.type)
        rows = values.reshape([axes_size(values, 0, behind), axes_size(values, behind, None)])
        shape = builder.vector(
            op.Shape(values, end=self.axis),
            op.Shape(indices, start=batch_dims),
            op.Shape(values, start=behind),
        )
        same_batches = op.Equal(op.Shape(values, end=batch_dims), op.Shape(indices, end=batch_dims))
        positions = checked(positions, same_batches, "the batch sizes of values and indices differ")
        y = op.Gather(rows, self._row_numbers(values, positions)).reshape(shape)
        return [self.shaped(y, inputs)]

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> Value:
        values, indices = inputs
        assert upstream[0] is not None
        op = values.builder.op
        # Bad indices add into one more slice, which is then cut off.
        outer, size = axes_size(values, 0, self.axis), axis_size(values, self.axis)
        width = axes_size(values, after(self.axis), None)
        numbers = self._row_numbers(values, self._positions(values, indices), size + 1)
        rows = upstream[0].reshape([op.Size(numbers), width])
        sums = scatter_add(rows, numbers, outer * (size + 1)).reshape([outer, size + 1, width])
        return op.Slice(sums, [0], [-1], [1]).reshape(op.Shape(values))

    def pointwise_input(self, inputs: Sequence[TensorType]) -> int | None:
        is_table_lookup = len(inputs[0].shape or ()) == 1 and self.batch_dims == 0
        return 1 if is_table_lookup else None

    def _batch_rank(self, indices: TensorType) -> int:
        if indices.shape is None:
            if self.batch_dims < 0:
                raise FerryError("a negative batch_dims needs indices of known rank")
            return self.batch_dims
        rank = len(indices.shape)
        if not -rank <= self.batch_dims <= rank:
            raise FerryError(
                f"batch_dims {self.batch_dims} is outside {-rank}..{rank} for indices {indices}"
            )
        return self.batch_dims + rank if self.batch_dims < 0 else self.batch_dims

    def _positions(self, values: Value, indices: Value) -> Value:
        """Indices in 0..size-1. A bad one is an error, or becomes `size` in "zero" mode."""
        op = values.builder.op
        size = axis_size(values, self.axis)
        positions = indices.astype(np.int64)
        if self.wrap_negative:
            positions = op.Where(positions < 0, positions + size, positions)
        valid = (positions >= 0) & (positions < size)
        if self.out_of_range == "zero":
            return op.Where(valid, positions, size)
        return checked(positions, valid, "an index is out of range")

    def _row_numbers(self, values: Value, positions: Value, size: Value | None = None) -> Value:
        """For each slice of `y` in order, its number among the slices of `values`."""
        op, batch_dims = values.builder.op, self._batch_rank(positions.type)
        size = axis_size(values, self.axis) if size is None else size
        batches, outer = axes_size(values, 0, batch_dims), axes_size(values, batch_dims, self.axis)
        starts = (op.Range(0, batches * outer, 1) * size).reshape([batches, outer, 1])
        width = axes_size(positions, batch_dims, None)
        return (starts + positions.reshape([batches, 1, width])).reshape([batches * outer * width])


OutOfRange = Literal["error", "zero"]


@overload
def gather(
    values: Value,
    indices: Operand,
    axis: int = ...,
    batch_dims: int | None = ...,
    *,
    wrap_negative: bool = ...,
    out_of_range: OutOfRange = ...,
) -> Value: ...
@overload
def gather(
    values: npt.ArrayLike,
    indices: Value,
    axis: int = ...,
    batch_dims: int | None = ...,
    *,
    wrap_negative: bool = ...,
    out_of_range: OutOfRange = ...,
) -> Value: ...
@overload
def gather(
    values: npt.ArrayLike,
    indices: npt.ArrayLike,
    axis: int = ...,
    batch_dims: int | None = ...,
    *,
    wrap_negative: bool = ...,
    out_of_range: OutOfRange = ...,
) -> Array: ...
def gather(
    values: Operand,
    indices: Operand,
    axis: int = 1,
    batch_dims: int | None = None,
    *,
    wrap_negative: bool = False,
    out_of_range: OutOfRange = "error",
) -> Any:
    """The slices of `values` along `axis` at `indices`, for each of `batch_dims` leading axes.

    The defaults take [N, K, C] and [N, W] to [N, W, C]. There is one batch axis by default, but
    none before the first axis, so `axis=0` is a table lookup.
    """
    axis = as_int("axis", axis)
    if batch_dims is None:
        shape = values.type.shape if isinstance(values, Value) else np.shape(values)
        batch_dims = 0 if axis in (0, -len(shape or ())) else 1
    if isinstance(indices, (list, tuple)) and np.size(indices) == 0:
        indices = np.asarray(indices, np.int64)  # NumPy takes an empty list for floats.
    operator = BatchGather(
        axis=axis,
        batch_dims=as_int("batch_dims", batch_dims),
        wrap_negative=as_int("wrap_negative", wrap_negative),
        out_of_range=out_of_range,
    )
    return operator(values, indices)[0]
