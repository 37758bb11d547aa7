"""A tensor in a graph under construction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.symbolic import (
    Symbolic,
    SymbolicShape,
    SymbolicSize,
    UnknownError,
    numpy_method,
    operator_method,
    update_method,
)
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


class Value(Symbolic):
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
        if wanted != self.dtype:
            return self.builder.op.Cast(self, to=wanted)
        is_copied = copy and self.builder.is_kernel and self.type.shape != ()
        return self.builder.copy(self) if is_copied else self

    def reshape(
        self, shape: int | Value | Sequence[int | Value], *more: int | Value, **options: str
    ) -> Value:
        """As in NumPy, -1 stands for the rest and 0 for zero. Sizes may be values."""
        if self.builder.is_users or more or options or isinstance(shape, int):
            return numpy_method("reshape")(self, (shape, *more), **options)  # type: ignore[no-any-return]
        if not isinstance(shape, Value):
            shape = self.builder.vector(*shape)
        return self.builder.op.Reshape(self, shape.astype(np.int64), allowzero=1)

    def flatten(self, order: str = "C") -> Value:
        return self.ravel(order=order).copy()  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> Value:
        return numpy_method("transpose")(self, *(axes if len(axes) < 2 else [axes]))  # type: ignore[no-any-return]

    T: Value = property(numpy_method("transpose"))  # type: ignore[assignment]
    mT: Value = property(numpy_method("matrix_transpose"))  # type: ignore[assignment]  # noqa: N815
    size, real, imag = (property(numpy_method(name)) for name in ("size", "real", "imag"))
    sum, prod, mean, std, var = map(numpy_method, ("sum", "prod", "mean", "std", "var"))
    max, min, argmax, argmin = map(numpy_method, ("max", "min", "argmax", "argmin"))
    all, any, cumsum, cumprod = map(numpy_method, ("all", "any", "cumsum", "cumprod"))
    ravel, squeeze, swapaxes = map(numpy_method, ("ravel", "squeeze", "swapaxes"))
    take, repeat, nonzero, diagonal = map(numpy_method, ("take", "repeat", "nonzero", "diagonal"))
    clip, round, copy, conj, dot = map(numpy_method, ("clip", "round", "copy", "conj", "dot"))
    argsort, searchsorted, trace = map(numpy_method, ("argsort", "searchsorted", "trace"))

    __iadd__, __isub__ = update_method("add", "Add"), update_method("subtract", "Sub")
    __imul__, __itruediv__ = update_method("multiply", "Mul"), update_method("divide", "Div")
    __iand__, __ior__ = update_method("bitwise_and", "And"), update_method("bitwise_or", "Or")
    __ixor__, __imatmul__ = update_method("bitwise_xor", "Xor"), update_method("matmul")
    __ifloordiv__, __imod__, __ipow__ = map(update_method, ("floor_divide", "remainder", "power"))
    __ilshift__, __irshift__ = map(update_method, ("left_shift", "right_shift"))
    _equal = operator_method("equal", "Equal")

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
        self.builder.note_views([view := basic_index(self, indices), self])
        return view

    def __setitem__(self, *_: object) -> NoReturn:
        raise FerryError("a graph value can't change; use numpy.where, concatenate, pad or sort")

    sort = fill = __setitem__
    item = tolist = __contains__ = Symbolic._not_yet_known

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


class Truth(Value):
    """A comparison of sizes. As one of Python's, it counts as 0 or 1 beside such numbers."""


class SizeComparison(Truth):
    """`==` or `!=` on a size. For `if`, and for a tuple's `==`, it compares the size's name."""

    def __init__(self, result: Value, by_name: bool) -> None:
        super().__init__(result.builder, result.ir, result.value_type)
        self.constant, self._by_name = result.constant, bool(by_name)

    def __bool__(self) -> bool:
        return self._by_name


Operand: TypeAlias = Value | npt.ArrayLike
Index: TypeAlias = SupportsIndex | Value | Array | Sequence[Any] | slice | EllipsisType | None
