"""SortedSlice: a stable sort, or only some of its places."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.graphs.building.eager import Tensor, cast, refined, xp
from onnx_ferry.graphs.building.idioms import axis_size, checked, flatten, ordinals
from onnx_ferry.graphs.operator import DATA_DEPENDENT
from onnx_ferry.graphs.types.tensor_type import Array, TensorType, normalize_axis
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import flag, integer
from onnx_ferry.ops.base import FerryOperator, Port
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch
from onnx_ferry.ops.ordering.numbers import NUMBERS, POSITIONS, widened


class SortedSlice(FerryOperator):
    """Gives the `count` elements from place `start` on, of `x` sorted along `axis`.

    NaN is larger than every number, and -0.0 equals 0.0. Equal elements keep their order, in
    either direction. A short slice, such as a median, costs much less than a sort.
    """

    input_ports = (
        Port("x", "T", "A tensor with n elements along `axis`."),
        Port("start", "Index", "A scalar, from 0 up.", rank=0),
        Port("count", "Index", "A scalar, from 0 to `n - start`.", rank=0),
    )
    output_ports = (
        Port("values", "T", "`x`'s shape, with `count` along `axis`."),
        Port("indices", "Index", "Where each of `values` is along `axis`."),
    )
    type_variables: ClassVar = {"T": NUMBERS, "Index": POSITIONS}

    output_count: int = 2
    axis: int = integer(-1, "The axis to sort along.")
    descending: int = flag("1: the largest comes first.")

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        if (shape := inputs[0].shape) is not None:
            axis = normalize_axis(self.axis, len(shape))
            shape = (*shape[:axis], DATA_DEPENDENT, *shape[axis + 1 :])
        return [TensorType(inputs[0].dtype, shape), TensorType(POSITIONS[0], shape)]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        return launch("ordering.selecting", (Type.of(inputs[0].dtype),), self.axis, self.descending)

    def data_dependent_bound(self, arrays: Sequence[Array]) -> int:
        return int(np.clip(arrays[2], 0, arrays[0].shape[self.axis]))

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        x, start, count = inputs
        op, vector = x.builder.op, x.builder.vector
        inside = (start >= 0) & (count >= 0) & (count <= axis_size(x, self.axis) - start)
        end = vector(checked(start + count, inside, "the places are out of range"))
        # TopK lacks most types, and mishandles NaN.
        if x.dtype == np.float32:
            keys = op.Where(op.IsNaN(x), np.inf, op.Clip(x.astype(np.float64), -1e39, 1e39))
        else:
            keys = ordinals(flatten(x)).reshape(op.Shape(x))
        _, leading = op.TopK(keys, end, axis=self.axis, largest=self.descending, outputs=2)
        indices = op.Slice(leading, vector(start), end, [self.axis])
        return [op.GatherElements(x, indices, axis=self.axis), indices]


def sorted_slice(
    x: Tensor, axis: int, start: Operand = 0, count: Operand | None = None, descending: bool = False
) -> tuple[Tensor, Tensor]:
    """For any type of number, with the sizes that are known. By default it sorts all."""
    shape, axis = list(x.shape), normalize_axis(axis, x.ndim)
    if count is None:
        count = xp.size(x, axis)
    else:
        shape[axis] = max(count, 0) if isinstance(count, int) else None
    results = SortedSlice(axis=axis, descending=int(descending))(widened(x), start, count)
    values, indices = (refined(y, tuple(shape)) for y in results)
    return cast(values, x.dtype), indices
