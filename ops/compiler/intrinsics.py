"""Arithmetic beyond Python's operators, and any intrinsic of LLVM's by its name."""

from collections.abc import Callable
from functools import reduce

from onnx_ferry.ops.compiler.module import current_module
from onnx_ferry.ops.compiler.types import Type, i64
from onnx_ferry.ops.compiler.values import Index, Operand, Value, as_value, compute, unify


def intrinsic(name: str, result: Type, *arguments: Operand) -> Value:
    """Call `llvm.<name>`, such as "sqrt", with no suffix for its types."""
    operands = ", ".join(as_value(argument).typed for argument in arguments)
    return compute(result, f"call {result.llvm} @llvm.{name}({operands})")


def declared_intrinsic(name: str, result: Type, *arguments: Value) -> Value:
    """One of a processor's own, for `isa`: LLVM aborts on one that the target lacks.

    Their signatures change, and LLVM upgrades an old one that is declared.
    """
    types = ", ".join(value.type.llvm for value in arguments)
    current_module().declarations[name] = f"declare {result.llvm} @llvm.{name}({types})"
    return intrinsic(name, result, *arguments)


def lanewise(name: str, *operands: Operand) -> Value:
    """An `intrinsic` whose operands and result have one type, such as "floor" or "sadd.sat"."""
    values = unify(*operands)
    return intrinsic(name, values[0].type, *values)


def minimum(*operands: Operand) -> Value:
    """As NumPy's, a NaN wins. `select(a < b, a, b)` is faster on floats where that suffices."""
    values = unify(*operands)
    return reduce(lambda a, b: lanewise(_extreme("min", a.type), a, b), values)


def maximum(*operands: Operand) -> Value:
    values = unify(*operands)
    return reduce(lambda a, b: lanewise(_extreme("max", a.type), a, b), values)


def clamp(value: Operand, least: Operand, largest: Operand) -> Value:
    return minimum(maximum(value, least), largest)


def fma(a: Operand, b: Operand, addend: Operand) -> Value:
    """`a * b + addend`. Floats round once where the processor has the instruction, else twice."""
    x, y, z = unify(a, b, addend)
    return lanewise("fmuladd", x, y, z) if x.type.kind == "f" else x * y + z


def reduce_lanes(combine: Callable[[Value, Value], Value], vector: Value) -> Value:
    """Combine a vector's lanes in halves, the same way on every processor."""
    if (lanes := vector.type.lanes) == 1:
        return vector.get()
    half = lanes // 2
    total = reduce_lanes(combine, combine(vector[:half], vector[half : 2 * half]))
    return combine(total, vector[lanes - 1]) if lanes % 2 else total


def bit_length(value: Value) -> Value:
    """As `int.bit_length`, of the unsigned number with these bits."""
    return value.type.bits - intrinsic("ctlz", value.type, value, False)


def ceil_div(dividend: Index, divisor: Index) -> Value:
    """For a dividend from 0 up and a positive divisor."""
    return (as_value(dividend + divisor) - 1) // divisor


def wrapped(index: Value, size: Value) -> Value:
    """In int64, plus `size` if it is negative. A branch for that would be a coin toss."""
    return index.to(i64) + (index.to(i64) >> 63 & size)


def _extreme(which: str, type: Type) -> str:
    return {"f": f"{which}imum", "i": f"s{which}"}.get(type.kind, f"u{which}")
