"""Element-wise arithmetic, comparison and logic."""

import functools
import itertools
import math
from typing import Final

import numpy as np

from onnx_ferry.converters.tosa.writer.elements import REMAINDER_KEY
from onnx_ferry.converters.tosa.writer.instructions import (
    Lowerings,
    elementwise,
    made_by,
    nan_mode,
    tosa,
)
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value

SELECT = Lowerings()

_NAMESAKES: Final = {
    **{name: name.upper() for name in "Abs Add Ceil Cos Equal Erf Exp Floor Greater".split()},
    **{name: name.upper() for name in "Log Sigmoid Sin Sub Tanh".split()},
    **{name: f"LOGICAL_{name.upper()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": f"BITWISE_{name.upper()}" for name in ("And", "Not", "Or", "Xor")},
    "GreaterOrEqual": "GREATER_EQUAL",
    "Where": "SELECT",
}
_ON_THE_WAY: Final = ("Add", "Clip", "Sub")
_ROUNDED_WITHIN: Final = 2
_MOST_FACTORS: Final = 64


@SELECT.add(*_NAMESAKES)
def namesake(node: Node) -> Value:
    return elementwise(_NAMESAKES[node.ir.op_type], *node.operands, dtype=node.output.dtype)


@SELECT.add("Max", "Min")
def extremum(node: Node) -> Value:
    pair = functools.partial(elementwise, f"{node.ir.op_type.upper()}IMUM", nan_mode=nan_mode(node))
    return functools.reduce(pair, node.operands)


@SELECT.add("Mul")
def multiply(node: Node) -> Value:
    return elementwise("MUL", *node.operands, extra=[np.zeros(1, np.int8)])


@SELECT.add("Neg")
def negate(node: Node) -> Value:
    zero = np.zeros(1, node.output.dtype)
    return tosa("NEGATE", node.operands[0], zero, zero)


@SELECT.add("Div")
def divide(node: Node) -> Value:
    op, (a, b) = node.op, node.operands
    if a.dtype not in FLOATS:
        return elementwise("INTDIV", a, b)
    inverse = op.Reciprocal(b)
    if node.number(a) == 1:
        return inverse
    quotient = a * inverse
    if not _is_rounded(node, _ROUNDED_WITHIN):
        return quotient
    corrected = quotient + _remainder(a, b, quotient) * inverse  # 41 * (1 / 41) is less than 1.
    return op.Where(op.IsNaN(corrected), quotient, corrected)


def _remainder(a: Value, b: Value, quotient: Value) -> Value:
    """`a - quotient * b`, unrounded, since products of halves are exact."""
    for first, second in itertools.product(_halves(quotient), _halves(b)):
        a -= first * second
    return a


def _is_rounded(node: Node, steps: int) -> bool:
    """Whether the result is about to become a whole number, so that its last bit counts."""
    return any(
        reader.op_type in ("Ceil", "Floor", "Round")
        or (reader.op_type == "Cast" and reader.output.dtype.kind in "iu")
        or (reader.op_type in _ON_THE_WAY and steps > 0 and _is_rounded(reader, steps - 1))
        for reader in node.readers(node.output)
    )


def _halves(x: Value) -> tuple[Value, Value]:
    """Two float32 of 12 bits each that add up to `x`."""
    spread = x * (2**12 + 1)
    high = spread - (spread - x)
    return high, x - high


@SELECT.add("Reciprocal")
def reciprocal(node: Node) -> Value:
    (x,) = node.operands
    inverse = made_by(x, "RECIPROCAL")
    return inverse[0] if inverse and made_by(inverse[0], "RSQRT") else tosa("RECIPROCAL", x)


@SELECT.add("Sqrt")
def square_root(node: Node) -> Value:
    return tosa("RECIPROCAL", tosa("RSQRT", node.operands[0]))


@SELECT.add("Pow")
def power(node: Node) -> Value:
    """TOSA's POW takes no negative base."""
    op, (x, y) = node.op, node.operands
    number = node.number(y)
    if number is not None and 1 <= abs(2 * number) <= _MOST_FACTORS and not (2 * number) % 1:
        base, count = (op.Sqrt(x), 2 * number) if number % 1 else (x, number)
        product = _repeated_product(base, int(abs(count)))
        return product if number > 0 else 1 / product
    if x.dtype not in FLOATS:
        raise FerryError(f"a power of {x.dtype} needs one small constant exponent")
    y = y.astype(x.dtype)
    if _is_positive(x):
        return elementwise("POW", x, y)
    magnitude = elementwise("POW", op.Abs(x), y) if _is_positive(y) else _any_power(op.Abs(x), y)
    half = y * 0.5
    signed = op.Where(op.Floor(half) == half, magnitude, -magnitude)
    return op.Where(x < 0, op.Where(op.Floor(y) == y, signed, math.nan), magnitude)


def _is_positive(x: Value) -> bool:
    return x.constant is not None and bool((x.constant > 0).all())


def _any_power(x: Value, y: Value) -> Value:
    """POW is unpredictable for 0 to a power that is not positive, and for what is not finite."""
    op = x.builder.op
    is_usual = (x > 0) & (x < math.inf) & (op.Abs(y) < math.inf)
    usual = elementwise("POW", op.Where(is_usual, x, 1), op.Where(is_usual, y, 1))
    return op.Where(is_usual | (y == 0) | (x == 1), usual, op.Exp(y * op.Log(x)))


def _repeated_product(x: Value, count: int) -> Value:
    if count == 1:
        return x
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


@SELECT.add("Mod")
def modulo(node: Node) -> Value:
    op, (a, b) = node.op, node.operands
    if a.dtype in FLOATS:
        rest = _float_remainder(a, b)
    else:
        rest = elementwise("SUB", a, a / b * b)
        divisors = [math.inf] if b.constant is None else b.constant.ravel().tolist()
        rest.ir.meta[REMAINDER_KEY] = max(map(abs, divisors))
    if node.attributes["fmod"]:
        return rest
    return op.Where((rest != 0) & op.Xor(rest < 0, b < 0), rest + b, rest)


def _float_remainder(a: Value, b: Value) -> Value:
    """C's fmod. Each round takes 22 bits off the quotient, and may leave a negative rest."""
    op = a.builder.op
    rest, size = op.Abs(a), op.Abs(b)
    for _ in range(2):
        rest = _remainder(rest, size, op.Round(rest * op.Reciprocal(size)))
    rest = op.Where(rest < 0, rest + size, rest)
    return op.Where(op.Abs(a) < size, a, op.Where(a < 0, -rest, rest))


def truncated(x: Value) -> Value:
    op = x.builder.op
    return op.Where(x < 0, op.Ceil(x), op.Floor(x))


@SELECT.add("Clip", "Relu")
def clamp(node: Node) -> Value:
    x, low, high = (*node.inputs, None, None)[:3]
    assert x is not None
    if node.op_type == "Relu":
        low = node.builder.constant(np.zeros((), x.dtype))
    is_float = x.dtype in FLOATS
    ends = (-math.inf, math.inf) if is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    least, most = (
        end if bound is None else node.number(bound)
        for bound, end in zip((low, high), ends, strict=True)
    )
    if (least, most) == ends and nan_mode(node) == "PROPAGATE":
        return x
    has_clamp = is_float or x.dtype.itemsize < 4
    if has_clamp and least is not None and most is not None and least <= most:
        min_val, max_val = (list(np.array(end, x.dtype).tobytes()) for end in (least, most))
        return tosa("CLAMP", x, min_val=min_val, max_val=max_val, nan_mode=nan_mode(node))
    if least != ends[0]:
        x = node.op.Max(x, low, nan=node.attributes.get("nan"))
    return x if most == ends[1] else node.op.Min(x, high, nan=node.attributes.get("nan"))
