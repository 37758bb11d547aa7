"""Running an element-wise program on vectors, inside any kernel."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from onnx_ferry.ops.compiler.intrinsics import clamp, intrinsic, lanewise, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, boolean, i8, i32, i64, u8, u64, unsigned
from onnx_ferry.ops.compiler.values import (
    Value,
    as_value,
    concatenate,
    constant,
    select,
    shuffle,
)
from onnx_ferry.ops.kernels import elementary
from onnx_ferry.ops.kernels.programs import Program


def evaluate(program: Program, read: Callable[[int], Value | Pointer], lanes: int) -> list[Value]:
    """The program's results, as vectors of `lanes` elements that are ready to store.

    `read(index)` gives an operand when it is first needed: a vector, a scalar for every lane, or a
    pointer to a table. All are `in_memory` types. Byte tables are fastest with 32 lanes.
    """
    values: list[Any] = []
    for op, type, operands, number in program.steps:
        arguments = [values[index] for index in operands]
        if op == "literal":
            values.append(constant(number, type))
        elif op == "operand":
            value = read(int(number))
            values.append(value.view(type) if isinstance(value, Pointer) else value.to(type))
        elif op == "saturate":
            values.append(_saturated(program, values, operands[0], type))
        elif op in _CONVERSIONS:
            values.append(_CONVERSIONS[op](arguments[0], type))
        else:
            values.append(OPERATIONS[op](*arguments))
    return [values[i].to(in_memory(program.steps[i].type) * lanes) for i in program.results]


def in_memory(type: Type) -> Type:
    return u8 if type == boolean else type


def scalar(word: Pointer, type: Type) -> Value:
    """A "scalar" operand, from the parameter that holds its bits."""
    return word.view(in_memory(type))[0]


def _saturated(program: Program, values: list[Value], place: int, type: Type) -> Value:
    """Narrowing with saturation is one instruction, and a clamp is cheaper after it than before."""
    op, _, operands, _ = program.steps[place]
    if op in ("min", "max") and values[operands[1]].type.lanes == 1:
        return OPERATIONS[op](*(_saturated(program, values, index, type) for index in operands))
    least, largest = type.limits
    return clamp(values[place], max(least, values[place].type.limits[0]), largest).to(type)


def _truncate(x: Value, type: Type) -> Value:
    """What is out of range gives what the processor's own instruction does, as in onnxruntime."""
    if not target().is_x86:
        return intrinsic("fptosi.sat", type * x.type.lanes, x)
    return select(abs(x) < -float(type.limits[0]), x.to(type), type.limits[0])


def _scaled(x: Value, multiplier: Value, nudge: Value, places: Value) -> Value:
    """The low half of `(x * multiplier + nudge) >> places`, of int32s. `places` is under 32."""
    lanes = max(value.type.lanes for value in (x, multiplier, nudge, places))
    if lanes % 2:
        return ((x.to(i64) * multiplier.to(i64) + nudge.to(i64)) >> places.to(i64)).to(i32)
    # Widening multiplies take every other lane.
    width = min(lanes, max(target().vector_bytes // 4, 2))
    width = width if lanes % width == 0 else lanes
    parts = []
    for start in range(0, lanes, width):
        operands = [
            _alternate(as_value(value, i32 * lanes)[start : start + width], signed)
            for value, signed in ((x, True), (multiplier, True), (nudge, False), (places, False))
        ]
        (a, b), (m, n), (c, d), (down, up) = operands
        even, odd = (a * m + c).to(u64) >> down.to(u64), (b * n + d) << (32 - up)
        halves = [half.view(i32 * width) for half in (even, odd)]
        parts.append(shuffle(halves, [i + i % 2 * width for i in range(width)]))
    return concatenate(parts)


def _alternate(vector: Value, signed: bool) -> list[Value]:
    lanes = vector.type.lanes
    odd = shuffle([vector], [lane | 1 for lane in range(lanes)])
    words = [x.view(i64 * (lanes // 2)) for x in (vector, odd)]
    return [(x << 32) >> 32 if signed else x & 0xFFFFFFFF for x in words]


def _lookup(table: Pointer, index: Value) -> Value:
    element, lanes = table.element, index.type.lanes
    if lanes == 1:
        return table[index]
    width = 32 if lanes % 32 == 0 and target().has("avx2") else 16
    if element.size == index.type.element.size == 1 and lanes % 16 == 0 and target().has("ssse3"):
        parts = [_shuffled(table, index[i : i + width]) for i in range(0, lanes, width)]
        return concatenate(parts).view(element * lanes)
    if element.size >= 4:
        return table.gather(index.to(i32))
    words = table.gather(index.to(i32), i32)
    return words.to(unsigned(element.size)).view(element * lanes)


def _shuffled(table: Pointer, index: Value) -> Value:
    """A byte shuffle looks up 16 entries, and gives zero where the index's top bit is set."""
    type = i8 * index.type.lanes
    name = "x86.avx2.pshuf.b" if type.lanes == 32 else "x86.ssse3.pshuf.b.128"
    bits = index.view(type)

    def entries(row: int, picks: Value) -> Value:
        sixteen = (table.view(i8) + 16 * row).load(16)
        return intrinsic(name, type, concatenate([sixteen] * (type.lanes // 16)), picks)

    upper = bits ^ -128
    choices = [entries(row, bits) | entries(row + 8, upper) for row in range(8)]
    for bit in (4, 5, 6):
        is_set = (bits << 7 - bit) < 0
        choices = [select(is_set, b, a) for a, b in zip(choices[::2], choices[1::2], strict=True)]
    return choices[0]


def _larger(a: Value, b: Value) -> Value:
    return select(a < b, b, a) if a.type.kind == "f" else maximum(a, b)


def _smaller(a: Value, b: Value) -> Value:
    return select(b < a, b, a) if a.type.kind == "f" else minimum(a, b)


_CONVERSIONS: Final[dict[str, Callable[[Value, Type], Value]]] = {
    "cast": Value.to,
    "truncate": _truncate,
    "view": lambda x, type: x.view(type * x.type.lanes),
}

OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    **{op: getattr(operator, op) for op in "add sub mul neg abs xor lt le eq".split()},
    **{op: partial(lanewise, op) for op in ("floor", "ceil", "rint", "sqrt")},
    **{op: getattr(elementary, op) for op in ("exp", "flushed_exp", "log", "tanh", "erf")},
    "div": lambda a, b: a / b if a.type.kind == "f" else a // b,
    "rem": operator.mod,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "max": _larger,  # Of floats, the first if either is a NaN.
    "min": _smaller,
    "select": select,
    "scaled": _scaled,
    "lookup": _lookup,
}
