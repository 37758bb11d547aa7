"""NumPy's element-wise functions. NumPy itself is asked which types each computes in."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.control import while_
from onnx_ferry.ops.compiler.functions import call_void
from onnx_ferry.ops.compiler.intrinsics import bit_length, lanewise, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import Type, boolean, f64, i64
from onnx_ferry.ops.compiler.values import Value, select, variable
from onnx_ferry.ops.kernels import elementary
from onnx_ferry.ops.user.translation import arrays, scalars, trigonometry
from onnx_ferry.ops.user.translation.arrays import elementwise
from onnx_ferry.ops.user.translation.kernel import kernel, leave_to_numpy
from onnx_ferry.ops.user.translation.objects import (
    PYTHON_KINDS,
    Kind,
    Lazy,
    Number,
    Shaped,
    Strided,
    UnsupportedError,
    kind_of,
    letter,
    numpy_kind,
    register,
)


def are_unlike_zeros(a: Value, b: Value) -> Value:
    bits = Type("i", a.type.bits)
    return (a == b) & (a.view(bits) != b.view(bits))


def _extreme(beats: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    if a.type.kind == "f":
        leave_to_numpy(are_unlike_zeros(a, b))
    return select(beats(a, b) | (a != a), a, b)


def _shift(direction: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    inside = (b >= 0) & (b < a.type.bits)
    fill = -(a < 0).to(a.type) if direction is operator.rshift else 0
    return select(inside, direction(a, select(inside, b, 0)), fill)


def _integer_power(a: Value, b: Value) -> Value:
    kernel().note(b >= 0, "ValueError: integers to negative integer powers are not allowed")
    result, square, rest = variable(1, a.type), variable(a), variable(b)
    with while_(lambda: rest > 0):
        result *= select(rest & 1 != 0, square, 1)
        square *= square
        rest >>= 1
    return result.get()


def _divider(divisor: Value) -> Callable[[Value], Value]:
    """`//` of many integers by one, as a product (Granlund and Montgomery, 1994)."""
    bits = divisor.type.bits
    word, wide = Type("u", bits), Type("u", 2 * bits)
    size = maximum(abs(divisor).to(word), 1)
    places = bit_length(size - 1)
    room = wide if bits < 64 else scalars.i256  # For 128 bits LLVM would call a compiler's library.
    factor = ((((1 << places.to(room)) - size.to(room)) << bits) // size.to(room) + 1).to(word)
    shifts = minimum(places, 1), maximum(places, 1) - 1
    sign, kept = -(divisor < 0).to(divisor.type), -(divisor != 0).to(word)

    def divide(a: Value) -> Value:
        """Of a negative number, the quotient is the complement of its complement's."""
        turned = (a ^ sign) - sign
        flip = -((turned & (a ^ sign)) < 0).to(word)  # The least integer, turned, is positive.
        dividend = turned.to(word) ^ flip
        high = (dividend.to(wide) * factor.to(wide) >> bits).to(word)
        quotient = (high + (dividend - high >> shifts[0])) >> shifts[1]
        return ((quotient ^ flip) & kept).to(a.type)

    return divide


def _whole(rounding: str, a: Value) -> Value:
    return lanewise(rounding, a) if a.type.kind == "f" else a


_maximum, _minimum = partial(_extreme, operator.gt), partial(_extreme, operator.lt)
_ORDERS: Final = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal
COMPARISONS: Final[dict[Any, Any]] = dict(zip(_ORDERS, scalars.COMPARISONS, strict=True))
_EXACT: Final[dict[Any, Callable[..., Value]]] = {
    **COMPARISONS,
    np.add: lambda a, b: a | b if a.type == boolean else a + b,
    np.multiply: lambda a, b: a & b if a.type == boolean else a * b,
    np.subtract: operator.sub,
    np.divide: operator.truediv,
    np.floor_divide: lambda a, b: scalars.floor_divmod(a, b)[0],
    np.remainder: lambda a, b: scalars.floor_divmod(a, b)[1],
    np.negative: operator.neg,
    np.positive: lambda a: a,
    np.absolute: lambda a: a if a.type == boolean else abs(a),
    np.fabs: abs,
    np.sign: lambda a: select(a != a, a, (a > 0).to(a.type) - (a < 0).to(a.type)),
    np.square: lambda a: a * a,
    np.reciprocal: lambda a: 1 / a,
    np.sqrt: partial(lanewise, "sqrt"),
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
    np.left_shift: partial(_shift, operator.lshift),
    np.right_shift: partial(_shift, operator.rshift),
    np.logical_and: lambda a, b: (a != 0) & (b != 0),
    np.logical_or: lambda a, b: (a != 0) | (b != 0),
    np.logical_xor: lambda a, b: (a != 0) ^ (b != 0),
    np.logical_not: lambda a: a == 0,
    np.isnan: lambda a: a != a,
    np.isinf: lambda a: abs(a.to(f64)) == math.inf,
    np.isfinite: lambda a: scalars.is_finite(a.to(f64)),
    **{getattr(np, name): partial(_whole, name) for name in ("floor", "ceil", "trunc", "rint")},
}
"""Every processor gives the same bits for these."""
_ELEMENTARY: Final[dict[Any, str]] = {
    getattr(np, name): name
    for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan "
    "asinh acosh atanh atan2 hypot cbrt pow".split()
}
"""With the C library's names. NumPy has other code for these on each kind of processor."""
_VECTORIZED: Final[dict[Any, Callable[..., Value]]] = {
    np.exp: elementary.exp,
    np.log: elementary.log,
    np.tanh: elementary.tanh,
    np.sin: trigonometry.sin,
    np.cos: trigonometry.cos,
}
UFUNCS: Final = (*_EXACT, *_ELEMENTARY)


def operand_type(x: Any) -> Any:
    """For `resolve_dtypes`, to which a Python number has no width."""
    kind = kind_of(x)
    return kind if kind is int or kind is float else np.dtype(kind)


def common_kind(*operands: Any) -> Kind:
    return numpy_kind(np.result_type(*(kind_of(x)(0) for x in operands)))


def apply(ufunc: np.ufunc, /, *operands: Any) -> Any:
    if len(operands) != ufunc.nin:
        raise UnsupportedError(f"{ufunc.__name__} with an output")
    if all(kind_of(x) in PYTHON_KINDS for x in operands):
        operands = tuple(map(scalars.numpy_number, operands))
    if ufunc in COMPARISONS and all(letter(kind_of(x)) in "iu" for x in operands):
        return _compare_integers(COMPARISONS[ufunc], *operands)
    *kinds, kind = map(numpy_kind, ufunc.resolve_dtypes((*map(operand_type, operands), None)))
    if ufunc is np.reciprocal and letter(kind) != "f":
        raise UnsupportedError("the reciprocal of integers")
    is_by_one = isinstance(operands[0], Shaped) and isinstance(operands[-1], Number)
    if ufunc is np.floor_divide and letter(kind) != "f" and is_by_one:
        divide = _divider(scalars.converted(operands[1], kind))
        return elementwise(divide, kind, operands[:1], [kind])
    if ufunc in _EXACT:
        return elementwise(_EXACT[ufunc], kind, operands, kinds)
    if letter(kind) != "f":
        return elementwise(_integer_power, kind, operands, kinds)
    if kernel().exact:
        return _numpys_loop(ufunc, kind, operands)
    vectorized = _VECTORIZED.get(ufunc) if kind is np.float32 else None
    function = vectorized or partial(scalars.c_math, _ELEMENTARY[ufunc])
    return elementwise(function, kind, operands, kinds)


def _compare_integers(relation: Callable[[Value, Value], Value], *operands: Any) -> Any:
    """By value, whatever their types."""
    numbers = [scalars.scalar(x).value if kind_of(x) is int else None for x in operands]

    def compare(*values: Value) -> Value:
        rest = iter(values)
        a, b = (next(rest) if x is None else x for x in numbers)
        bits = max(a.type.bits, b.type.bits)
        type = a.type if a.type == b.type else Type("i", 2 * bits)
        return relation(a.to(type), b.to(type))

    others = [x for x in operands if kind_of(x) is not int]
    return elementwise(compare, np.bool_, others, list(map(kind_of, others)))


def power(base: Any, exponent: Any) -> Any:
    """`**`, which takes shorter ways than `np.power`."""
    if "b" in (letter(kind_of(base)), letter(kind_of(exponent))):
        raise UnsupportedError("a power with a bool")
    kind = common_kind(base, exponent)
    if letter(kind) != "f":
        return apply(np.power, base, exponent)
    if not isinstance(base, Shaped) and not isinstance(exponent, Shaped):
        if kind in (kind_of(base), kind_of(exponent)):
            return elementwise(partial(scalars.c_math, "pow"), kind, (base, exponent), (kind, kind))
    elif kind_of(base) is kind and type(exponent) in (int, float) and exponent in (2, 0.5, -1):
        return apply({2: np.square, 0.5: np.sqrt, -1: np.reciprocal}[exponent], base)
    elif not isinstance(number := arrays.item(exponent), Shaped):
        value = scalars.converted(number, float)
        leave_to_numpy((value == 0.5) | (value == -1))  # Some releases take those ways here too.
    return apply(np.power, base, exponent)


def _numpys_loop(ufunc: np.ufunc, kind: Kind, operands: tuple[Any, ...]) -> Any:
    """Call the machine code that NumPy would."""
    for x in operands:
        if isinstance(x, Strided) and not x.dense:  # NumPy may turn to other code for these.
            leave_to_numpy(~arrays.every(stride >= 0 for stride in x.strides))
    operands = tuple(map(arrays.item, operands))
    whole = elementwise(lambda *values: values[0], kind, operands, [kind] * len(operands))
    type, count, numbers = register(kind), arrays.ONE, kernel().scratch("numbers", 3)
    target = (numbers + 2).view(type), 0
    if isinstance(whole, Shaped):
        count = arrays.product(whole.shape)
        is_fresh = len(operands) == 1 and isinstance(operands[0], Lazy)  # Then it runs in place.
        result = arrays.copy(whole) if is_fresh else arrays.empty(kind, whole.shape, whole.ordered)
        operands, target = (result,) if is_fresh else operands, (result.pointer, type.size)

    def place(index: int, x: Any) -> tuple[Pointer, int]:
        if not isinstance(x, Shaped):
            (slot := (numbers + index).view(type))[0] = scalars.converted(x, kind)
            return slot, 0
        if ufunc is np.power and index:  # It has shorter ways for a repeated exponent.
            leave_to_numpy((arrays.product(x.shape) != count) | (count == 1))
        source = arrays.stored(x) if x.kind is kind else arrays.copy(x, kind)
        return arrays.dense(arrays.broadcast(source, result.shape)).pointer, type.size

    places = [*map(place, range(2), operands), target]
    starts, steps, counts = (kernel().scratch(x, 3) for x in ("starts", "steps", "counts"))
    for index, (start, step) in enumerate(places):
        starts[index], steps[index] = start.word, step
    counts[0], code = count, np.dtype(kind).char
    if (key := (ufunc.__name__, f"{code * ufunc.nin}->{code}")) not in kernel().loops:
        kernel().loops.append(key)
    callee = kernel().call.pointer("callees", i64) + 2 * kernel().loops.index(key)
    call_void(Pointer.at(callee[0]), starts, counts, steps, callee[1])
    return result if isinstance(whole, Shaped) else Number(kind, target[0][0])


def where(condition: Any, a: Any, b: Any, /) -> Any:
    kind = common_kind(a, b)
    result = elementwise(select, kind, (condition, a, b), (np.bool_, kind, kind))
    return result if isinstance(result, Shaped) else arrays.stored(result)


def clip(a: Any, low: Any, high: Any, /) -> Any:
    limits = [(pick, x) for pick, x in ((_maximum, low), (_minimum, high)) if x is not None]
    result: Any = arrays.lazy(a)
    kind = common_kind(result, *(x for _, x in limits))
    if not limits:
        raise UnsupportedError("clip without a limit")
    for pick, x in limits:
        result = elementwise(pick, kind, (result, x), (kind, kind))
    return result


def rounded(a: Any, decimals: Any = 0) -> Any:
    if letter(kind_of(a)) != "f" or type(decimals) is not int or not 0 <= decimals <= 22:
        raise UnsupportedError("round, but of floats to a constant 0 to 22 decimals")
    if isinstance(a, Shaped) and not a.ordered:
        raise UnsupportedError("round of a transposed array")
    scale = float(10**decimals)
    return apply(np.divide, apply(np.rint, apply(np.multiply, a, scale)), scale)
