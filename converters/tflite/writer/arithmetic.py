"""Element-wise operators. Clamps and biases join the operator before them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.tflite.operands import CLAMPS
from onnx_ferry.converters.tflite.writer.instructions import INT32, Instruction, builtin
from onnx_ferry.converters.tflite.writer.layers import with_bias
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.arithmetic import fixed_power
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.lowerings import Lowerings
from onnx_ferry.graphs.rewriting.patterns import like
from onnx_ferry.graphs.rewriting.qdq import is_weight
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.tensor_type import FLOATS, STRING, TensorType
from onnx_ferry.graphs.value import Value

ARRANGE, SELECT = Lowerings(), Lowerings()

_ONE_TO_ONE: Final = {
    **{name: name.upper() for name in "Ceil Cos Equal Exp Floor Greater Less Log Mul".split()},
    **{name: name.upper() for name in "Round Sin Sqrt Sub Tanh".split()},
    "And": "LOGICAL_AND",
    "GreaterOrEqual": "GREATER_EQUAL",
    "HardSwish": "HARD_SWISH",
    "LessOrEqual": "LESS_EQUAL",
    "Or": "LOGICAL_OR",
    "PRelu": "PRELU",
    "Sigmoid": "LOGISTIC",
    "Where": "SELECT_V2",
    "Xor": "NOT_EQUAL",
}
_ACTIVATED: Final = """
    ADD AVERAGE_POOL_2D CONV_2D CONV_3D DEPTHWISE_CONV_2D DIV FULLY_CONNECTED MAX_POOL_2D MUL SUB
    TRANSPOSE_CONV
""".split()
_FUSED_CLAMPS: Final = {CLAMPS[name]: name for name in ("relu", "relu6", "relu_n1_to_1")}
_MOST_FACTORS: Final = 4


def _direct(node: Node, name: str, *operands: Value, **options: object) -> Value:
    return builtin(name, *(operands or node.operands), result=node.output.type, **options)


@SELECT.add(*_ONE_TO_ONE)
def one_to_one(node: Node) -> Value:
    return _direct(node, _ONE_TO_ONE[node.ir.op_type])


@ARRANGE.add("PRelu")
def check_slopes(node: Node, x: Value, slopes: Value) -> None:
    """onnxruntime broadcasts both operands, against the standard. The kernel fails to load."""
    sizes = zip(x.shape[::-1], slopes.shape[::-1], strict=False)
    if x.ndim < slopes.ndim or any(a == 1 != b and isinstance(b, int) for a, b in sizes):
        raise FerryError(f"its slopes, {slopes.type}, must broadcast to its input, {x.type}")


@SELECT.add("Add")
def add(node: Node, a: Value, b: Value) -> Value:
    for sums, bias in ((a, b), (b, a)):
        if sums.ndim >= bias.ndim and (y := with_bias(sums, bias)) is not None:
            return y
    return _direct(node, "ADD")


@SELECT.add("Div")
def divide(node: Node, a: Value, b: Value) -> Value:
    """A product is faster, and unlike a quotient it can be quantized."""
    if a.dtype == np.int64:
        return _long_quotient(a, b)
    if a.dtype not in FLOATS or b.constant is None:
        return _direct(node, "DIV")
    fractions, exponents = np.frexp(b.constant)
    is_exact = (abs(fractions) == 0.5).all() or _is_quantized(node)
    return (
        a * (1 / b)
        if is_exact and (abs(exponents) < 126).all() and fractions.all()
        else _direct(node, "DIV")
    )


def _is_quantized(node: Node) -> bool:
    """Then its last bit decides next to nothing."""
    return [reader.op_type for reader in node.readers(node.output)] == ["QuantizeLinear"]


def _long_quotient(a: Value, b: Value) -> Value:
    """No kernel divides int64. Each quotient of floats finds 22 more bits of an exact one."""
    op = a.builder.op
    if abs(range_of(a)).fits(INT32) and range_of(b).fits(INT32):
        return (a.astype(INT32) / b.astype(INT32)).astype(a.dtype)
    rest, parts = a - op.Mod(a, b, fmod=1), []
    for _ in range(3):
        parts.append(op.Round(rest.astype(np.float32) / b.astype(np.float32)).astype(a.dtype))
        rest -= parts[-1] * b
    return functools.reduce(op.Add, parts)


@SELECT.add("Mod")
def remainder(node: Node, a: Value, b: Value, *, fmod: int) -> Value:
    op = node.op
    if not fmod:
        return _direct(node, "FLOOR_MOD")
    if a.dtype in FLOATS:
        size = _direct(node, "FLOOR_MOD", abs(a), abs(b))
        return op.Where(a < 0, -size, size)
    floored = op.Mod(a, b)
    if range_of(a).low >= 0 and range_of(b).low >= 0:
        return floored
    return op.Where(((a < 0) ^ (b < 0)) & (floored != 0), floored - b, floored)


@SELECT.add("Max", "Min")
def extreme(node: Node, first: Value, *others: Value) -> Value:
    name = "MAXIMUM" if node.op_type == "Max" else "MINIMUM"
    if len(others) == 1:  # The kernel gives its second operand if either is a NaN.
        keeps_nan = node.attributes.get("nan") != "ignore"
        return _direct(node, name, *sorted(node.operands, key=lambda x: is_weight(x) != keeps_nan))
    return functools.reduce(node.op[node.ir.op_type], others, first)


@ARRANGE.add(*(like[name](like.Transpose("x").called("step"), ...) for name in ("Clip", "Relu")))
def beside_its_layer(node: Node, *, x: Value, step: Node) -> Sequence[Value]:
    return step.again(*node.again(x, *node.inputs[1:]))


@SELECT.add("Relu", "Clip")
def clamp(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if node.op_type == "Relu":
        low = node.builder.constant(np.zeros((), x.dtype))
    bounds = node.number(low, -math.inf), node.number(high, math.inf)
    if x.dtype in FLOATS and bounds in _FUSED_CLAMPS:
        activation = _FUSED_CLAMPS[bounds]
        before = Instruction.giving_only(x, *_ACTIVATED)
        if before is None or before.activation != "none":
            return builtin(activation.upper(), x)
        return before.again(*before.inputs, activation=activation)
    x = x if low is None or bounds[0] == -math.inf else node.op.Max(x, low)
    return x if high is None or bounds[1] == math.inf else node.op.Min(x, high)


@ARRANGE.add("HardSigmoid")
def hard_sigmoid(node: Node, x: Value, *, alpha: float, beta: float) -> Value:
    """Six times as large, its clamp is one that an ADD takes."""
    slope = np.float32(alpha) * np.float32(6)
    return node.op.Clip((x if slope == 1 else x * slope) + beta * 6, 0, 6) * (1 / 6)


@ARRANGE.add("Pow")
def power(node: Node, x: Value, exponent: Value) -> Value | None:
    number = node.number(exponent)
    if number in range(1, _MOST_FACTORS + 1):
        return fixed_power(x, int(number or 0))
    if x.dtype not in FLOATS and exponent.dtype not in FLOATS:
        return (x.astype(np.int64) ** exponent.astype(np.int64)).astype(x.dtype)
    if x.dtype == exponent.dtype or np.float64 in (x.dtype, exponent.dtype):
        return None
    return node.op.Pow(x.astype(np.float32), exponent.astype(np.float32)).astype(x.dtype)


@SELECT.add("Pow")
def float_power(node: Node, x: Value, exponent: Value) -> Value:
    if not x.dtype == exponent.dtype == np.float32:
        raise FerryError(f"TensorFlow Lite has no power of {x.dtype} to {exponent.dtype}")
    return _direct(node, "POW")


@SELECT.add("Reciprocal")
def reciprocal(node: Node, x: Value) -> Value:
    return 1 / x


@SELECT.add("Abs")
def magnitude(node: Node, x: Value) -> Value:
    return builtin("ABS", x) if x.dtype in FLOATS else node.op.Max(x, -x)


@SELECT.add("Neg")
def negative(node: Node, x: Value) -> Value:
    return builtin("NEG", x)


@SELECT.add("Not")
def negation(node: Node, x: Value) -> Value:
    equal = Instruction.giving_only(x, "EQUAL")
    return _direct(node, "NOT_EQUAL", *equal.inputs) if equal else builtin("LOGICAL_NOT", x)


@ARRANGE.add("Elu")
def elu(node: Node, x: Value, *, alpha: float) -> Value | None:
    return None if alpha == 1 else node.op.Where(x < 0, node.op.Elu(x, alpha=1) * alpha, x)


@SELECT.add("Elu")
def plain_elu(node: Node, x: Value) -> Value:
    return builtin("ELU", x)


@SELECT.add("Gelu")
def gelu(node: Node, x: Value, *, approximate: str) -> Value:
    return builtin("GELU", x, approximate=approximate == "tanh")


@SELECT.add("LeakyRelu")
def leaky_relu(node: Node, x: Value, *, alpha: float) -> Value:
    return builtin("LEAKY_RELU", x, alpha=alpha)


@SELECT.add("Cast")
def cast(node: Node, x: Value) -> Value:
    dtype = node.output.dtype
    for item in (x.dtype, dtype):
        if item in (STRING, np.uint64) or not (item.kind in "biu" or item in FLOATS):
            raise FerryError(f"TensorFlow Lite can't cast {x.type} to {node.output.type}")
    return x if x.dtype == dtype else _direct(node, "CAST")


def _and(a: Value, b: Value) -> Value:
    """Half the sum is the bits that both have, and half of those in which they differ."""
    op = a.builder.op
    a_half, b_half, different = (_halved(x) for x in (a, b, op.BitwiseXor(a, b)))
    return a_half + b_half + op.Mod(a, 2) * op.Mod(b, 2) - different


def _halved(x: Value) -> Value:
    return builtin("RIGHT_SHIFT", x, np.int32(1))


def _xor(a: Value, b: Value) -> Value:
    return builtin("BITWISE_XOR", a, b, result=(a + b).type)


_ON_WORDS: Final[dict[str, Callable[..., Value]]] = {
    "BitwiseAnd": _and,
    "BitwiseNot": lambda x: -1 - x,
    "BitwiseOr": lambda a, b: _xor(a, b) + _and(a, b),
    "BitwiseXor": _xor,
}


@SELECT.add(*_ON_WORDS)
def bitwise(node: Node, *operands: Value) -> Value:
    function, result = _ON_WORDS[node.ir.op_type], node.output.type
    if result.dtype.itemsize <= 4:
        return function(*(x.astype(INT32) for x in operands)).astype(result.dtype)
    return builtin("BITCAST", function(*map(words, operands)), result=result)


def words(x: Value) -> Value:
    """64-bit integers as their low and their high int32, along a new last axis."""
    return builtin("BITCAST", x, result=TensorType(INT32, (*x.shape, 2)))


@SELECT.add("BitShift")
def shift(node: Node, x: Value, places: Value, *, direction: str) -> Value:
    """By the type's width or more, every bit is gone."""
    op, width = node.op, 8 * x.dtype.itemsize
    if width > 32:
        raise FerryError(f"TensorFlow Lite shifts at most 32 bits, not {x.dtype}")
    count = op.Min(places.astype(np.int64), width)
    if direction == "LEFT":
        return (x.astype(np.int64) * op.Gather(2 ** np.arange(33), count)).astype(x.dtype)
    y = _direct(node, "RIGHT_SHIFT")
    return y if x.dtype.kind == "i" else y * (count < width).astype(x.dtype)
