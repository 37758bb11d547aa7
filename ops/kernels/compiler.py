"""From a numba kernel to an object file that needs only the C library.

Run as `python -m onnx_ferry.ops.kernels.compiler MODULE [VARIANT ...]`, which writes the object
code to standard output. A process of its own lets us turn off numba's optimizer, which would
work through every helper once for each caller, and optimize the whole program once instead.
"""

import importlib
import sys

import llvmlite.binding as llvm
import numba
from llvmlite import ir

from onnx_ferry.ops.kernels.abi import ENTRY_SYMBOL, Kernel
from onnx_ferry.ops.kernels.machine import c_wrapper
from onnx_ferry.ops.kernels.target import target_machine

_LIBRARY_CALLS = frozenset({"PyOS_snprintf", "free", "malloc", "memcpy", "memmove", "memset"})


def compile_kernel(kernel: Kernel) -> bytes:
    """Object code that exports the kernel and nothing else."""
    function = importlib.import_module(kernel.module).specialize(*kernel.variant)
    function.compile((numba.int64,))
    result = function.overloads[numba.int64,]
    module = llvm.parse_assembly(result.library.get_llvm_str())
    wrapper = ir.Module()
    c_wrapper(function.targetctx, wrapper, ENTRY_SYMBOL, result, 1, lambda _, words: words)
    module.link_in(llvm.parse_assembly(str(wrapper)))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration:
            symbol.linkage = "internal"
    module.get_function(ENTRY_SYMBOL).linkage = "external"

    machine = target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    needed = {f.name for f in module.functions if f.is_declaration and f.name[:5] != "llvm."}
    # A symbol that the loader can't find would abort the process.
    assert needed <= _LIBRARY_CALLS, f"{kernel} needs {needed - _LIBRARY_CALLS}"
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    sys.stdout.buffer.write(compile_kernel(Kernel(sys.argv[1], tuple(map(int, sys.argv[2:])))))
