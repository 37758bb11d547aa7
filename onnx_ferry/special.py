"""Special functions, element by element, on arrays or graph values."""

from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Operand, Value

__all__ = ["copysign", "fmax", "fmin", "hypot"]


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
    for operand in operands:
        if isinstance(operand, Value):
            from onnx_ferry.graphs.building.arithmetic import apply_ufunc

            return apply_ufunc(operand.builder, name, *operands)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(getattr(np, name)(*operands))
    except (OverflowError, TypeError, ValueError) as error:
        raise FerryError(f"{name}: {error}") from None
