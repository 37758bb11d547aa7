"""Integer arithmetic. ONNX's wraps around, and TOSA's is unpredictable once it leaves int32.

So a node is one instruction where its range allows, and otherwise a few that can't overflow.
An int64 is held in an int32. If its range doesn't fit, that still has the low bits right as long as
it is only added, multiplied or moved, which is enough for an index or a cast to fewer bits.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np

from onnx_ferry.converters.common.quantization import rescale
from onnx_ferry.converters.tosa.writer.instructions import (
    INT32,
    Lowerings,
    elementwise,
    is_int48,
    low_bits,
    require_int32,
    tosa,
)
from onnx_ferry.converters.tosa.writer.multipliers import from_bytes
from onnx_ferry.graphs.decompositions.formulas import truncated
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.range_analysis import range_of, term_count, unwrapped_range
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.graphs.types.ranges import assume
from onnx_ferry.graphs.types.tensor_type import FLOATS
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.rescale import Rescale

CHECK, FUSE, SELECT = Lowerings(), Lowerings(), Lowerings()

_CHOOSING: Final = ("Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Relu")
_MOVING: Final = {*RESHAPES, "Expand", "Gather", "Slice", "Transpose"}
_MOST_STEPS: Final = 8
_ALL: Final = INT32.low, INT32.high


def as_bytes(reader: Node, x: Value) -> tuple[Value, int] | None:
    """The int8 tensor and the zero point whose difference is the int32 `x`, if it is no more."""
    node = reader.producer(x)
    if x.dtype != np.int32 or node is None or node.op_type not in ("Cast", "Rescale", "Sub"):
        return None
    (source, *others), operator, zero = node.operands, node.operator, 0
    numbers = [int(number) for number in map(node.number, others) if number is not None]
    if len(numbers) < len(others):
        return None
    if isinstance(operator, Rescale):
        (multiplier, shift, bias), zero = numbers, operator.input_zero_point
        if multiplier != 2**shift or bias or operator.output_zero_point or operator.bounds != _ALL:
            return None
    elif numbers and (inner := as_bytes(node, source)):
        source, zero = inner[0], inner[1] + numbers[0]
    return (source, zero) if source.dtype == np.int8 and -128 <= zero <= 127 else None


@FUSE.add("Add", "Mul", "Sub")
def arithmetic_on_bytes(node: Node) -> Sequence[Value] | None:
    """An NPU reads the bytes themselves if a RESCALE widens each, and a CAST is a step."""
    found = {x: as_bytes(node, x) for x in node.operands}
    is_product = node.op_type == "Mul" and any(found.values())
    if not all(pair or (is_product and x.constant is not None) for x, pair in found.items()):
        return None
    widened = {
        x: rescale(pair[0], 1, 0, input_zero_point=pair[1]) if pair else from_bytes(x, [1])
        for x, pair in found.items()
    }
    return node.again(*map(widened.get, node.operands))


@FUSE.add(*_CHOOSING)
def clamp_of_wide_numbers(node: Node) -> Value | None:
    """What is clamped to int32 may as well have saturated before."""
    y = node.output
    if y.dtype != np.int64 or range_of(y) not in INT32 or _has_small_operands(node):
        return None
    saturated = _on_saturated(node, _MOST_STEPS)
    return None if saturated is None else assume(saturated, range_of(y))


def _on_saturated(node: Node, steps: int) -> Value | None:
    count = len(node.inputs) if node.op_type in ("Clip", "Max", "Min") else 1
    inputs = node.inputs
    for index, x in enumerate(inputs[:count]):
        if x is not None and range_of(x) not in INT32:
            inputs[index] = _saturated(node, x, steps)
            if inputs[index] is None:
                return None
    return node.again(*inputs)[0]


def _saturated(reader: Node, x: Value, steps: int) -> Value | None:
    if x.constant is not None:
        return x.builder.constant(x.constant.clip(INT32.low, INT32.high))
    if (node := reader.producer(x)) is None or not steps:
        return None
    if node.op_type == "Cast" and node.operands[0].dtype in FLOATS:
        whole = tosa("CAST", truncated(node.op, node.operands[0]), dtype=np.int32)
        return assume(whole, range_of(x).within(INT32)).astype(np.int64)
    return _on_saturated(node, steps - 1) if node.op_type in (*_CHOOSING, *_MOVING) else None


@CHECK.add("Abs", "ArgMax", "ArgMin", "Cast", "Div", "Equal", "Greater", "GreaterOrEqual")
@CHECK.add("Max", "Min", "Mod", "ReduceMax", "ReduceMin")
def needs_every_bit(node: Node) -> None:
    if node.op_type != "Cast" or node.output.dtype.kind not in "iu":
        for x in node.operands:
            if x.dtype == np.int64 and not is_int48(x):
                require_int32(range_of(x))


@SELECT.add("Add", "Sub")
def wrapping_sum(node: Node) -> Value | None:
    """Adding half of 2**32 flips the sign. That gives signs with which nothing overflows."""
    if _is_safe(node):
        return None
    op, (a, b) = node.op, (x.astype(np.int32) for x in node.operands)
    unlike = op.BitwiseXor(a, b if node.op_type == "Sub" else op.BitwiseNot(b))
    flip = op.BitwiseAnd(unlike, INT32.low)
    y = elementwise(node.ir.op_type.upper(), op.BitwiseXor(a, flip), b)
    return low_bits(op.BitwiseXor(y, flip), node.output.dtype)


@SELECT.add("Abs", "Neg")
def wrapping_negation(node: Node, x: Value) -> Value | None:
    """TOSA's product does wrap."""
    if _is_safe(node):
        return None
    x = x.astype(np.int32)
    y = x * -1 if node.op_type == "Neg" else node.op.Max(x, x * -1)
    return low_bits(y, node.output.dtype)


@SELECT.add("ReduceSum")
def sum_by_digits(node: Node, x: Value, *axes: Value, overflow: str = "") -> Value | None:
    """They are so short that their sums fit. onnxruntime's int32 saturates, by default."""
    if _is_safe(node):
        return None
    op, width, word = node.op, max(31 - term_count(node).bit_length(), 1), x.astype(np.int32)
    total = carry = high = node.builder.constant(np.int32(0))
    for place in range(0, 32, width):
        digits = elementwise("ARITHMETIC_RIGHT_SHIFT", word, node.builder.value(np.int32(place)))
        assume(digits, INT32 >> place)
        digits = op.BitwiseAnd(digits, 2**width - 1) if place + width < 32 else digits
        (part,) = node.again(digits, *axes)
        total = total + part * np.uint32(2**place).astype(np.int32) if place else part
        high, limit = part + carry, 2 ** (31 - place)
        carry = high / 2**width
    if x.dtype == np.int32 and overflow != "wrap":
        total = op.Where(high >= limit, INT32.high, op.Where(high < -limit, INT32.low, total))
    return low_bits(total, x.dtype)


@SELECT.add("Div")
def quotient(node: Node, a: Value, b: Value) -> Value | None:
    if a.dtype in FLOATS:
        return None
    if INT32.low not in range_of(a) or -1 not in range_of(b):
        return elementwise("INTDIV", a, b)
    return node.op.Where(b == -1, a * -1, elementwise("INTDIV", a, node.op.Where(b == -1, 1, b)))


@SELECT.add("Mod")
def remainder(node: Node, a: Value, b: Value, *, fmod: int) -> Value | None:
    op = node.op
    if a.dtype in FLOATS:
        return None
    divisor = op.Where(b == -1, 1, b) if -1 in range_of(b) else b
    rest = elementwise("SUB", a, elementwise("INTDIV", a, divisor) * divisor)
    assume(rest, range_of(a).remainder(range_of(b)))
    if fmod or min(range_of(a).low, range_of(b).low) >= 0:
        return rest
    return elementwise("ADD", rest, op.Where((rest != 0) & op.Xor(rest < 0, b < 0), b, 0))


def _has_small_operands(node: Node) -> bool:
    return all(range_of(x) in INT32 for x in node.operands)


def _is_safe(node: Node) -> bool:
    """The sums of int16 layers are left alone too, since TOSA has no arithmetic on them."""
    if node.output.dtype in FLOATS or any(map(is_int48, node.operands)):
        return True
    return _has_small_operands(node) and unwrapped_range(node) in INT32
