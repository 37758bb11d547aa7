"""Arithmetic on one element of some tensors, written with Python's operators.

A term of integers knows their range, which lets a rule choose narrower arithmetic. A Python
number is compiled into the kernel; a NumPy array or scalar reaches it as it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from onnx_ferry.graphs.types.ranges import Range
from onnx_ferry.graphs.types.tensor_type import Array, DType
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.compiler.types import Type, boolean
from onnx_ferry.ops.kernels.programs import Kind, Operand, Program, Step

Argument: TypeAlias = "Term | float | Array | np.generic"
Source: TypeAlias = Value | Array | int
"""Where an operand comes from: a tensor, a constant, or the bits of a scalar."""

TYPES: Final[dict[DType, Type]] = {np.dtype(np.bool_): boolean} | {
    dtype: Type.of(dtype) for dtype in map(np.dtype, "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split())
}
DTYPES: Final = {type: dtype for dtype, type in TYPES.items()}
_RANGES: Final = {type: Range.of_type(dtype) for type, dtype in DTYPES.items()}

_ON_RANGES: Final[dict[str, Callable[..., Range]]] = {
    "add": Range.__add__,
    "and": Range.__and__,
    "max": Range.maximum,
    "min": Range.minimum,
    "mul": Range.__mul__,
    "shr": Range.__rshift__,
    "sub": Range.__sub__,
}


class Term:
    """`op` is a step of `ops.kernels.evaluation`, or a leaf: tensor, constant, table or literal."""

    __slots__ = ("leaf", "op", "operands", "range", "type")
    __array_ufunc__ = None

    def __init__(
        self,
        op: str,
        type: Type,
        operands: Sequence[Term] = (),
        within: Range | None = None,
        leaf: Any = None,
    ) -> None:
        self.op, self.type, self.operands, self.leaf = op, type, operands, leaf
        whole = _RANGES[type]
        self.range = within if within and type.kind != "f" and within in whole else whole

    def fits(self, type: Type) -> bool:
        return {self.type.kind, type.kind} <= {"i", "u"} and self.range in _RANGES[type]

    def leaves(self) -> list[Term]:
        terms, seen = [self], {self}
        for term in terms:
            terms += (x for x in dict.fromkeys(term.operands) if x not in seen)
            seen.update(term.operands)
        return [term for term in terms if not term.operands]

    def like(self, argument: Argument) -> Term:
        """`argument` as a term of this one's type."""
        if isinstance(argument, Term):
            return argument
        if isinstance(argument, np.ndarray | np.generic):
            return constant(np.asarray(argument).astype(DTYPES[self.type]))
        return Term("literal", self.type, (), Range(argument, argument), argument)

    def apply(self, op: str, *others: Argument, type: Type | None = None) -> Term:
        operands, within = [self, *map(self.like, others)], None
        if self.type.kind != "f" and (function := _ON_RANGES.get(op)):
            within = function(*(x.range for x in operands))
        return Term(op, type or self.type, operands, within)

    def to(self, type: Type) -> Term:
        """As C converts. A float must be within the range of an integer `type`."""
        if type == self.type:
            return self
        return Term("cast", type, [self], self.range)

    def within(self, low: int, high: int) -> Term:
        """This term, which is known to stay in a range."""
        return Term(
            self.op, self.type, self.operands, self.range.within(Range(low, high)), self.leaf
        )

    def clamp(self, low: Argument, high: Argument) -> Term:
        """A NaN stays, and a NaN bound does nothing."""
        return self.apply("max", low).apply("min", high)

    def select(self, if_true: Term, if_false: Argument) -> Term:
        other = if_true.like(if_false)
        within = Range.hull([if_true.range, other.range])
        return Term("select", if_true.type, [self, if_true, other], within)

    def equals(self, other: Argument) -> Term:
        return self.apply("eq", other, type=boolean)

    def __lt__(self, other: Argument) -> Term:
        return self.apply("lt", other, type=boolean)

    def __le__(self, other: Argument) -> Term:
        return self.apply("le", other, type=boolean)

    def __gt__(self, other: Argument) -> Term:
        return self.like(other) < self

    def __ge__(self, other: Argument) -> Term:
        return self.like(other) <= self

    def __add__(self, other: Argument) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Argument) -> Term:
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Argument) -> Term:
        return self.apply("mul", other)

    def __truediv__(self, other: Argument) -> Term:
        return self.apply("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __rshift__(self, other: Argument) -> Term:
        return self.apply("shr", other)

    def __rrshift__(self, other: int) -> Term:
        return self.like(other) >> self

    def __lshift__(self, other: Argument) -> Term:
        return self.apply("shl", other)

    def __and__(self, other: Argument) -> Term:
        return self.apply("and", other)

    def __or__(self, other: Argument) -> Term:
        return self.apply("or", other)

    def __xor__(self, other: Argument) -> Term:
        return self.apply("xor", other)

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __invert__(self) -> Term:
        return self.apply("not")


def constant(array: Array, op: str = "constant") -> Term:
    within = None if array.dtype.kind == "f" else Range.of_array(array)
    return Term(op, TYPES[array.dtype], (), within, array)


def bits_of(scalar: Array) -> int:
    return int.from_bytes(scalar.tobytes(), "little", signed=True)


class Assembly:
    """Terms on their way to being a program. `kind_of` says how a kernel is to read a leaf."""

    def __init__(self, kind_of: Callable[[Term], Kind]) -> None:
        self.sources: list[Source] = []
        self._kind_of = kind_of
        self._operands: list[Operand] = []
        self._steps: list[Step] = []
        self._terms: list[Term] = []
        self._known: dict[Hashable, int] = {}

    def program(self, definitions: Mapping[Value, Term], results: Sequence[Value]) -> Program:
        """`definitions` are the terms of the tensors that it computes, in order."""
        for value, term in definitions.items():
            self._known[value] = self._place(term)
        places = tuple(self._known[value] for value in results)
        return Program(tuple(self._operands), tuple(self._steps), places)

    def _place(self, term: Term) -> int:
        key = term.leaf if term.op == "tensor" else term
        if key not in self._known:
            self._known[key] = self._add(term)
        return self._known[key]

    def _add(self, term: Term) -> int:
        if term.op == "literal":
            step = Step("literal", term.type, (), term.leaf)
        elif not term.operands:
            step = Step("operand", term.type, (), self._operand(term))
        else:
            operands = tuple(map(self._place, term.operands))
            op = term.op
            if op == "cast":
                operands = (self._before_exact_casts(operands[0]),)
                source = self._terms[operands[0]]
                if (
                    source.op == "min"
                    and source.fits(term.type)
                    and source.type.size == 4 > term.type.size
                ):
                    op = "saturate"
            step = Step(op, term.type, operands)
        self._steps.append(step)
        self._terms.append(term)
        return len(self._steps) - 1

    def _before_exact_casts(self, place: int) -> int:
        while (term := self._terms[place]).op == "cast" and term.operands[0].fits(term.type):
            place = self._steps[place].operands[0]
        return place

    def _operand(self, leaf: Term) -> int:
        kind: Kind
        if leaf.op == "constant" and leaf.leaf.size == 1:
            kind, source = "scalar", bits_of(leaf.leaf)
        else:
            kind, source = "table" if leaf.op == "table" else self._kind_of(leaf), leaf.leaf
        self._operands.append(Operand(kind, leaf.type))
        self.sources.append(source)
        return len(self.sources) - 1
