"""Running an element-wise program on vectors, inside any kernel."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from onnx_ferry.ops.compiler.intrinsics import lanewise, maximum, minimum
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.processor import target
from onnx_ferry.ops.compiler.types import Type, boolean, u8
from onnx_ferry.ops.compiler.values import Value, constant, select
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
    return target().isa.saturate(values[place], type)


def _larger(a: Value, b: Value) -> Value:
    return select(a < b, b, a) if a.type.kind == "f" else maximum(a, b)


def _smaller(a: Value, b: Value) -> Value:
    return select(b < a, b, a) if a.type.kind == "f" else minimum(a, b)


_CONVERSIONS: Final[dict[str, Callable[[Value, Type], Value]]] = {
    "cast": Value.to,
    "truncate": lambda x, type: target().isa.truncate(x, type),
    "view": lambda x, type: x.view(type * x.type.lanes),
}

OPERATIONS: Final[dict[str, Callable[..., Value]]] = {
    **{op: getattr(operator, op) for op in "add sub mul neg abs xor lt le eq".split()},
    **{op: partial(lanewise, op) for op in ("floor", "ceil", "rint", "sqrt")},
    **{op: getattr(elementary, op) for op in "exp flushed_exp decay log sin cos tanh erf".split()},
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
    "scaled": lambda *operands: target().isa.multiply_shift(*operands),
    "high": lambda x, y: target().isa.multiply_high(x, y, rounds=False),
    "rounded_high": lambda x, y: target().isa.multiply_high(x, y, rounds=True),
    "lookup": lambda table, index: target().isa.look_up(table, index),
}
