"""Complex results, such as a spectrum. onnxruntime has no such type, so each is two values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, Final, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.eager import xp
from onnx_ferry.graphs.numpy.dispatch import call, name_of
from onnx_ferry.graphs.symbolic import UnknownError
from onnx_ferry.graphs.types.tensor_type import DType, Shape
from onnx_ferry.graphs.value import Value

_LINEAR: Final = """
    broadcast_to concatenate copy cumsum diff expand_dims fftshift flip ifftshift matrix_transpose
    mean moveaxis ravel repeat reshape roll squeeze stack sum swapaxes take tile transpose
""".split()
"""These treat each part of their first argument alike."""


@dataclass(frozen=True, eq=False)
class Complex(NDArrayOperatorsMixin):
    """What `numpy.fft` gives for graph values."""

    real: Value
    imag: Value

    @property
    def dtype(self) -> DType:
        return np.result_type(self.real.dtype, np.complex64)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def ndim(self) -> int:
        return self.real.ndim

    def __getitem__(self, index: Any) -> Complex:
        return Complex(self.real[index], self.imag[index])

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    conjugate = conj

    def _each(self, method: str, *arguments: Any, **options: Any) -> Complex:
        return Complex(*(getattr(x, method)(*arguments, **options) for x in (self.real, self.imag)))

    reshape, transpose = partialmethod(_each, "reshape"), partialmethod(_each, "transpose")
    sum, mean = partialmethod(_each, "sum"), partialmethod(_each, "mean")
    T = property(lambda self: self.transpose())

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise UnknownError("a graph holds no complex numbers; take .real, .imag, abs or angle")

    __bool__ = __iter__ = __array__

    def _updated(self, ufunc: np.ufunc, other: Any) -> Any:
        builder, result = self.real.builder, ufunc(self, other)
        for part in (self.real, self.imag):
            builder.note_update(part)
        return result

    __iadd__, __isub__ = partialmethod(_updated, np.add), partialmethod(_updated, np.subtract)
    __imul__ = partialmethod(_updated, np.multiply)
    __itruediv__ = partialmethod(_updated, np.divide)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _UFUNCS:
            raise FerryError(f"{name_of(ufunc)}: complex graph values lack it, or its options")
        return _UFUNCS[ufunc](*inputs)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        first, *others = arguments
        if function.__name__ in _LINEAR:
            parts = (
                [*map(part, first)] if isinstance(first, (list, tuple)) else part(first)
                for part in (xp.real, xp.imag)
            )
            return Complex(*(function(x, *others, **options) for x in parts))
        if function in (np.real, np.imag):
            return getattr(self, function.__name__)
        if function is np.angle and not others and not options:
            return xp.arctan2(self.imag, self.real)
        if function.__module__ == "numpy.fft":
            return call(self.real, function, arguments, options)
        raise FerryError(f"{name_of(function)}: complex graph values lack it, or its options")


def _is_real(x: Any) -> bool:
    return not isinstance(x, Complex) and (isinstance(x, str) or not np.iscomplexobj(x))


def _by_parts(function: Callable[..., Any]) -> Callable[..., Complex]:
    return lambda *x: Complex(*(function(*map(part, x)) for part in (xp.real, xp.imag)))


def _product(times: Callable[[Any, Any], Value]) -> Callable[[Any, Any], Complex]:
    def compute(a: Any, b: Any) -> Complex:
        if _is_real(a):
            return Complex(times(a, b.real), times(a, b.imag))
        if _is_real(b):
            return Complex(times(a.real, b), times(a.imag, b))
        (p, q), (r, s) = ((xp.real(x), xp.imag(x)) for x in (a, b))
        return Complex(times(p, r) - times(q, s), times(p, s) + times(q, r))

    return compute


def _divide(a: Any, b: Any) -> Any:
    """By the divisor's length twice, since its square may leave the type."""
    if _is_real(b):
        return Complex(xp.divide(a.real, b), xp.divide(a.imag, b))
    return a * (b.conjugate() / (length := abs(b))) / length


_UFUNCS: Final[dict[Any, Callable[..., Any]]] = {
    **{ufunc: _by_parts(ufunc) for ufunc in (np.add, np.subtract, np.negative, np.positive)},
    np.multiply: _product(xp.multiply),
    np.matmul: _product(xp.matmul),
    np.divide: _divide,
    np.square: lambda z: z * z,
    np.conjugate: Complex.conj,
    np.absolute: lambda z: xp.hypot(z.real, z.imag),
}
