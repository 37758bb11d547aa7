"""From staged Python to an object file that needs only the C library."""

import importlib
from collections.abc import Callable

import llvmlite.binding as llvm

from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.compiler.functions import c_function
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.module import staging
from onnx_ferry.ops.compiler.processor import Processor, optimize, targeting
from onnx_ferry.ops.compiler.types import address


def optimized_module(stage: Callable[[], object], processor: Processor) -> llvm.ModuleRef:
    """The functions that `stage` exports. Print it to read the IR."""
    machine = processor.checked().machine()
    with targeting(processor), staging() as staged:
        stage()
    header = f'target triple = "{processor.triple}"\ntarget datalayout = "{machine.target_data}"'
    # With probes, a stack that is too small after all ends at its guard page. Windows always has
    # them, and needs a table to walk the stack.
    frames = "uwtable" if processor.object_format == "COFF" else '"probe-stack"="inline-asm"'
    attributes = f"attributes #0 = {{ noinline nounwind {frames} }}"
    module = llvm.parse_assembly(f"{header}\n{attributes}\n{staged}", llvm.create_context())
    module.verify()
    optimize(module, machine)
    return module


def compile_module(stage: Callable[[], object], processor: Processor) -> bytes:
    def emitted() -> bytes:
        if processor.object_format == "COFF":  # No library of Windows divides 128-bit integers.
            llvm.set_option("", "--expand-div-rem-bits=64")
        with optimized_module(stage, processor) as module:
            return bytes(processor.machine().emit_object(module))

    with LOCK:  # Around freeing the module's context too, which is a call to LLVM.
        return emitted()


def stage_entry(code: Staged) -> None:
    main = importlib.import_module(code.module).main
    c_function(lambda argument: main(Pointer(argument), *code.variant), address, export=code.symbol)
