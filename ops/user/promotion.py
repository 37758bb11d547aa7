"""numba's compiler, with NumPy's rule that a Python number takes the type of the other operand.

Left alone, numba computes `x * 0.5` for float32 `x` in float64: with other results than NumPy's,
and twice the memory traffic.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np
from numba.core import compiler, errors, ir, ir_utils, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NopythonTypeInference
from numba.core.types import containers
from numba.core.typing import templates

_OPERATIONS: Final = ("binop", "inplace_binop")


def _adopt(number: object, other: object) -> None:
    """Stands for `number` in the type that it takes beside `other`, until types are inferred."""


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


def _pass(run: Callable[[Any], object]) -> type:
    members = {
        "_name": f"onnx_ferry{run.__name__}",
        "__init__": lambda self: FunctionPass.__init__(self),
        "run_pass": lambda _, state: run(state) or True,
    }
    made: type = type(run.__name__, (FunctionPass,), members)
    register_pass(mutates_CFG=False, analysis_only=False)(made)
    return made


def _mark_numbers(state: Any) -> None:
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

    for block in state.func_ir.blocks.values():
        for step, value in list(_expressions(block, _OPERATIONS)):
            if is_number(value.lhs) == is_number(value.rhs) or value.fn is operator.pow:
                continue
            side, other = ("lhs", value.rhs) if is_number(value.lhs) else ("rhs", value.lhs)
            callee, adopted = (block.scope.make_temp(step.loc) for _ in range(2))
            call = ir.Expr.call(callee, (getattr(value, side), other), (), step.loc)
            position = next(i for i, item in enumerate(block.body) if item is step)
            block.body[position:position] = [
                ir.Assign(ir.Global("_adopt", _adopt, step.loc), callee, step.loc),
                ir.Assign(call, adopted, step.loc),
            ]
            setattr(value, side, adopted)
    state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)


def _cast_numbers(state: Any) -> None:
    """A cast doesn't read the other operand, so numba can still fuse an array expression."""
    for block in state.func_ir.blocks.values():
        for step, call in _expressions(block, ("call",)):
            if getattr(state.typemap[call.func.name], "typing_key", None) is _adopt:
                step.value = ir.Expr.cast(call.args[0], step.loc)
    state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)


def _refuse_flat_writes(state: Any) -> None:
    """The one way to write to a read-only array that numba lets pass."""
    for block in state.func_ir.blocks.values():
        for step in block.find_insts((ir.SetItem, ir.StaticSetItem)):
            target = state.typemap[step.target.name]
            if isinstance(target, types.NumpyFlatType) and not target.array_type.mutable:
                raise errors.TypingError("cannot write to a readonly array", step.loc)


def _expressions(block: Any, kinds: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
    for step in block.find_insts(ir.Assign):
        if isinstance(step.value, ir.Expr) and step.value.op in kinds:
            yield step, step.value


_BEFORE_TYPING, *_AFTER_TYPING = map(_pass, (_mark_numbers, _cast_numbers, _refuse_flat_writes))


class Compiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        typing = [step for step, _ in pipeline.passes].index(NopythonTypeInference)
        pipeline.passes[typing + 1 : typing + 1] = [(x, x.__name__) for x in _AFTER_TYPING]
        pipeline.passes.insert(typing, (_BEFORE_TYPING, _BEFORE_TYPING.__name__))
        pipeline.finalize()
        return [pipeline]
