"""Distinct: unique values or slices."""

from collections.abc import Sequence
from typing import Any, ClassVar, overload

import numpy as np
import numpy.typing as npt
from onnx import TensorProto

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.idioms import (
    after,
    axes_size,
    axis_size,
    flatten,
    ordinals,
    scatter_add,
    slices_as_rows,
)
from onnx_ferry.graphs.operator import DATA_DEPENDENT
from onnx_ferry.graphs.types.tensor_type import (
    FLOATS,
    Array,
    TensorType,
    as_dtype,
    element_code,
    normalize_axis,
)
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import flag, integer
from onnx_ferry.ops.base import ELEMENT_TYPES, INDICES, FerryOperator, Port, as_int
from onnx_ferry.ops.kernels.abi import Launch, launch


class Distinct(FerryOperator):
    """Finds the distinct elements of `x`, or its distinct slices along `axis`.

    -0.0 equals 0.0, and of equal elements the first is kept, bit for bit. Sorted order puts NaN
    last, compares slices element by element and strings by their UTF-8 bytes.
    """

    input_ports = (Port("x", "T", "A tensor of any rank."),)
    output_ports = (
        Port("values", "T", "The k distinct elements, or `x` with k slices along `axis`."),
        Port("inverse", "Index", "Where in `values` each element (in `x`'s shape) or slice is."),
        Port("first_index", "Index", "Where each of the k first occurs in `x`.", "Optional"),
        Port("counts", "Index", "How often each of the k occurs.", "Optional"),
    )
    type_variables: ClassVar = {"T": ELEMENT_TYPES, "Index": INDICES}

    output_count: int = 2
    axis: int | None = integer(
        None, "The axis whose slices are compared. Absent: `x` is flattened."
    )
    sorted: int = flag("0: in order of first occurrence. 1: ascending.")
    equal_nan: int = flag(
        "1: NaNs equal each other, inside slices too. 0: NaN equals nothing.", default=1
    )
    index_type: int = integer(
        int(TensorProto.INT32), "The other outputs' type: INT32 (6) or INT64 (7)."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.index_type not in (TensorProto.INT32, TensorProto.INT64):
            raise FerryError(f"index_type must be INT32 (6) or INT64 (7), got {self.index_type}")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        (x,) = inputs
        values: TensorType
        if self.axis is None:
            values, inverse = TensorType(x.dtype, (DATA_DEPENDENT,)), x.shape
        elif x.shape is None:
            values, inverse = x, (None,)
        else:
            axis = normalize_axis(self.axis, len(x.shape))
            values = TensorType(x.dtype, (*x.shape[:axis], DATA_DEPENDENT, *x.shape[axis + 1 :]))
            inverse = (x.shape[axis],)
        index = as_dtype(self.index_type)
        per_value = TensorType(index, (DATA_DEPENDENT,))
        return [values, TensorType(index, inverse), per_value, per_value][: self.output_count]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        dtype = inputs[0].dtype
        floating = dtype in FLOATS
        return launch(
            "distinct",
            (dtype.itemsize, floating, self.axis is not None, bool(self.sorted)),
            np.array(np.inf, dtype).view(f"u{dtype.itemsize}").item() if floating else 0,
            dtype.kind == "i",
            self.axis or 0,
            self.equal_nan,
            as_dtype(self.index_type).itemsize,
        )

    def data_dependent_bound(self, arrays: Sequence[Array]) -> int:
        return int(np.size(arrays[0], self.axis))

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        op = x.builder.op
        # Standard Unique lacks most types and mishandles NaN, so it only ever sees int64 keys.
        source = flatten(x) if self.axis is None else x
        keys = self._element_keys(source) if self.axis is None else self._slice_keys(x, self.axis)
        _, first_index, inverse, counts = op.Unique(
            keys, axis=None if self.axis is None else 0, sorted=self.sorted, outputs=4
        )
        values = op.Gather(source, first_index, axis=self.axis or 0)
        inverse = inverse.reshape(op.Shape(x) if self.axis is None else [axis_size(x, self.axis)])
        indices = [inverse, first_index, counts][: self.output_count - 1]
        return [values, *(item.astype(as_dtype(self.index_type)) for item in indices)]

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> Value:
        (x,), dy = inputs, upstream[0]
        assert dy is not None
        op = x.builder.op
        if self.output_count > 2:
            first_index = outputs[2]
        else:  # The inverse has the same first occurrences, and sorts into the order of values.
            first_index = Distinct(sorted=1, output_count=3)(outputs[1])[2]
        source, axis = (flatten(x), 0) if self.axis is None else (x, self.axis)
        outer, size = axes_size(source, 0, axis), axis_size(source, axis)
        starts = op.Unsqueeze(op.Range(0, outer, 1) * size, [1])
        count = outer * op.Size(first_index)
        positions = (starts + first_index.astype(np.int64)).reshape([count])
        rows = dy.reshape([count, axes_size(source, after(axis), None)])
        return scatter_add(rows, positions, outer * size).reshape(op.Shape(x))

    def _element_keys(self, flat: Value) -> Value:
        keys = ordinals(flat)
        if self.equal_nan or flat.dtype not in FLOATS:
            return keys
        return keys + _numbered_where(flat.builder.op.IsNaN(flat))

    def _slice_keys(self, x: Value, axis: int) -> Value:
        """One row of keys a slice, with a last column that sets apart the rows unequal to all."""
        op, flat = x.builder.op, flatten(x)
        # Even a column of zeros is needed: onnxruntime aborts on rows of no elements.
        marks = op.Expand(np.int64(0), x.builder.vector(axis_size(x, axis), 1))
        if not self.equal_nan and x.dtype in FLOATS:
            nans = op.Concat(
                slices_as_rows(op.IsNaN(flat).astype(np.int64), x, axis), marks, axis=1
            )
            has_nan = op.ReduceMax(nans, [1], keepdims=0) > 0
            marks = op.Unsqueeze(_numbered_where(has_nan), [1])
        return op.Concat(slices_as_rows(ordinals(flat), x, axis), marks, axis=1)


def _numbered_where(flags: Value) -> Value:
    """1, 2, 3, ... where the vector `flags` holds, else 0."""
    op = flags.builder.op
    return op.Where(flags, op.Range(1, op.Size(flags) + 1, 1), 0)


@overload
def unique(
    x: Value,
    axis: int | None = ...,
    *,
    sorted: bool = ...,
    equal_nan: bool = ...,
    index_type: npt.DTypeLike | int = ...,
    return_index: bool = ...,
    return_counts: bool = ...,
) -> tuple[Value, ...]: ...
@overload
def unique(
    x: npt.ArrayLike,
    axis: int | None = ...,
    *,
    sorted: bool = ...,
    equal_nan: bool = ...,
    index_type: npt.DTypeLike | int = ...,
    return_index: bool = ...,
    return_counts: bool = ...,
) -> tuple[Array, ...]: ...
def unique(
    x: Operand,
    axis: int | None = None,
    *,
    sorted: bool = False,
    equal_nan: bool = True,
    index_type: npt.DTypeLike | int = np.int32,
    return_index: bool = False,
    return_counts: bool = False,
) -> tuple[Any, ...]:
    """The distinct elements of `x`, or its distinct slices along `axis`.

    Returns `values, inverse`, then `first_index` and `counts` if they are asked for.
    """
    operator = Distinct(
        axis=None if axis is None else as_int("axis", axis),
        sorted=as_int("sorted", sorted),
        equal_nan=as_int("equal_nan", equal_nan),
        index_type=element_code(as_dtype(index_type)),
        output_count=4 if return_counts else 3 if return_index else 2,
    )
    results = operator(x)
    return results if return_index else results[:2] + results[3:]
