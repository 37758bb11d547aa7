"""Permute: transposition."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, overload

import numpy.typing as npt

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import Array, TensorType
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.attributes import Sizes, integers
from onnx_ferry.ops.base import ELEMENT_TYPES, FerryOperator, Port, as_int
from onnx_ferry.ops.kernels.abi import Launch, launch


class Permute(FerryOperator):
    """Reorders axes: axis `i` of `y` is axis `perm[i]` of `x`."""

    input_ports = (Port("x", "T", "A tensor of any rank."),)
    output_ports = (Port("y", "T", "`x` with its axes reordered."),)
    type_variables: ClassVar = {"T": ELEMENT_TYPES}

    perm: Sizes | None = integers("Every axis of `x`, once each. Absent: the axes in reverse.")

    @property
    def axes(self) -> tuple[int, ...] | None:
        """`perm` counted from the front."""
        if self.perm is None:
            return None
        rank = len(self.perm)
        axes = tuple(axis + rank if axis < 0 else axis for axis in self.perm)
        if sorted(axes) != list(range(rank)):
            raise FerryError(
                f"perm must name each of the axes 0..{rank - 1} once, got {[*self.perm]}"
            )
        return axes

    def shape_rule(self, inputs: Sequence[TensorType]) -> list[TensorType]:
        (x,) = inputs
        if self.perm is not None and x.shape is not None and len(self.perm) != len(x.shape):
            raise FerryError(
                f"perm must have one entry an axis, got {[*self.perm]} for rank {len(x.shape)}"
            )
        if self.axes is None:
            return [TensorType(x.dtype, None if x.shape is None else x.shape[::-1])]
        shape = x.shape or (None,) * len(self.axes)
        return [TensorType(x.dtype, tuple(shape[axis] for axis in self.axes))]

    def launch(self, inputs: Sequence[TensorType]) -> Launch:
        order = (1,) if self.axes is None else (0, *self.axes)
        return launch("permute", (inputs[0].dtype.itemsize,), *order)

    def result_range(self, inputs: Sequence[Value], ranges: Sequence[Range]) -> Range:
        return ranges[0]

    def body(self, inputs: Sequence[Value]) -> Sequence[Value]:
        (x,) = inputs
        return [x.builder.op.Transpose(x, perm=self.axes or None)]

    def gradient(
        self, inputs: Sequence[Value], outputs: Sequence[Value], upstream: Sequence[Value | None]
    ) -> Value:
        assert upstream[0] is not None
        axes = self.axes
        return permute(upstream[0], axes and sorted(range(len(axes)), key=axes.__getitem__))

    def permutation(self, rank: int) -> tuple[int, ...]:
        return tuple(reversed(range(rank))) if self.axes is None else self.axes

    def with_permutation(self, perm: tuple[int, ...]) -> Self:
        return type(self)(perm=perm)


@overload
def permute(x: Value, perm: Sequence[int] | None = None) -> Value: ...
@overload
def permute(x: npt.ArrayLike, perm: Sequence[int] | None = None) -> Array: ...
def permute(x: Operand, perm: Sequence[int] | None = None) -> Any:
    """`x` with its axes in the order `perm`, or reversed. An array comes back as a C-order copy."""
    axes = None if perm is None else tuple(as_int("each entry of perm", axis) for axis in perm)
    return Permute(perm=axes)(x)[0]
