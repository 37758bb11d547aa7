"""numba's compiler, with our passes over its intermediate form around type inference."""

from collections.abc import Callable, Sequence
from typing import Any

from numba.core import compiler, ir_utils
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NopythonTypeInference

from onnx_ferry.ops.user import flat, promotion

_Step = Callable[[Any], None]


def _pass(step: _Step) -> tuple[type, str]:
    def run_pass(_: object, state: Any) -> bool:
        step(state)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True

    name = f"onnx_ferry_{step.__name__}"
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

    before: Sequence[tuple[type, str]] = (_pass(flat.check_indices),)
    after: Sequence[tuple[type, str]] = (_pass(flat.refuse_writes),)

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        at = [step for step, _ in pipeline.passes].index(NopythonTypeInference)
        pipeline.passes[at : at + 1] = [*self.before, pipeline.passes[at], *self.after]
        pipeline.finalize()
        return [pipeline]


class Compiler(HelperCompiler):
    before = (*HelperCompiler.before, _pass(promotion.mark_numbers))
    after = (*HelperCompiler.after, _pass(promotion.cast_numbers), _pass(promotion.wrap_integers))
