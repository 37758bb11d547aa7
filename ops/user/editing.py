"""Reading and changing numba's intermediate form."""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from numba.core import ir, ir_utils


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


def function_before(block: Any, step: Any, function: Callable[..., Any]) -> Any:
    return insert_before(block, step, ir.Global(function.__name__, function, step.loc))


def call_before(block: Any, step: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    callee = function_before(block, step, function)
    return insert_before(block, step, ir.Expr.call(callee, arguments, (), step.loc))


def typed_call_before(
    state: Any, block: Any, step: Any, function: Callable[..., Any], *arguments: Any
) -> Any:
    """`call_before`, once types are inferred."""
    callee = function_before(block, step, function)
    call = ir.Expr.call(callee, arguments, (), step.loc)
    result = insert_before(block, step, call)
    state.typemap[callee.name] = kind = state.typingctx.resolve_value_type(function)
    given = tuple(state.typemap[x.name] for x in arguments)
    state.calltypes[call] = signature = kind.get_call_type(state.typingctx, given, {})
    state.typemap[result.name] = signature.return_type
    return result


def object_of(state: Any, variable: Any) -> object:
    """The global, or the member of a global module, that a variable holds."""
    source = ir_utils.guard(ir_utils.get_definition, state.func_ir, variable)
    if isinstance(source, ir.Expr) and source.op == "getattr":
        owner = object_of(state, source.value)
        return getattr(owner, source.attr, None) if isinstance(owner, ModuleType) else None
    return source.value if isinstance(source, (ir.Global, ir.FreeVar)) else None


def method_of(state: Any, variable: Any) -> Any:
    """The `value.attr` that a variable holds, unless that is a module's."""
    source = ir_utils.guard(ir_utils.get_definition, state.func_ir, variable)
    is_member = isinstance(source, ir.Expr) and source.op == "getattr"
    return (
        source if is_member and not isinstance(object_of(state, source.value), ModuleType) else None
    )


def position(block: Any, step: Any) -> int:
    return next(index for index, item in enumerate(block.body) if item is step)
