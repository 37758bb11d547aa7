"""Python's operators, on numbers, arrays and tuples."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

from onnx_ferry.ops.compiler.types import boolean
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.user.translation import (
    arrays,
    prelude,
    scalars,
    ufuncs,
)
from onnx_ferry.ops.user.translation.kernel import require
from onnx_ferry.ops.user.translation.objects import (
    PYTHON_KINDS,
    Deferred,
    Message,
    Number,
    Shaped,
    UnsupportedError,
    described,
    is_known,
    kind_of,
    letter,
)

_Function = Callable[..., Any]
_ARITHMETIC: Final[dict[_Function, np.ufunc]] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
}
_OPERATORS: Final[dict[_Function, np.ufunc]] = {
    **_ARITHMETIC,
    **{function: ufunc for ufunc, function in ufuncs.COMPARISONS.items()},
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.abs: np.absolute,
    operator.invert: np.invert,
}
_UPDATES: Final = {getattr(operator, f"i{x.__name__.strip('_')}"): x for x in _ARITHMETIC}
WRITERS: Final = (operator.setitem, *_UPDATES)
"""Nothing else changes an array."""


def operate_now(function: _Function, *operands: Any) -> Any:
    with np.errstate(all="ignore"):
        result = function(*operands)
    if isinstance(result, np.ndarray):  # Only what can't change may stand for itself.
        raise UnsupportedError("arithmetic on a tuple or a list")
    return result


def _operate(function: _Function, *operands: Any) -> Any:
    if is_known(operands):
        return operate_now(function, *operands)
    if all(isinstance(x, tuple) for x in operands):
        return _operate_on_tuples(function, *operands)
    if function is operator.add and all(isinstance(x, (str, Message)) for x in operands):
        return Message(operands)
    kinds = set(map(kind_of, operands))
    if not kinds <= set(PYTHON_KINDS):
        if function is operator.pow:
            return ufuncs.power(*operands)
        return ufuncs.apply(_OPERATORS[function], *operands)
    if function is operator.pow and float not in kinds:
        return Deferred(prelude.integer_power, operands)
    return scalars.python_operation(function, *operands)


def _operate_on_tuples(function: _Function, a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    if function is operator.add:
        return a + b
    if function not in (operator.eq, operator.ne):
        raise UnsupportedError(f"{function.__name__} of tuples")
    same = len(a) == len(b) and Number(bool, arrays.every(map(_is_equal, a, b)))
    return same if function is operator.eq else _negated(same)


def _is_equal(a: Any, b: Any) -> Value:
    if letter(kind_of(a)) == letter(kind_of(b)) == "f":  # Python asks first if they are one object.
        raise UnsupportedError("looking for a float in a tuple")
    return truth(_operate(operator.eq, scalars.scalar(a), b))


def _contains(items: Any, x: Any) -> Any:
    if is_known((items, x)):
        return x in items
    if not isinstance(items, (tuple, list)):
        raise UnsupportedError(f"looking in {described(items)}")
    return Number(bool, ~arrays.every(~_is_equal(x, item) for item in items))


def _update(function: _Function, target: Any, operand: Any) -> Any:
    if isinstance(target, list):
        raise UnsupportedError("a change to a list")
    result = _operate(function, target, operand)
    if not isinstance(target, Shaped):
        return result
    if not np.can_cast(kind_of(result), target.kind, "same_kind"):
        raise UnsupportedError(f"an update of {described(target)} by {described(operand)}")
    arrays.assign(stored := arrays.stored(target), result)
    return stored


def truth(x: Any) -> Value:
    if isinstance(x, Shaped):
        x = only_element(x)
    return scalars.scalar(bool(x) if is_known(x) else x).value.to(boolean)


def _negated(x: Any) -> Any:
    return not x if is_known(x) else Number(bool, ~truth(x))


def _is(a: Any, b: Any) -> bool:
    if a is not None and b is not None:
        raise UnsupportedError("`is` with anything but None")
    return a is b


def only_element(a: Any) -> Number:
    x = arrays.stored(a)
    require(arrays.product(x.shape) == 1, "ValueError: the array has not just one element")
    return Number(x.kind, arrays.load(x.pointer, x.kind))


FUNCTIONS: Final[dict[Any, _Function]] = {
    **{x: partial(_operate, x) for x in _OPERATORS},
    **{update: partial(_update, x) for update, x in _UPDATES.items()},
    operator.not_: _negated,
    operator.is_: _is,
    operator.is_not: lambda a, b: not _is(a, b),
    operator.contains: _contains,
    abs: partial(_operate, operator.abs),
}
