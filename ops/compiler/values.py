"""Numbers that exist only when the kernel runs. An operator on them writes an instruction.

Operands must have one element type, which a Python number adopts; a scalar spreads over a vector's
lanes. Integers wrap around, and floats follow IEEE 754, with nothing fused or reordered.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

import numpy as np

from onnx_ferry.ops.compiler.module import Lifetime, current_function
from onnx_ferry.ops.compiler.types import Type, boolean, f64, i32, i64

_Operator: TypeAlias = Callable[["Value", "Operand"], "Value"]


def _arithmetic(**opcodes: str) -> tuple[_Operator, _Operator, _Operator]:
    """`a + b`, its reflection and `a += b`, given the opcode for each kind of type."""

    def apply(left: Operand, right: Operand) -> Value:
        a, b = unify(left, right)
        if a.type.kind not in opcodes:
            raise TypeError(f"{a.type} has no {'/'.join(sorted({*opcodes.values()}))}")
        return compute(a.type, f"{opcodes[a.type.kind]} {a.typed}, {b.name}")

    return apply, lambda a, b: apply(b, a), lambda a, b: a._updated(apply(a, b))


def _comparison(relation: str) -> _Operator:
    def apply(left: Value, right: Operand) -> Value:
        a, b = unify(left, right)
        if a.type.kind == "f":
            opcode = "fcmp u" if relation == "ne" else "fcmp o"  # NaN differs from everything.
        else:
            order = "s" if a.type.kind == "i" else "u"
            opcode = "icmp " + order * (relation not in ("eq", "ne"))
        return compute(boolean * a.type.lanes, f"{opcode}{relation} {a.typed}, {b.name}")

    return apply


class Value:
    """A scalar or a vector. `//` and `%` round toward zero, and their divisor must not be zero. A
    shift must be by less than the width; `>>` follows the type's sign."""

    def __init__(self, type: Type, name: str, scope: Lifetime | None = None) -> None:
        self.type, self._name, self._scope = type, name, scope

    @property
    def name(self) -> str:
        """How an instruction at this point of the program refers to the value."""
        function = current_function()
        if self._scope is None:
            return self._name
        if not self._scope.open:
            raise TypeError("a value is used after its loop or branch; keep it in a variable")
        if self._scope.function is function:
            return self._read()
        if function.capture is None:
            raise TypeError("a function uses a value of its caller's; pass it as an argument")
        return function.capture(self)

    @property
    def typed(self) -> str:
        return f"{self.type.llvm} {self.name}"

    def get(self) -> Value:
        """The value as it is now, which a later `set` won't change."""
        return self

    def set(self, new: Operand) -> None:
        raise TypeError("only a variable can be set")

    def to(self, type: Type) -> Value:
        """Convert each lane as C does. A float that no integer can hold gives any number."""
        old, new = self.type, type.element * self.type.lanes
        if new.kind == "b" and old.kind != "b":
            result = self != 0
        elif old.llvm == new.llvm:
            result = self.view(new)
        else:
            result = compute(new, f"{_cast_opcode(old, new)} {self.typed} to {new.llvm}")
        if old.kind == "f" and new.kind in "iu":
            result = compute(new, f"freeze {result.typed}")
        return result if type.lanes == 1 else as_value(result, type)

    def view(self, type: Type) -> Value:
        """The same bits as another type of the same size."""
        return compute(type, f"bitcast {self.typed} to {type.llvm}")

    def __getitem__(self, lanes: int | Value | slice) -> Value:
        if isinstance(lanes, slice):
            return shuffle([self], range(self.type.lanes)[lanes])
        return compute(self.type.element, f"extractelement {self.typed}, {as_value(lanes).typed}")

    __add__, __radd__, __iadd__ = _arithmetic(i="add", u="add", f="fadd")
    __sub__, __rsub__, __isub__ = _arithmetic(i="sub", u="sub", f="fsub")
    __mul__, __rmul__, __imul__ = _arithmetic(i="mul", u="mul", f="fmul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(f="fdiv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(i="sdiv", u="udiv")
    __mod__, __rmod__, __imod__ = _arithmetic(i="srem", u="urem")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(i="shl", u="shl")
    __rshift__, __rrshift__, __irshift__ = _arithmetic(i="ashr", u="lshr")
    __and__, __rand__, __iand__ = _arithmetic(i="and", u="and", b="and")
    __or__, __ror__, __ior__ = _arithmetic(i="or", u="or", b="or")
    __xor__, __rxor__, __ixor__ = _arithmetic(i="xor", u="xor", b="xor")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __array_ufunc__ = None  # NumPy's scalars then leave `np.float32(2) * value` to us.

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _comparison("eq")(self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return _comparison("ne")(self, other)

    def __divmod__(self, other: Operand) -> tuple[Value, Value]:
        return self // other, self % other

    def __neg__(self) -> Value:
        return compute(self.type, f"fneg {self.typed}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (-1 if self.type.kind == "i" else self.type.limits[1])

    def __abs__(self) -> Value:
        if self.type.kind == "f":
            return compute(self.type, f"call {self.type.llvm} @llvm.fabs({self.typed})")
        return select(self < 0, -self, self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a staged value has no truth yet; use when, select, & or |")

    __iter__ = None  # Python would otherwise index the lanes for ever.

    def _read(self) -> str:
        return self._name

    def _updated(self, new: Value) -> Value:
        if self._scope is not current_function().scopes[-1]:
            raise TypeError("a value from outside this loop or branch can't change; use a variable")
        return new


Operand: TypeAlias = Value | int | float
Index: TypeAlias = Value | int


class _Variable(Value):
    def get(self) -> Value:
        return Value(self.type, self.name, current_function().scopes[-1])

    def set(self, new: Operand) -> None:
        if self._scope is None or self._scope.function is not current_function():
            raise TypeError("a task can read a variable of its caller's, but not set it")
        current_function().emit(f"store {as_value(new, self.type).typed}, ptr {self._name}")

    def _read(self) -> str:
        return current_function().compute(f"load {self.type.llvm}, ptr {self._name}")

    def _updated(self, new: Value) -> Value:
        self.set(new)
        return self


def variable(initial: Operand, type: Type | None = None) -> Value:
    """A value that `set`, `+=` and the like change, across loops and branches, in a register."""
    first, function = as_value(initial, type), current_function()
    slot = function.compute(f"alloca {first.type.llvm}", in_prologue=True)
    result = _Variable(first.type, slot, function.scopes[-1])
    result.set(first)
    return result


def compute(type: Type, instruction: str) -> Value:
    function = current_function()
    return Value(type, function.compute(instruction), function.scopes[-1])


def constant(numbers: float | Sequence[float], type: Type) -> Value:
    """One number in every lane, or a number for each."""
    if not isinstance(numbers, Sequence):
        text = _literal(numbers, type)
        return Value(type, f"splat ({type.element.llvm} {text})" if type.lanes > 1 else text)
    if len(numbers) == 1:
        return constant(numbers[0], type)
    lanes = ", ".join(f"{type.element.llvm} {_literal(number, type)}" for number in numbers)
    return Value(type.element * len(numbers), f"<{lanes}>")


def as_value(operand: Operand, type: Type | None = None) -> Value:
    """`operand` as a `type`, with no conversion. Python's numbers default to 64 bits."""
    if not isinstance(operand, Value):
        default = boolean if isinstance(operand, bool) else i64
        return constant(operand, type or (f64 if isinstance(operand, float) else default))
    if type is None or operand.type == type:
        return operand
    if operand.type != type.element:
        raise TypeError(f"expected {type}, got {operand.type}; convert it with `to`")
    return shuffle([operand], [0] * type.lanes)


def unify(*operands: Operand) -> list[Value]:
    """The operands in their one type."""
    types = [x.type for x in operands if isinstance(x, Value)] or [as_value(operands[0]).type]
    widest = max(types, key=lambda type: type.lanes)
    return [as_value(operand, widest) for operand in operands]


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Lane by lane, and with no branch: both sides are computed."""
    a, b = unify(if_true, if_false)
    type = a.type.element * max(a.type.lanes, condition.type.lanes)
    operands = ", ".join(x.typed for x in (condition, as_value(a, type), as_value(b, type)))
    return compute(type, f"select {operands}, !unpredictable !{{}}")


def shuffle(vectors: Sequence[Value], picks: Sequence[int]) -> Value:
    """The lanes `picks` of `vectors`, which have one type and are counted end to end."""
    element, lanes = vectors[0].type.element, vectors[0].type.lanes
    if not all(0 <= pick < lanes * len(vectors) for pick in picks):
        raise TypeError(f"{len(vectors)} of {vectors[0].type} have no lanes {[*picks]}")
    if len(vectors) > 2:
        padded = [*vectors, vectors[-1]]
        pairs = [shuffle(padded[i : i + 2], range(2 * lanes)) for i in range(0, len(vectors), 2)]
        return shuffle(pairs, picks)
    function, type = current_function(), f"<{lanes} x {element.llvm}>"
    names = [
        x.name if lanes > 1 else function.compute(f"insertelement {type} poison, {x.typed}, i32 0")
        for x in (vectors[0], as_value(vectors[-1], vectors[0].type))
    ]
    mask = constant([*picks, *picks] if len(picks) == 1 else picks, i32)
    operands = f"{type} {names[0]}, {type} {names[1]}, {mask.typed}"
    result = compute(element * mask.type.lanes, f"shufflevector {operands}")
    return result if len(picks) > 1 else result[0]


def concatenate(vectors: Sequence[Value]) -> Value:
    return shuffle(vectors, range(len(vectors) * vectors[0].type.lanes))


def _literal(number: float, type: Type) -> str:
    if type.kind == "f":  # LLVM spells every float as the bits of a double.
        with np.errstate(over="ignore"):
            rounded = float(np.array(number, f"f{type.element.size}"))
        return "0x" + struct.pack(">d", rounded).hex()
    least, largest = type.limits
    if not least <= number <= largest or number != int(number):
        raise TypeError(f"{number} is no {type.element}")
    return "null" if type.kind == "p" and not number else str(int(number))


def _cast_opcode(old: Type, new: Type) -> str:
    sign = "s" if "i" in (old.kind, new.kind) else "u"
    match old.kind, new.kind:
        case "f", "f":
            return "fpext" if new.bits > old.bits else "fptrunc"
        case "f", _:
            return f"fpto{sign}i"
        case _, "f":
            return f"{sign}itofp"
        case "p", _:
            return "ptrtoint"
        case _, "p":
            return "inttoptr"
    return "trunc" if new.bits < old.bits else "sext" if old.kind == "i" else "zext"
