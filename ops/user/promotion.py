"""NumPy's arithmetic for numba: a Python number takes the other operand's type, and arrays wrap.

Left alone, numba computes `x * 0.5` for float32 `x` in float64: with other results than NumPy's,
and twice the memory traffic.
"""

import operator
from typing import Any, Final

import numpy as np
from numba.core import ir, ir_utils, types
from numba.core.types import containers
from numba.core.typing import templates

from onnx_ferry.ops.user.editing import call_before, expressions, insert_before, object_of

_OPERATIONS: Final = ("binop", "inplace_binop")
_POWERS: Final = (operator.pow, operator.ipow)
_MODULAR: Final = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.and_,
    operator.or_,
    operator.xor,
)


def _adopt(number: object, other: object) -> None:
    """Stands for `number` in the type that it takes beside `other`, until types are inferred."""


def _adopt_exponent(number: object, base: object) -> None:
    """Likewise, but a whole power of a float stays a product."""


_ADOPTERS: Final = (_adopt, _adopt_exponent)


@templates.infer_global(_adopt)
class _AdoptedType(templates.AbstractTemplate):  # type: ignore[misc]
    prefer_literal = True

    def generic(self, arguments: tuple[Any, Any], _: object) -> Any:
        number, other = arguments
        is_array = isinstance(other, types.Array)
        element, result = other.dtype if is_array else other, number
        if element == types.float32 and isinstance(number, (types.Integer, types.Float)):
            result = element
        elif is_array and isinstance(element, types.Integer):
            limits = np.iinfo(element.name)
            if isinstance(number, types.IntegerLiteral):
                result = element if limits.min <= number.literal_value <= limits.max else number
        return templates.signature(result, number, other)


@templates.infer_global(_adopt_exponent)
class _AdoptedExponentType(_AdoptedType):
    def generic(self, arguments: tuple[Any, Any], _: object) -> Any:
        number, base = arguments
        if isinstance(number, types.Integer) and getattr(base, "dtype", base) == types.float32:
            return templates.signature(number, number, base)
        return super().generic(arguments, _)


def mark_numbers(state: Any) -> None:
    definitions = ir_utils.build_definitions(state.func_ir.blocks)

    def is_number(variable: Any) -> bool:
        """Whether Python would have a number of its own here, or a tuple of them."""
        source, *others = definitions[variable.name] or [None]
        if others or source is None:
            return False
        if isinstance(source, (ir.Const, ir.Global, ir.FreeVar)):
            items = source.value if type(source.value) is tuple else (source.value,)
            return all(type(item) in (int, float) for item in items)
        if isinstance(source, ir.Arg):  # Inputs are arrays, so this tells the attributes.
            kind = state.args[source.index]
            return isinstance(
                kind.dtype if isinstance(kind, containers.UniTuple) else kind, types.Number
            )
        if isinstance(source, ir.Var):
            return is_number(source)
        if source.op in ("unary", "getitem", "static_getitem"):
            return is_number(source.value)
        return source.op in _OPERATIONS and is_number(source.lhs) and is_number(source.rhs)

    def adopted(block: Any, step: Any, adopt: Any, left: Any, right: Any) -> tuple[Any, Any]:
        if is_number(left) == is_number(right):
            return left, right
        if is_number(left):
            return call_before(block, step, adopt, left, right), right
        return left, call_before(block, step, adopt, right, left)

    for block in state.func_ir.blocks.values():
        for step, value in expressions(block, _OPERATIONS):
            adopt = _adopt_exponent if value.fn in _POWERS and is_number(value.rhs) else _adopt
            value.lhs, value.rhs = adopted(block, step, adopt, value.lhs, value.rhs)
        for step, call in expressions(block, ("call",)):
            callee = object_of(state, call.func)
            is_binary = isinstance(callee, np.ufunc) and callee.nin == len(call.args) == 2
            if (is_binary and callee is not np.ldexp) or (callee is np.where and call.args[2:]):
                call.args = [*call.args[:-2], *adopted(block, step, _adopt, *call.args[-2:])]


def cast_numbers(state: Any) -> None:
    """A cast doesn't read the other operand, so numba can still fuse an array expression."""
    for block in state.func_ir.blocks.values():
        for step, call in expressions(block, ("call",)):
            if getattr(state.typemap[call.func.name], "typing_key", None) in _ADOPTERS:
                step.value = ir.Expr.cast(call.args[0], step.loc)


def wrap_integers(state: Any) -> None:
    """A fused array expression keeps 64 bits throughout, so that `(x + 200) // 2` doesn't wrap for
    uint8 `x`. A cast ends the fusion wherever the lost bits could show."""

    def element(variable: Any) -> Any:
        kind = state.typemap[variable.name]
        return kind.dtype if isinstance(kind, types.Array) else None

    for block in state.func_ir.blocks.values():
        harmless = {
            operand.name
            for step, value in expressions(block, ("binop",))
            for operand in (value.lhs, value.rhs)
            if value.fn in _MODULAR and element(operand) == element(step.target)
        }
        for step, value in expressions(block, ("binop", "unary", "call")):
            kind = element(step.target)
            is_narrow = isinstance(kind, types.Integer) and np.iinfo(kind.name).bits < 64
            if is_narrow and step.target.name not in harmless:
                exact = insert_before(block, step, value)
                state.typemap[exact.name] = state.typemap[step.target.name]
                step.value = ir.Expr.cast(exact, step.loc)
