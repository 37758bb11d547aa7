"""`np.exp` and the like in code that LLVM can vectorize. numba calls the C library per element."""

import functools
from collections.abc import Callable
from typing import Any, Final

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.np import ufunc_db

from onnx_ferry.ops.compiler.functions import c_function
from onnx_ferry.ops.compiler.module import staging
from onnx_ferry.ops.compiler.types import f32
from onnx_ferry.ops.compiler.values import Value
from onnx_ferry.ops.kernels import elementary
from onnx_ferry.ops.user import waves

_Function = Callable[[Value], Value]
_FLOAT32: Final[dict[np.ufunc, _Function]] = {
    np.exp: elementary.exp,
    np.log: elementary.log,
    np.tanh: elementary.tanh,
    np.sin: waves.sin,
    np.cos: waves.cos,
}


def use_own_loops(state: Any) -> None:
    """The context is this compilation's own copy, so other users of numba see no change."""
    state.targetctx.get_ufunc_info = _loops
    state.targetctx.cached_internal_func = {}


def _loops(ufunc: np.ufunc) -> Any:
    loops = ufunc_db.get_ufunc_info(ufunc)
    if ufunc not in _FLOAT32:
        return loops
    return loops | {"f->f": functools.partial(_call, _FLOAT32[ufunc])}


def _call(function: _Function, context: Any, builder: Any, _: object, arguments: Any) -> Any:
    context.add_linking_libs([library := _library(context.codegen(), function)])
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()])
    callee = cgutils.get_or_insert_function(builder.module, kind, library.name)
    return builder.call(callee, arguments)


@functools.cache
def _library(codegen: Any, function: _Function) -> Any:
    library = codegen.create_library(f"onnx_ferry_{function.__name__}")
    with staging() as program:
        c_function(function, f32, export=library.name)
    module = llvm.parse_assembly(str(program).replace(" noinline ", " alwaysinline "))
    module.triple, module.data_layout = llvm.get_process_triple(), str(codegen.target_data)
    library.add_llvm_module(module)
    return library
