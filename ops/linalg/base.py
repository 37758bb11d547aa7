"""What the operators on matrices share: their types, shapes and errors."""

from collections.abc import Hashable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import (
    Array,
    Dim,
    DType,
    Shape,
    TensorType,
)
from onnx_ferry.ops.base import WIDE_FLOATS, FerryOperator
from onnx_ferry.ops.compiler.types import Type
from onnx_ferry.ops.kernels.abi import Launch, launch


class LinAlgError(FerryError, np.linalg.LinAlgError):
    """An operand has no such factorisation. Code that catches NumPy's error catches this one."""


class MatrixOperator(FerryOperator):
    """An operator on the last two axes, which computes in float64 as NumPy does."""

    type_variables: ClassVar[Mapping[str, Sequence[DType]]] = {"T": WIDE_FLOATS}
    failure: ClassVar[str | None] = None
    """What a body or a kernel says of a matrix that it can't factor."""

    def kernel(self, inputs: Sequence[TensorType], *variant: Hashable) -> Launch:
        return launch(f"linalg.{self.op_type.lower()}", (Type.of(inputs[0].dtype), *variant))

    def compute(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        try:
            return super().compute(arrays)
        except FerryError as error:
            if self.failure and self.failure in str(error):
                raise LinAlgError(*error.args) from None
            raise

    def results(self, x: TensorType, *trailing: Shape) -> list[TensorType]:
        """The types of the outputs that the node has, given their sizes after the batch's."""
        shapes = (None if x.shape is None else (*x.shape[:-2], *sizes) for sizes in trailing)
        return [TensorType(x.dtype, shape) for shape in shapes][: self.output_count]


def sides(x: TensorType) -> tuple[Dim, Dim]:
    if x.shape is None:
        return None, None
    if len(x.shape) < 2:
        raise LinAlgError(f"takes matrices, got {x}")
    return x.shape[-2], x.shape[-1]


def square_side(x: TensorType) -> Dim:
    rows, columns = sides(x)
    if differ(rows, columns):
        raise LinAlgError(f"takes square matrices, got {x}")
    return best_known(rows, columns)


def differ(first: Dim, second: Dim) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first != second


def best_known(first: Dim, second: Dim) -> Dim:
    """Of two descriptions of one size."""
    return second if first is None or isinstance(second, int) else first


def shorter_side(x: TensorType) -> Dim:
    rows, columns = sides(x)
    return min(rows, columns) if isinstance(rows, int) and isinstance(columns, int) else None
