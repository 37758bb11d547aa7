"""The processor that kernels are compiled for: this one, unless numba's variables name another."""

import os
from functools import cache

import llvmlite.binding as llvm


@cache
def processor() -> tuple[str, str, str]:
    """The target triple, the processor's name and its features."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = "" if name else llvm.get_host_cpu_features().flatten()
    return (
        llvm.get_process_triple(),
        name or llvm.get_host_cpu_name(),
        os.environ.get("NUMBA_CPU_FEATURES", features),
    )


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = processor()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)
