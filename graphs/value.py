"""A tensor in a graph under construction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.quantization import QUANTIZATION_KEY, Quantization
from onnx_ferry.graphs.types.tensor_type import (
    Array,
    DType,
    Shape,
    TensorType,
    ValueType,
    as_array,
    as_dtype,
    static,
)

if TYPE_CHECKING:
    import onnx_ir as ir

    from onnx_ferry.graphs.building.builder import Builder


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        if self.builder.is_users and op_type in ("Add", "Sub", "Mul", "Div"):
            _refuse_float_beside_integers(self, other)
        operands = (other, self) if reflected else (self, other)
        return self.builder.op[op_type](*operands)

    return method


def _refuse_float_beside_integers(value: Value, other: Operand) -> None:
    """255.0 fits uint8, but NumPy would compute in floats."""
    is_float = isinstance(other, (float, list, tuple)) and as_array(other).dtype.kind == "f"
    if is_float and value.dtype.kind in "iu":
        raise FerryError(
            f"{other!r} does not fit the element type {value.dtype}; "
            "to compute in floats, call astype first"
        )


def _ufunc(name: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        from onnx_ferry.graphs.building.arithmetic import apply_ufunc

        return apply_ufunc(self.builder, name, *((other, self) if reflected else (self, other)))

    return method


class SymbolicSize(str):
    """The name of a size. It is text only beside other text, so `"n" * 2` can't pass for a size."""

    def _only_text(self, other: object = None) -> Any:
        if type(other) is str:
            return NotImplemented
        raise FerryError(
            f"the size {self!r} is known only at run time; compute with g.op.Shape(x)[axis]"
        )

    def __add__(self, other: object) -> str:
        self._only_text(other)
        return f"{self}{other}"

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _only_text
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = _only_text
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __int__ = __float__ = _only_text


class Value:
    """A graph's input, constant or node output.

    `+ - * /`, `< <= > >=` and, for bool, `& | ^ ~` add the standard node, with ONNX's meaning: both
    sides have one type, and integer division truncates. `==` and `!=` add nodes too,
    so use `is` to tell whether two values are the same.

    `@ // % **` and basic indexing have NumPy's meaning, its promotion of types included.
    """

    # Makes `array + value` call __radd__ rather than broadcast over the array.
    __array_ufunc__ = None
    # Or `for` would call __getitem__, on a symbolic size without end.
    __iter__ = None

    def __init__(self, builder: Builder, ir_value: ir.Value, value_type: ValueType) -> None:
        self.builder = builder
        self.ir = ir_value
        self.value_type = value_type
        self.constant: Array | None = None
        """The contents, if they are known while building."""
        self.dims: Array | None = None
        """The contents as an object array of `Dim`, if they are sizes of other tensors."""

    @property
    def is_tensor(self) -> bool:
        """Whether it is a tensor of a known element type, as all that follows demands."""
        return isinstance(self.value_type, TensorType)

    @property
    def type(self) -> TensorType:
        known = self.value_type
        return known if isinstance(known, TensorType) else TensorType.from_proto(known)

    @property
    def quantization(self) -> Quantization | None:
        """What its integers stand for, if that is known. A record that doesn't fit is not kept."""
        found: Quantization | None = self.ir.meta.get(QUANTIZATION_KEY)
        return found

    @quantization.setter
    def quantization(self, record: Quantization | None) -> None:
        if record and self.is_tensor and (fitted := record.fitted(self.type)):
            self.ir.meta[QUANTIZATION_KEY] = fitted

    @property
    def is_quantized(self) -> bool:
        """Unlike `quantization`, this gives no constant its place in the graph."""
        return "ir" in vars(self) and self.quantization is not None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        """An int, a name or None for each dimension. Refused where the rank is unknown."""
        if self.type.shape is None:
            raise FerryError(f"the rank of {self.ir.name!r} is unknown")
        if self.builder.is_users:
            return tuple(SymbolicSize(x) if isinstance(x, str) else x for x in self.type.shape)
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape as numbers. Refused where a size is known only at run time."""
        sizes = static(self.type.shape)
        if sizes is None:
            raise FerryError(f"needs a fixed shape, but {self.ir.name!r} is {self.type}")
        return sizes

    def astype(self, dtype: npt.DTypeLike) -> Value:
        wanted = as_dtype(dtype)
        return self if wanted == self.dtype else self.builder.op.Cast(self, to=wanted)

    def reshape(self, shape: Value | Sequence[int | Value]) -> Value:
        """As in NumPy, -1 stands for the rest and 0 for zero. Sizes may be values."""
        if not isinstance(shape, Value):
            shape = self.builder.vector(*shape)
        return self.builder.op.Reshape(self, shape.astype(np.int64), allowzero=1)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __floordiv__, __rfloordiv__ = _ufunc("floor_divide"), _ufunc("floor_divide", reflected=True)
    __mod__, __rmod__ = _ufunc("remainder"), _ufunc("remainder", reflected=True)
    __pow__, __rpow__ = _ufunc("power"), _ufunc("power", reflected=True)
    __matmul__, __rmatmul__ = _ufunc("matmul"), _ufunc("matmul", reflected=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __lshift__ = __rlshift__ = _ufunc("left_shift")
    __rshift__ = __rrshift__ = _ufunc("right_shift")
    __divmod__ = __rdivmod__ = _ufunc("divmod")

    def __eq__(self, other: Operand | None) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else self.builder.op.Equal(self, other)

    def __ne__(self, other: Operand | None) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else ~self.builder.op.Equal(self, other)

    __hash__ = object.__hash__

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Value:
        from onnx_ferry.graphs.building.indexing import basic_index

        return basic_index(self, index if isinstance(index, tuple) else [index])

    def __neg__(self) -> Value:
        return self.builder.op.Neg(self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return self.builder.op.Abs(self)

    def __invert__(self) -> Value:
        return self.builder.op.Not(self)

    def __bool__(self) -> bool:
        raise FerryError("a graph value has no truth value while building; use Graph.cond")

    def __repr__(self) -> str:
        known = self.value_type
        kind = known if isinstance(known, TensorType) else known.WhichOneof("value")
        return f"<Value {self.ir.name!r}: {kind}>"


Operand: TypeAlias = Value | npt.ArrayLike
Index: TypeAlias = SupportsIndex | Value | slice | EllipsisType | None
