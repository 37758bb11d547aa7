"""Special functions, element by element, on arrays or graph values."""

from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Operand, Value
from onnx_ferry.ops.special.special_function import special_function

__all__ = ["copysign", "digamma", "erfinv", "fmax", "fmin", "hypot", "i0", "lgamma"]


def lgamma(x: Operand) -> Any:
    """`log(abs(gamma(x)))`, which is infinite at 0 and at the negative integers."""
    return special_function("lgamma", x)


def digamma(x: Operand) -> Any:
    """The derivative of `lgamma`. It is NaN at the negative integers."""
    return special_function("digamma", x)


def erfinv(x: Operand) -> Any:
    """The inverse of the error function, from -1 to 1."""
    return special_function("erfinv", x)


def i0(x: Operand) -> Any:
    """The modified Bessel function of the first kind and order 0."""
    return special_function("i0", x)


def hypot(a: Operand, b: Operand) -> Any:
    """`sqrt(a**2 + b**2)`, with no overflow or underflow on the way."""
    return _ufunc("hypot", a, b)


def copysign(a: Operand, b: Operand) -> Any:
    """The magnitude of `a` with the sign of `b`. In a graph, every NaN counts as positive."""
    return _ufunc("copysign", a, b)


def fmax(a: Operand, b: Operand) -> Any:
    """The larger, where a NaN loses to every number."""
    return _ufunc("fmax", a, b)


def fmin(a: Operand, b: Operand) -> Any:
    """The smaller, where a NaN loses to every number."""
    return _ufunc("fmin", a, b)


def _ufunc(name: str, *operands: Operand) -> Any:
    try:
        with np.errstate(all="ignore"):
            y = getattr(np, name)(*operands)
        return y if isinstance(y, Value) else np.asarray(y)
    except (OverflowError, TypeError, ValueError) as error:
        raise FerryError(f"{name}: {error}") from None
