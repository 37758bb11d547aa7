"""From a jitted function to an object file that needs only the C library."""

import ctypes
import ctypes.util
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import types
from numba.core.types import containers

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.ops.compiler.codegen import optimized_module
from onnx_ferry.ops.compiler.functions import c_function
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.processor import Processor, optimize
from onnx_ferry.ops.compiler.types import address
from onnx_ferry.ops.user import entry, jit
from onnx_ferry.ops.user.attributes import Setting
from onnx_ferry.ops.user.exceptions import without_python
from onnx_ferry.ops.user.plan import Plan
from onnx_ferry.ops.user.results import check_results


def object_code(
    function: jit.Jitted,
    plan: Plan,
    settings: Mapping[str, Setting],
    symbol: str,
    processor: Processor,
) -> bytes | str:
    """The object file, or why there can be none."""
    returned = function.compile(plan.inputs, settings)
    results = _checked_results(function, returned, plan, settings)
    adapter = _adapter(function, plan, returned, results, symbol)
    if adapter.library.has_dynamic_globals:
        return "it uses an address in this process, such as that of a global array over 1 MB"
    text = without_python(adapter.library.get_llvm_str())

    def stage() -> None:
        c_function(lambda call: entry.main(Pointer(call), plan, results), address, export=symbol)

    with optimized_module(stage, processor) as staged:
        kernel = str(staged)
    # The garbage collector might free the context before its module.
    with llvm.create_context() as context, llvm.parse_assembly(kernel, context) as module:
        with llvm.parse_assembly(text, context) as compiled:
            compiled.get_function(adapter.fndesc.mangled_name).name = entry.FUNCTION_SYMBOL
            module.link_in(compiled)
        return _emit(module, symbol, processor)


def _emit(module: llvm.ModuleRef, symbol: str, processor: Processor) -> bytes | str:
    for item in (*module.functions, *module.global_variables):
        if not item.is_declaration and item.name != symbol:
            item.linkage = llvm.Linkage.internal
    optimize(module, machine := processor.machine())
    if missing := _missing_symbols(module):
        return f"numba's code for it calls on Python or numba's library ({', '.join(missing[:3])})"
    return bytes(machine.emit_object(module))


def _checked_results(
    function: jit.Jitted, returned: Any, plan: Plan, settings: Mapping[str, Setting]
) -> list[TensorType]:
    outputs = next(case.outputs for case in plan.cases if case.outputs)
    wanted = [TensorType(x.dtype, x.unsized) for x in outputs]
    results = jit.result_types(returned, len(wanted))
    if results is None:
        raise FerryError(f"must return arrays or numbers, got {returned}")
    found, dtypes = ([x.dtype for x in items] for items in (results, wanted))
    if found != dtypes and function.only_widened(found, dtypes, plan.inputs, settings):
        results = [TensorType(dtype, x.shape) for dtype, x in zip(dtypes, results, strict=True)]
    check_results(results, wanted)
    return results


def _adapter(
    function: jit.Jitted, plan: Plan, returned: Any, results: Sequence[TensorType], symbol: str
) -> Any:
    """A function of arrays and numbers alone, that gives a tuple of arrays in C order.

    It is written as text because numba can't loop over a tuple of unlike things. Only counts and
    NumPy's type names go into it.
    """
    scope: dict[str, Any] = {"__name__": __name__, "np": np, "function": function.dispatcher}
    parameters = [f"x{index}" for index in range(len(plan.inputs))]

    def spelled(setting: Any) -> str:
        if isinstance(setting, type):
            parameters.append(f"p{len(parameters)}")
            return parameters[-1] + " != 0" * (setting is bool)
        if isinstance(setting, tuple) and setting:
            return f"({', '.join(map(spelled, setting))},)"
        if setting == ():
            return "np.empty(0, np.int64)"
        scope[name := f"c{len(scope)}"] = setting
        return name

    arguments = ", ".join([*parameters, *map(spelled, plan.settings)])
    several = isinstance(returned, (containers.BaseTuple, containers.List))
    kinds = (
        returned if isinstance(returned, containers.BaseTuple) else [getattr(returned, "dtype", 0)]
    )
    kinds = list(kinds) * (len(results) // len(kinds)) if several else [returned]
    finished = []
    for index, (kind, result) in enumerate(zip(kinds, results, strict=True)):
        array = f"np.asarray(y{index})" + ".copy()" * (getattr(kind, "layout", "C") != "C")
        if getattr(kind, "dtype", kind) != numba.from_dtype(result.dtype):
            array += f".astype(np.{result.dtype.name})"
        finished.append(array)
    targets = ", ".join(f"y{index}" for index in range(len(results))) + "," * several
    exec(
        f"def {symbol}({', '.join(parameters)}):\n"
        f"    {targets} = function({arguments})\n"
        f"    return ({', '.join(finished)},)",
        scope,
    )
    numbers = (types.float64 if kind is float else types.int64 for kind in plan.parameter_types)
    signature = (*map(jit.array_type, plan.inputs), *numbers)
    adapter = numba.njit(scope[symbol], no_cpython_wrapper=True, no_cfunc_wrapper=True)
    jit.compile_or_advise(adapter, signature, plan.inputs)
    return adapter.overloads[signature]


def _missing_symbols(module: llvm.ModuleRef) -> list[str]:
    c_library = ctypes.CDLL(ctypes.util.find_library("m"))  # It leads to the rest of C's.
    names = (x.name for x in (*module.functions, *module.global_variables) if x.is_declaration)
    return sorted(x for x in names if not (x.startswith("llvm.") or hasattr(c_library, x)))
