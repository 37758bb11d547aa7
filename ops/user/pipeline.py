"""numba's compiler, with our passes over its intermediate form around type inference."""

from collections.abc import Callable, Sequence
from typing import Any

from numba.core import compiler, ir_utils
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NopythonTypeInference

from onnx_ferry.ops.user import flat, guards, promotion, reductions, vector_math

_Step = Callable[[Any], None]


def _pass(step: _Step) -> tuple[type, str]:
    def run_pass(_: object, state: Any) -> bool:
        step(state)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True

    name = f"{step.__module__}.{step.__name__}".replace(".", "_")
    members = {
        "_name": name,
        "__init__": lambda self: FunctionPass.__init__(self),
        "run_pass": run_pass,
    }
    made: type = type(name, (FunctionPass,), members)
    register_pass(mutates_CFG=False, analysis_only=False)(made)
    return made, name


class HelperCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """For a function that the user gave to numba, and that so has numba's arithmetic."""

    before: Sequence[tuple[type, str]] = (_pass(guards.refuse_updates), _pass(flat.check_indices))
    after: Sequence[tuple[type, str]] = (_pass(flat.refuse_writes), _pass(guards.check_indices))

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        at = [step for step, _ in pipeline.passes].index(NopythonTypeInference)
        pipeline.passes[at : at + 1] = [*self.before, pipeline.passes[at], *self.after]
        pipeline.finalize()
        return [pipeline]


class Compiler(HelperCompiler):
    before = (
        *HelperCompiler.before,
        _pass(promotion.mark_numbers),
        _pass(reductions.substitute_calls),
        _pass(vector_math.use_own_loops),
    )
    after = (
        *HelperCompiler.after,
        _pass(guards.separate_operands),
        _pass(promotion.cast_numbers),
        _pass(promotion.wrap_integers),
    )
