"""A tensor in a graph under construction."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, SupportsIndex, TypeAlias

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
    as_dtype,
    static,
)

if TYPE_CHECKING:
    import onnx_ir as ir

    from onnx_ferry.graphs.building.builder import Builder


class UnknownError(FerryError, TypeError):
    """Python or NumPy asked for what is known only at run time."""


def _operator(
    name: str, op_type: str | None = None, *, reflected: bool = False, in_place: bool = False
) -> Callable[..., Value]:
    """Python's operator for a ufunc, and the standard node that it is on operands of one type."""

    def method(self: _Symbolic, *others: Operand) -> Any:
        operands: Any = (*others, self) if reflected else (self, *others)
        if op_type and isinstance(self, Value) and not self.builder.is_users:
            return self.builder.op[op_type](*operands)
        from onnx_ferry.graphs.numpy.dispatch import operate

        return operate(getattr(np, name), op_type, operands, in_place)

    return method


def _operators(name: str, op_type: str | None = None) -> tuple[Callable[..., Value], ...]:
    return _operator(name, op_type), _operator(name, op_type, reflected=True)


def _update(name: str, op_type: str | None = None) -> Callable[..., Value]:
    return _operator(name, op_type, in_place=True)


def _rounding(name: str) -> Callable[..., Value]:
    """Python's function that rounds a number to an integer."""

    def method(self: _Symbolic, digits: int | None = None) -> Value:
        if digits is not None:
            self._not_yet_known()
        from onnx_ferry.graphs.numpy.operands import as_number

        return as_number(_method(name)(self).astype(np.int64))

    return method


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(np, name)(self, *arguments, **options)


class _Symbolic:
    """Python's arithmetic and NumPy's functions, on what is computed only at run time."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from onnx_ferry.graphs.numpy.dispatch import call_ufunc

        return call_ufunc(ufunc, method, inputs, options, sys._getframe(1))

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        from onnx_ferry.graphs.numpy.dispatch import call

        if not all(issubclass(x, (_Symbolic, np.ndarray)) for x in types):
            return NotImplemented
        return call(self, function, arguments, options)

    def _not_yet_known(self, *_: object, **__: object) -> NoReturn:
        raise UnknownError(
            f"{self!r} is known only at run time, and this use needs a number or an array. "
            "Pass like=value to numpy.full, arange and asarray; call zeros_like(value, shape=); "
            "index g.constant(array), not the array; join values with numpy.stack"
        )

    if not TYPE_CHECKING:  # Or it would pass for an array in every overload.
        __array__ = __index__ = __int__ = __float__ = _not_yet_known

    __add__, __radd__ = _operators("add", "Add")
    __sub__, __rsub__ = _operators("subtract", "Sub")
    __mul__, __rmul__ = _operators("multiply", "Mul")
    __truediv__, __rtruediv__ = _operators("divide", "Div")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __divmod__, __rdivmod__ = _operators("divmod")
    __lt__, __le__ = _operator("less", "Less"), _operator("less_equal", "LessOrEqual")
    __gt__, __ge__ = _operator("greater", "Greater"), _operator("greater_equal", "GreaterOrEqual")
    __and__ = __rand__ = _operator("bitwise_and", "And")
    __or__ = __ror__ = _operator("bitwise_or", "Or")
    __xor__ = __rxor__ = _operator("bitwise_xor", "Xor")
    __neg__, __abs__ = _operator("negative", "Neg"), _operator("absolute", "Abs")
    __invert__ = _operator("invert", "Not")
    __round__, __floor__, __ceil__ = map(_rounding, ("round", "floor", "ceil"))

    def __pos__(self) -> Self:
        return self


class SymbolicSize(_Symbolic, str):  # type: ignore[misc]
    """A size in a user's `x.shape`. In arithmetic it is an integer, and otherwise its name.

    One without a name is empty, and equals None.
    """

    source: Value
    axis: int

    @classmethod
    def of(cls, source: Value, axis: int, name: str | None) -> Self:
        size = cls(name or "")
        size.source, size.axis = source, axis
        return size

    @property
    def number(self) -> Value:
        number: Value = _method("size")(self.source, self.axis)
        return number

    def __add__(self, other: Any) -> Any:
        return f"{self}{other}" if type(other) is str else self.number + other

    def __radd__(self, other: Any) -> Any:
        return f"{other}{self}" if type(other) is str else other + self.number

    def __eq__(self, other: object) -> Any:
        return self.number == other if self._is_beside(other) else (str(self) or None) == other

    def __ne__(self, other: object) -> Any:
        return self.number != other if self._is_beside(other) else not self == other

    def __bool__(self) -> bool:
        return bool(self != 0 if self._is_beside(0) else str(self))

    def _is_beside(self, other: object) -> bool:
        """Whether it meets a number, in code that also runs on arrays and so can mean no name."""
        builder = self.source.builder
        return builder.is_users and builder.is_kernel and isinstance(other, (int, np.integer))

    def __hash__(self) -> int:
        return hash(str(self) or None)

    def __repr__(self) -> str:
        return repr(str(self) or None)


class SymbolicShape(tuple[Any, ...]):
    """A user's `x.shape` that holds a `SymbolicSize`. NumPy would take the names for strings."""

    @classmethod
    def of(cls, sizes: tuple[Any, ...]) -> tuple[Any, ...]:
        return cls(sizes) if any(isinstance(x, SymbolicSize) for x in sizes) else sizes

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return self.of(part) if isinstance(index, slice) else part

    def __array_function__(self, function: Any, types: Any, *call: Any) -> Any:
        return self._size.__array_function__(function, (), *call)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        self._size._not_yet_known()

    @property
    def _size(self) -> SymbolicSize:
        return next(x for x in self if isinstance(x, SymbolicSize))


class Value(_Symbolic):
    """A graph's input, constant or node output. NumPy's functions take it: see docs/numpy.md.

    On operands of one type, `+ - * /` and the comparisons add the standard node, so integer
    division truncates. Only a user's code may mix types. `==` and `!=` add nodes too, so use `is`
    to tell whether two values are the same.
    """

    numpy_tables: ClassVar[list[str]] = []
    """Modules with more of NumPy's functions, from the layers above. Imported on first use."""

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
        if not self.builder.is_users:
            return self.type.shape
        sizes = enumerate(self.type.shape)
        return SymbolicShape.of(
            tuple(x if isinstance(x, int) else SymbolicSize.of(self, i, x) for i, x in sizes)
        )

    @property
    def ndim(self) -> int:
        return len(self.shape if self.type.shape is None else self.type.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape as numbers. Refused where a size is known only at run time."""
        sizes = static(self.type.shape)
        if sizes is None:
            raise FerryError(f"needs a fixed shape, but {self.ir.name!r} is {self.type}")
        return sizes

    def astype(self, dtype: npt.DTypeLike, *, copy: bool = True) -> Value:
        wanted = as_dtype(dtype)
        return self if wanted == self.dtype else self.builder.op.Cast(self, to=wanted)

    def reshape(
        self, shape: int | Value | Sequence[int | Value], *more: int | Value, **options: str
    ) -> Value:
        """As in NumPy, -1 stands for the rest and 0 for zero. Sizes may be values."""
        if self.builder.is_users or more or options or isinstance(shape, int):
            return _method("reshape")(self, (shape, *more), **options)  # type: ignore[no-any-return]
        if not isinstance(shape, Value):
            shape = self.builder.vector(*shape)
        return self.builder.op.Reshape(self, shape.astype(np.int64), allowzero=1)

    def transpose(self, *axes: Any) -> Value:
        return _method("transpose")(self, *(axes if len(axes) < 2 else [axes]))  # type: ignore[no-any-return]

    T: Value = property(_method("transpose"))  # type: ignore[assignment]
    mT: Value = property(_method("matrix_transpose"))  # type: ignore[assignment]  # noqa: N815
    size, real, imag = (property(_method(name)) for name in ("size", "real", "imag"))
    sum, prod, mean, std, var = map(_method, ("sum", "prod", "mean", "std", "var"))
    max, min, argmax, argmin = map(_method, ("max", "min", "argmax", "argmin"))
    all, any, cumsum, cumprod = map(_method, ("all", "any", "cumsum", "cumprod"))
    ravel, flatten, squeeze, swapaxes = map(_method, ("ravel", "ravel", "squeeze", "swapaxes"))
    take, repeat, nonzero, diagonal = map(_method, ("take", "repeat", "nonzero", "diagonal"))
    clip, round, copy, conj, dot = map(_method, ("clip", "round", "copy", "conj", "dot"))
    argsort, searchsorted, trace = map(_method, ("argsort", "searchsorted", "trace"))

    __iadd__, __isub__ = _update("add", "Add"), _update("subtract", "Sub")
    __imul__, __itruediv__ = _update("multiply", "Mul"), _update("divide", "Div")
    __iand__, __ior__ = _update("bitwise_and", "And"), _update("bitwise_or", "Or")
    __ixor__, __imatmul__ = _update("bitwise_xor", "Xor"), _update("matmul")
    __ifloordiv__, __imod__, __ipow__ = map(_update, ("floor_divide", "remainder", "power"))
    __ilshift__, __irshift__ = map(_update, ("left_shift", "right_shift"))
    _equal = _operator("equal", "Equal")

    def __eq__(self, other: Operand | None) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else self._equal(other)

    def __ne__(self, other: Operand | None) -> Value:  # type: ignore[override]
        return NotImplemented if other is None else ~self._equal(other)

    __hash__ = object.__hash__

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Value:
        from onnx_ferry.graphs.building.indexing import basic_index, is_advanced

        indices = index if isinstance(index, tuple) else (index,)
        if any(map(is_advanced, indices)):
            return self.__array_function__(np.ndarray.__getitem__, (), (self, indices), {})  # type: ignore[no-any-return]
        return basic_index(self, indices)

    def __setitem__(self, *_: object) -> NoReturn:
        raise FerryError("a graph value can't change; use numpy.where, concatenate, pad or sort")

    sort = fill = __setitem__
    item = tolist = __contains__ = _Symbolic._not_yet_known

    def __len__(self) -> int:
        if not self.shape or not isinstance(length := self.shape[0], int):
            raise UnknownError(f"{self!r} has no fixed length, so is not iterable; use x.shape[0]")
        return length

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        raise FerryError("a graph value has no truth value while building; use Graph.cond")

    def __repr__(self) -> str:
        known = self.value_type
        kind = known if isinstance(known, TensorType) else known.WhichOneof("value")
        return f"<Value {self.ir.name!r}: {kind}>"


class Number(Value):
    """A size, or arithmetic on sizes. As one of Python's numbers, it takes an array's type."""

    def astype(self, dtype: npt.DTypeLike, *, copy: bool = True) -> Value:
        return self.builder.lookup(self.ir).astype(dtype)


Operand: TypeAlias = Value | npt.ArrayLike
Index: TypeAlias = SupportsIndex | Value | Array | Sequence[Any] | slice | EllipsisType | None
