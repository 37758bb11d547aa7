"""The ways in which exporters write the same arithmetic."""

import numpy as np

from onnx_ferry.graphs.rewriting.patterns import Operand, Pattern, about, extreme, like
from onnx_ferry.graphs.value import Value

# TOSA has no Relu, and its exporters clamp to the ends of the type.
LARGEST, LEAST = extreme(+1), extreme(-1)


def rectified(x: Operand) -> Pattern:
    return like.Relu(x) | like.Clip(x, 0, LARGEST, nan=None)


def product(a: Operand, b: Operand, c: Operand) -> Pattern:
    """Three factors, in any order."""
    mul = like.Mul
    return mul(mul(a, b), c) | mul(mul(a, c), b) | mul(mul(b, c), a)


def quotient(a: Operand, b: Operand) -> Pattern:
    return like.Div(a, b) | like.Mul(a, like.Reciprocal(b))


def over(a: Operand, number: float) -> Pattern:
    return like.Div(a, about(number)) | like.Mul(a, about(1 / number))


def square(x: Operand) -> Pattern:
    return like.Mul(x, x) | like.Pow(x, 2)


def is_wide_float(x: Value) -> bool:
    """In 16 bits, the steps between the nodes round and overflow far too much to be left out."""
    return x.dtype in (np.float32, np.float64)
