"""What is known of a tensor before it is computed: its element type and shape."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper

from onnx_ferry.errors import FerryError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | str | None
"""A size, the name of a size known only at run time, or None where nothing is known."""
Shape: TypeAlias = tuple[Dim, ...]

STRING = np.dtype(object)
BFLOAT16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
FLOATS = (np.dtype(np.float16), BFLOAT16, np.dtype(np.float32), np.dtype(np.float64))
_dtype_of = cache(helper.tensor_dtype_to_np_dtype)


@dataclass(frozen=True)
class TensorType:
    """An element type and a shape. The shape is None where even the rank is unknown."""

    dtype: DType
    shape: Shape | None

    @classmethod
    def from_proto(cls, proto: onnx.TypeProto) -> Self:
        tensor = proto.tensor_type
        if not tensor.elem_type:
            raise FerryError(f"expected a tensor, got {proto.WhichOneof('value') or 'no type'}")
        dims = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else dim.dim_param or None
            for dim in tensor.shape.dim
        )
        return cls(as_dtype(tensor.elem_type), dims if tensor.HasField("shape") else None)

    def to_proto(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(element_code(self.dtype), self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, if every dimension is known."""
        sizes = static(self.shape)
        return None if sizes is None else math.prod(sizes)

    def with_dim(self, old: Dim, new: Dim) -> Self:
        """This type with every dimension `old` replaced by `new`."""
        if self.shape is None:
            return self
        return type(self)(self.dtype, tuple(new if dim == old else dim for dim in self.shape))

    def __str__(self) -> str:
        return type_name(self.dtype) + show_shape(self.shape)


ValueType: TypeAlias = TensorType | onnx.TypeProto
"""A protocol buffer stands for what is no tensor, such as a sequence, or has no known type."""


def value_type(proto: onnx.TypeProto) -> ValueType:
    return TensorType.from_proto(proto) if proto.tensor_type.elem_type else proto


def as_dtype(element_type: npt.DTypeLike | int) -> DType:
    """The NumPy type that stands for a NumPy or ONNX element type. Strings are `object`."""
    try:
        if isinstance(element_type, int):
            return _dtype_of(element_type)
        dtype = np.dtype(element_type)
        if dtype.kind in "SUT":
            return STRING
        return _dtype_of(element_code(dtype if dtype.isnative else dtype.newbyteorder("=")))
    except (KeyError, TypeError, ValueError):
        raise FerryError(f"{element_type!r} is not an ONNX element type") from None


def as_array(data: npt.ArrayLike) -> Array:
    """`data` in native byte order and with strings as objects, copied only if that needs it."""
    array = np.asarray(data)
    return array.astype(as_dtype(array.dtype), copy=False)


def as_shape(dims: Sequence[Dim]) -> Shape:
    """A caller's shape, checked."""
    shape: Shape = tuple(int(dim) if isinstance(dim, np.integer) else dim for dim in dims)
    # A value's own sizes are a subclass of str, and an empty one has no name.
    shape = tuple(
        (str(x) or None) if isinstance(x, str) and type(x) is not str else x for x in shape
    )
    if isinstance(dims, str) or not all(
        dim is None or (dim >= 0 if isinstance(dim, int) else isinstance(dim, str) and dim)
        for dim in shape
    ):
        raise FerryError(f"a shape lists sizes from 0 up, names or None, got {dims!r}")
    return shape


@cache
def element_code(dtype: DType) -> int:
    """The `TensorProto.DataType` number of `dtype`."""
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def type_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def show_shape(shape: Sequence[Dim] | None) -> str:
    if shape is None:
        return "[...]"
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def static(shape: Sequence[Dim] | None) -> tuple[int, ...] | None:
    """`shape`, if every dimension of it is a number."""
    for dim in shape or ():
        if not isinstance(dim, int):
            return None
    return None if shape is None else tuple(shape)  # type: ignore[arg-type]


def normalize_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        valid = f"{-rank}..{rank - 1}" if rank else "a scalar has no axes"
        raise FerryError(f"axis {axis} is out of range for rank {rank} ({valid})")
    return axis % rank


def intersect_shapes(first: Shape | None, second: Shape | None) -> Shape | None:
    """Everything that two descriptions of one tensor's shape say, if they can both be true."""
    if first is None or second is None:
        return second if first is None else first
    if len(first) != len(second) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(first, second, strict=True)
    ):
        raise FerryError(f"shapes {show_shape(first)} and {show_shape(second)} differ")
    return tuple(
        b if a is None or isinstance(b, int) else a for a, b in zip(first, second, strict=True)
    )


def broadcast_shapes(first: Shape, second: Shape) -> Shape:
    """As NumPy does. Two symbols may differ, and then either may be 1."""

    def size(a: Dim, b: Dim) -> Dim:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        if isinstance(a, int) and isinstance(b, int):
            raise FerryError(f"the sizes {a} and {b} don't broadcast")
        return a if isinstance(a, int) else b if isinstance(b, int) else None

    pairs = itertools.zip_longest(first[::-1], second[::-1], fillvalue=1)
    return tuple(itertools.starmap(size, pairs))[::-1]


def unite_shapes(first: Shape | None, second: Shape | None) -> Shape | None:
    """What holds for a tensor that has either shape."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
