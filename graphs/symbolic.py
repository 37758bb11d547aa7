"""What is known only at run time, as Python's operators and NumPy's functions meet it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from onnx_ferry.errors import FerryError

if TYPE_CHECKING:
    from onnx_ferry.graphs.value import Operand, Value


class UnknownError(FerryError, TypeError):
    """Python or NumPy asked for what is known only at run time."""


def operator_method(
    name: str, op_type: str | None = None, *, reflected: bool = False, in_place: bool = False
) -> Callable[..., Value]:
    """Python's operator for a ufunc, and the standard node that it is on operands of one type."""

    def method(self: Value | SymbolicSize, *others: Operand) -> Any:
        operands: Any = (*others, self) if reflected else (self, *others)
        if op_type and not isinstance(self, SymbolicSize) and not self.builder.is_users:
            return self.builder.op[op_type](*operands)
        from onnx_ferry.graphs.numpy.dispatch import operate

        return operate(getattr(np, name), op_type, operands, in_place)

    return method


def _operators(name: str, op_type: str | None = None) -> tuple[Callable[..., Value], ...]:
    return operator_method(name, op_type), operator_method(name, op_type, reflected=True)


def update_method(name: str, op_type: str | None = None) -> Callable[..., Value]:
    return operator_method(name, op_type, in_place=True)


def _rounding(name: str) -> Callable[..., Value]:
    """Python's function that rounds a number to an integer."""

    def method(self: Symbolic, digits: int | None = None) -> Value:
        if digits is not None:
            self._not_yet_known()
        from onnx_ferry.graphs.numpy.operands import as_number

        return as_number(numpy_method(name)(self).astype(np.int64))

    return method


def numpy_method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(np, name)(self, *arguments, **options)


class Symbolic:
    """Python's arithmetic and NumPy's functions, on what is computed only at run time."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from onnx_ferry.graphs.numpy.dispatch import call_ufunc

        return call_ufunc(ufunc, method, inputs, options, sys._getframe(1))

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        from onnx_ferry.graphs.numpy.dispatch import call

        if not all(issubclass(x, (Symbolic, np.ndarray)) for x in types):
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
    __lt__, __le__ = operator_method("less", "Less"), operator_method("less_equal", "LessOrEqual")
    __gt__ = operator_method("greater", "Greater")
    __ge__ = operator_method("greater_equal", "GreaterOrEqual")
    __and__ = __rand__ = operator_method("bitwise_and", "And")
    __or__ = __ror__ = operator_method("bitwise_or", "Or")
    __xor__ = __rxor__ = operator_method("bitwise_xor", "Xor")
    __neg__, __abs__ = operator_method("negative", "Neg"), operator_method("absolute", "Abs")
    __invert__ = operator_method("invert", "Not")
    __round__, __floor__, __ceil__ = map(_rounding, ("round", "floor", "ceil"))

    def __pos__(self) -> Self:
        return self


class SymbolicSize(Symbolic, str):  # type: ignore[misc]
    """A size in a user's `x.shape`. Beside numbers it is an integer, and otherwise its name.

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
        number: Value = numpy_method("size")(self.source, self.axis)
        return number

    def __add__(self, other: Any) -> Any:
        return f"{self}{other}" if type(other) is str else self.number + other

    def __radd__(self, other: Any) -> Any:
        return f"{other}{self}" if type(other) is str else other + self.number

    def __eq__(self, other: object) -> Any:
        return self._compared(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return self._compared(operator.ne, other)

    def _compared(self, relation: Callable[[Any, Any], Any], other: object) -> Any:
        from onnx_ferry.graphs.value import SizeComparison

        builder, name, is_size = self.source.builder, self._name, isinstance(other, SymbolicSize)
        if isinstance(other, (Symbolic, np.ndarray)) and not is_size:
            return relation(self.number, other)
        other_name = other._name if isinstance(other, SymbolicSize) else other
        is_number = builder.is_users and (is_size or isinstance(other, Real))
        if is_number and (name is None or name != other_name):
            if builder.is_kernel:  # It also runs on arrays, and so can mean no name.
                return relation(self.number, other)
            with suppress(FerryError):  # Another graph's size, or a closed body's, is just a name.
                return SizeComparison(relation(self.number, other), relation(name, other_name))
        return relation(name, other_name)

    @property
    def _name(self) -> str | None:
        return str(self) or None

    def __bool__(self) -> bool:
        return bool(self != 0 if self.source.builder.is_kernel else str(self))

    def __hash__(self) -> int:
        if self.source.builder.is_kernel:
            self._not_yet_known()
        return hash(self._name)

    def __repr__(self) -> str:
        return repr(self._name)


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

    __lt__ = __le__ = __gt__ = __ge__ = __array__  # A tuple would order them by their names.

    @property
    def _size(self) -> SymbolicSize:
        return next(x for x in self if isinstance(x, SymbolicSize))
