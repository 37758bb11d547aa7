"""Conversions between kinds of numbers, and the arithmetic of Python's own."""

import math
import operator
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import otherwise, when
from onnx_ferry.ops.compiler.functions import call_c, external
from onnx_ferry.ops.compiler.intrinsics import lanewise, maximum, minimum
from onnx_ferry.ops.compiler.types import Type, boolean, f32, f64, i64, u64
from onnx_ferry.ops.compiler.values import Value, as_value, constant, select, variable
from onnx_ferry.ops.user.translation.kernel import kernel, require
from onnx_ferry.ops.user.translation.objects import (
    PYTHON_KINDS,
    Kind,
    Number,
    UnsupportedError,
    described,
    is_number,
    kind_of,
    letter,
    numpy_kind,
    register,
)

i128, i256 = Type("i", 128), Type("i", 256)
COMPARISONS: Final = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_BITWISE: Final = (operator.and_, operator.or_, operator.xor)
_TOO_LARGE: Final = "OverflowError: an integer is too large"
_BY_ZERO: Final = "ZeroDivisionError: division by zero"


def scalar(x: Any) -> Number:
    if not is_number(x):
        raise UnsupportedError(f"{described(x)} in place of a number")
    if isinstance(x, Number):
        return x
    if (kind := kind_of(x)) is not int:
        return Number(kind, constant(x if kind in PYTHON_KINDS else x.item(), register(kind)))
    for type in (i64, i128, i256):
        if type.limits[0] <= x <= type.limits[1]:
            return Number(int, constant(x, type))
    raise UnsupportedError("an integer of over 255 bits")


def fits(value: Value, type: Type) -> Value:
    least, largest = zip(type.limits, value.type.limits, strict=True)
    return (value >= max(least)) & (value <= min(largest))


def narrowed(value: Value, type: Type) -> Value:
    if value.type != type:
        require(fits(value, type), _TOO_LARGE)
    return value.to(type)


def as_index(x: Any) -> Value:
    if letter(kind_of(x)) not in "iu":
        raise UnsupportedError(f"{described(x)} in place of an integer")
    return narrowed(scalar(x).value, i64)


def cast(value: Value, kind: Kind) -> Value:
    """As `astype`."""
    type = register(kind)
    if value.type.kind == "f" and type.kind in "iu":
        whole, (least, largest) = lanewise("trunc", value), type.limits
        inside = (whole >= float(least)) & (whole < float(largest + 1))
        kernel().note(inside, f"ValueError: a float does not fit {np.dtype(kind)}")
    return value.to(type)


def converted(x: Any, kind: Kind) -> Value:
    """As `kind(x)`, where a Python integer must fit."""
    number, type = scalar(x), register(kind)
    if number.kind is not int:
        return cast(number.value, kind)
    if type.kind == "f":  # NumPy rounds to float32 by way of float64 in some places only.
        return _float(x, exactly=type == f32).to(type)
    return narrowed(number.value, i64 if type == boolean else type).to(type)


def numpy_number(x: Any) -> Number:
    """In the type that NumPy gives it when it stands alone."""
    kind = numpy_kind(kind_of(x))
    return Number(kind, converted(x, kind))


def element(x: Any, kind: Kind) -> Value:
    """As in `array[i] = x`, where any integer must fit a signed type."""
    if letter(kind) == "i" and letter(kind_of(x)) in "iu":
        return narrowed(scalar(x).value, register(kind))
    return converted(x, kind)


def to_int(x: Any, rounding: str = "trunc") -> Number:
    value = scalar(x).value
    if value.type.kind == "f":
        return Number(int, cast(lanewise(rounding, value), np.int64))
    is_wide = value.type == u64 or value.type.bits > 64
    return Number(int, value.to(Type("i", max(value.type.bits, 128)) if is_wide else i64))


def to_float(x: Any) -> Number:
    return Number(float, converted(x, float))


def _float(x: Any, exactly: bool) -> Value:
    if not isinstance(x, Number):
        require(not exactly or float(x) == x, _TOO_LARGE)
        return as_value(float(x))
    if exactly and x.kind is int:
        require((x.value >= -(2**53)) & (x.value <= 2**53), _TOO_LARGE)
    if x.value.type.bits <= 64:
        return x.value.to(f64)
    require(fits(x.value, i64) | fits(x.value, u64), _TOO_LARGE)
    return select(x.value < 0, x.value.to(i64).to(f64), x.value.to(u64).to(f64))


def floor_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """NumPy's `divmod`, which is Python's unless `b` is zero or the quotient overflows."""
    if a.type.kind == "f":
        rest = c_math("fmod", a, b)
        moves = (rest != 0) & ((b < 0) ^ (rest < 0))
        exact = select(moves, (a - rest) / b - 1, (a - rest) / b)
        whole = lanewise("floor", exact)
        whole = select(exact - whole > 0.5, whole + 1, whole)
        whole = select(exact == 0, lanewise("copysign", 0.0, a / b), whole)
        rest = select(rest == 0, lanewise("copysign", 0.0, b), select(moves, rest + b, rest))
        return select(b == 0, a / b, whole), rest
    negates = b == -1 if a.type.kind == "i" else as_value(False)
    whole, rest = divmod(a, select((b == 0) | negates, 1, b))
    moves = (rest != 0) & ((b < 0) ^ (rest < 0))
    whole = select(b == 0, 0, select(negates, -a, whole - moves.to(a.type)))
    return whole, select(moves, rest + b, rest)


def c_math(name: str, *arguments: Value) -> Value:
    type = arguments[0].type
    return call_c(external(name + "f" * (type == f32)), *arguments, result=type)


def is_finite(value: Value) -> Value:
    return abs(value) < math.inf


def math_function(name: str, *arguments: Any) -> Number:
    """One for which Python calls the C library's, and raises at a pole or outside the domain."""
    values = [to_float(x).value for x in arguments]
    result = lanewise(name, *values) if name == "sqrt" else c_math(name, *values)
    is_passed_on = select(result != result, values[0] != values[0], result == values[0])
    require(is_finite(result) | is_passed_on, "ValueError: math domain or range error")
    return Number(float, result)


def python_operation(function: Callable[..., Any], *operands: Any) -> Number:
    """One of `operator`'s functions, on Python's own numbers."""
    kinds = set(map(kind_of, operands))
    if function is operator.pow:
        return math_function("pow", *operands)
    if float in kinds or function is operator.truediv:
        return _float_operation(function, kinds, *operands)
    if kinds == {bool} and function in _BITWISE:
        return Number(bool, function(*(scalar(x).value for x in operands)))
    if len(operands) == 2:
        return _int_operation(function, *operands)
    value = to_int(*operands).value
    if function in (operator.neg, operator.abs):
        require(value != value.type.limits[0], _TOO_LARGE)
    return Number(int, value if function is operator.pos else function(value))


def _float_operation(function: Callable[..., Any], kinds: set[Kind], *operands: Any) -> Number:
    # Python compares an integer with a float, and divides two integers, without rounding them.
    last = operands[-1]
    is_scaling = type(last) is int and last.bit_count() == 1
    exactly = function in COMPARISONS or not (float in kinds or is_scaling)
    values = [_float(x, exactly) for x in operands]
    if function in (operator.truediv, operator.floordiv, operator.mod):
        require(values[1] != 0, _BY_ZERO)
    if function in (operator.floordiv, operator.mod):
        return Number(float, floor_divmod(*values)[function is operator.mod])
    result = values[0] if function is operator.pos else function(*values)
    return Number(bool if function in COMPARISONS else float, result)


def _int_operation(function: Callable[..., Any], left: Any, right: Any) -> Number:
    a, b = to_int(left).value, to_int(right).value
    common = Type("i", max(a.type.bits, b.type.bits))
    if function in COMPARISONS:
        return Number(bool, function(a.to(common), b.to(common)))
    if function in (minimum, maximum):
        return Number(int, function(a.to(common), b.to(common)))
    if function in _BITWISE:
        masks = [scalar(x).value.type for x in (left, right) if type(x) is int and x >= 0]
        result = function(a.to(common), b.to(common))
        return Number(int, result.to(masks[0]) if masks and function is operator.and_ else result)
    if function in (operator.lshift, operator.rshift):
        require(b >= 0, "ValueError: negative shift count")
        if function is operator.rshift:
            return Number(int, a >> minimum(b, a.type.bits - 1).to(a.type))
        require(b <= 128, _TOO_LARGE)
        return Number(int, bounded(a).to(i256) << b.to(i256))
    if function in (operator.floordiv, operator.mod):
        return Number(int, _divided(a, b, function))
    a, b = bounded(a), bounded(b)
    result = function(*(x.to(i128 if common == i64 else i256) for x in (a, b)))
    # A counter stays in one register, while a hash's product may take four.
    is_counting = common == i64 and function is not operator.mul
    return Number(int, narrowed(result, i64) if is_counting else result)


def bounded(value: Value) -> Value:
    """A Python integer in the most bits that a variable keeps."""
    return narrowed(value, i128) if value.type == i256 else value


def _divided(a: Value, b: Value, function: Callable[..., Any]) -> Value:
    require(b != 0, _BY_ZERO)
    require((b != -1) | (a != a.type.limits[0]), _TOO_LARGE)
    is_rest = function is operator.mod
    if a.type == b.type == i64:
        return floor_divmod(a, b)[is_rest]
    result = variable(0, (b if is_rest else a).type)
    with when(fits(a, Type("i", 63)) & fits(b, i64)):
        result.set(floor_divmod(a.to(i64), b.to(i64))[is_rest].to(result.type))
    with otherwise():  # LLVM spells this out, while for 128 bits it calls a compiler's library.
        result.set(floor_divmod(a.to(i256), b.to(i256))[is_rest].to(result.type))
    return result.get()
