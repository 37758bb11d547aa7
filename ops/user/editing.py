"""Reading and changing numba's intermediate form."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba.core import ir


def expressions(block: Any, kinds: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """Each assignment of an expression of these kinds, and the expression. The block may change."""
    for step in list(block.find_insts(ir.Assign)):
        if isinstance(step.value, ir.Expr) and step.value.op in kinds:
            yield step, step.value


def insert_before(block: Any, step: Any, expression: Any) -> Any:
    """Gives the variable that holds it."""
    result = block.scope.make_temp(step.loc)
    block.body.insert(position(block, step), ir.Assign(expression, result, step.loc))
    return result


def call_before(block: Any, step: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    callee = insert_before(block, step, ir.Global(function.__name__, function, step.loc))
    return insert_before(block, step, ir.Expr.call(callee, arguments, (), step.loc))


def position(block: Any, step: Any) -> int:
    return next(index for index, item in enumerate(block.body) if item is step)
