"""SegmentReduce: one row for all the rows that share an id."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, get_args, overload

import numpy as np
import numpy.typing as npt

from onnx_ferry.errors import FerryError, located
from onnx_ferry.graphs.building.idioms import axes_size, axis_size, checked, scatter_add
from onnx_ferry.graphs.operator import DATA_DEPENDENT
from onnx_ferry.graphs.symbolic import SymbolicSize
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, TensorType, intersect_shapes
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import choice
from onnx_ferry.ops.base import INDICES, SIGNED, UNSIGNED, FerryOperator, Port, as_int
from onnx_ferry.ops.batch_gather import gather
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch

Reduction = Literal["sum", "mean", "max", "min"]


class SegmentReduce(FerryOperator):
    """Gives, for each id from 0 to `count - 1`, the sum, mean, max or min of the rows with it.

    An id that no row has gives zeros, whatever the reduction. Rows are added in the order in which
    they come, so a result never depends on the number of threads. Integers wrap around, 16-bit
    floats are computed in float32 and rounded once, and a NaN makes its maximum and minimum NaN.
    """

    input_ports = (
        Port("values", "T", "n rows, of any shape."),
        Port("ids", "Index", "n ids, in any order. One outside `0..count-1` is an error.", rank=1),
        Port("count", "Count", "A scalar: the number of segments.", rank=0),
    )
    output_ports = (Port("y", "T", "`count` rows."),)
    type_variables: ClassVar = {
        "T": (*SIGNED, *UNSIGNED, *FLOATS),
        "Index": INDICES,
        "Count": (np.dtype(np.int64),),
    }

    reduce: str = choice("sum", get_args(Reduction), '"sum", "max", "min", or for floats "mean".')

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        values, ids, _ = inputs
        if self.reduce == "mean" and values.dtype not in FLOATS:
            raise FerryError(f"a mean needs floats, got {values}")
        if values.shape is None:
            return [values]
        with located(f"values {values} must have a row for each of the ids {ids}"):
            intersect_shapes(values.shape[:1], ids.shape or (None,))
        return [TensorType(values.dtype, (DATA_DEPENDENT, *values.shape[1:]))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch | None:
        values, ids, _ = inputs
        if _is_half(values):
            return None
        return launch("segment_reduce", (Type.of(values.dtype), Type.of(ids.dtype), self.reduce))

    def data_dependent_bound(self, arrays: Sequence[Array]) -> int:
        return max(int(arrays[2]), 0)

    def compute(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        values, *others = arrays
        if not _is_half(values):
            return super().compute(arrays)
        with np.errstate(all="ignore"):
            return (super().compute([values.astype(np.float32), *others])[0].astype(values.dtype),)

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        values, ids, count = inputs
        builder, ids = values.builder, ids.astype(np.int64)
        count = checked(count, count >= 0, "count must not be negative")
        ids = checked(ids, (ids >= 0) & (ids < count), "an id is out of range")
        ids = checked(ids, axis_size(ids, 0) == axis_size(values, 0), "each row needs one id")
        rows = _widened(values).reshape([axis_size(ids, 0), axes_size(values, 1, None)])
        y = self.reduce_rows(rows, ids, count).astype(values.dtype)
        return [y.reshape([count, builder.op.Shape(values, start=1)])]

    def reduce_rows(self, rows: Value, ids: Value, count: Value) -> Value:
        """The body for a matrix, and int64 ids that are in range."""
        builder, op = rows.builder, rows.builder.op
        if self.reduce == "sum":
            return scatter_add(rows, ids, count)
        if self.reduce == "mean":
            return scatter_add(rows, ids, count) / _tallies(ids, count).astype(rows.dtype)
        spread = op.Expand(op.Unsqueeze(ids, [1]), op.Shape(rows))
        blank = op.Expand(np.zeros((), rows.dtype), builder.vector(count, axis_size(rows, 1)))
        # Each segment starts from its last row, so that only an empty one stays zero.
        start = op.ScatterElements(blank, spread, rows)
        y = op.ScatterElements(start, spread, rows, reduction=self.reduce)
        if rows.dtype not in FLOATS:
            return y
        # The next row displaces a NaN there. Clipping keeps a NaN and zeroes all else.
        return y - scatter_add(op.Clip(rows, 0, 0), ids, count)

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> Value:
        (values, ids, count), dy = inputs, upstream[0]
        assert dy is not None
        if self.reduce == "sum":
            return gather(dy, ids, axis=0)
        op, wide = values.builder.op, _widened(values)
        if self.reduce == "mean":
            counted = op.Expand(np.True_, op.Shape(values))
        else:
            counted = wide == gather(_widened(outputs[0]), ids, axis=0)
        (sharers,) = SegmentReduce()(counted.astype(np.int32), ids, count)
        shares = gather(_widened(dy) / sharers.astype(wide.dtype), ids, axis=0)
        return op.Where(counted, shares, 0).astype(values.dtype)


def _is_half(x: TensorType | Value | Array) -> bool:
    return x.dtype in FLOATS and x.dtype.itemsize == 2


def _widened(x: Value) -> Value:
    return x.astype(np.float32) if _is_half(x) else x


def _tallies(ids: Value, count: Value) -> Value:
    """A column with the number of each id, but at least 1."""
    op = ids.builder.op
    tallies = scatter_add(op.Expand(np.int64(1), op.Shape(op.Unsqueeze(ids, [1]))), ids, count)
    return op.Where(tallies == 0, 1, tallies)


@overload
def segment_reduce(
    values: Value, ids: Operand, count: int | Value, reduce: Reduction = ...
) -> Value: ...
@overload
def segment_reduce(
    values: npt.ArrayLike, ids: Value, count: int | Value, reduce: Reduction = ...
) -> Value: ...
@overload
def segment_reduce(
    values: npt.ArrayLike, ids: npt.ArrayLike, count: int, reduce: Reduction = ...
) -> Array: ...
def segment_reduce(
    values: Operand, ids: Operand, count: int | Value, reduce: Reduction = "sum"
) -> Any:
    """`count` rows: for each id, the reduction of the rows of `values` with it, or else zeros.

    `ids` has an integer from 0 to `count - 1` for each row, in any order.
    """
    operator = SegmentReduce(reduce=reduce)
    typed = ids if isinstance(ids, Value) else np.asarray(ids)
    is_empty_list = isinstance(ids, (list, tuple)) and not ids  # NumPy takes one for floats.
    if is_empty_list or (typed.dtype.kind in "iu" and typed.dtype not in INDICES):
        typed = typed.astype(np.int64)
    count = count.number if isinstance(count, SymbolicSize) else count
    if isinstance(count, Value):
        count = count.astype(np.int64) if count.dtype.kind in "iu" else count
        return operator(values, typed, count.reshape([]) if count.type.shape == (1,) else count)[0]
    if (count := as_int("count", count)) < 0:
        raise FerryError(f"count must not be negative, got {count}")
    (y,) = operator(values, typed, np.int64(count))
    if isinstance(y, Value) and y.type.shape is not None:
        y.builder.refine(y, (count, *y.shape[1:]))
    return y
