"""The processor that code is compiled for: this one, unless the user names another."""

import importlib.util
import os
import re
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial

import llvmlite.binding as llvm

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.compiler import isa
from onnx_ferry.ops.compiler.context import holding
from onnx_ferry.ops.compiler.isa.generic import InstructionSet
from onnx_ferry.ops.compiler.lock import LOCK


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    flags: str = ""
    """What to add to the name's features or take from them, as in "+avx2,-fma"."""

    @staticmethod
    def named(name: str, flags: str | None = None) -> "Processor":
        """By LLVM's name for it, or "host"."""
        host = _host()
        if name != "host":
            return Processor(host.triple, name, flags or "")
        return host if flags is None else Processor(host.triple, host.name, flags)

    @property
    def isa(self) -> InstructionSet:
        return _instruction_set(self)

    def checked(self) -> "Processor":
        """Refuse a name that LLVM would ignore, with a warning: it implies no feature at all."""
        family, bare = _family(self.triple), Processor(self.triple, self.name)
        plain = re.fullmatch(r"[\w.+,-]+", self.name + self.flags, re.ASCII)
        if not plain or (family.universal_feature and not _implies(bare, family.universal_feature)):
            raise FerryError(
                f"no processor is named {self.name!r}; "
                f"use 'host', or a name that LLVM knows, such as {family.common_processor!r}"
            )
        return self

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.initialize_native_asmparser()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.name, self.flags_with(), opt=3, reloc="pic", codemodel="small"
        )

    def flags_with(self, *more: str) -> str:
        return ",".join(filter(None, [self.flags, _family(self.triple).required_flags, *more]))


_chosen: ContextVar[Processor] = ContextVar("processor")


def target() -> Processor:
    """What is being compiled for, or else would be."""
    return _chosen.get(None) or default_processor()


def targeting(processor: Processor) -> AbstractContextManager[Processor]:
    return holding(_chosen, processor)


@cache
def default_processor() -> Processor:
    """The one for code that runs in this process."""
    name = os.environ.get("NUMBA_CPU_NAME") or "host"
    return Processor.named(name, os.environ.get("NUMBA_CPU_FEATURES"))


def optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)


@cache
def _host() -> Processor:
    with LOCK:
        flags = llvm.get_host_cpu_features().flatten()
        return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), flags)


@cache
def _family(triple: str) -> type[InstructionSet]:
    with LOCK:
        name = f"{isa.__name__}.{llvm.get_triple_parts(triple).Arch}"
    found: type[InstructionSet] = InstructionSet
    if importlib.util.find_spec(name):
        found = importlib.import_module(name).InstructionSet
    return found


@cache
def _instruction_set(processor: Processor) -> InstructionSet:
    if processor != _host():  # The check would start LLVM's optimizer on a warm cache.
        processor.checked()
    return _family(processor.triple)(partial(_implies, processor))


@cache
def _implies(processor: Processor, feature: str) -> bool:
    """llvmlite can't list a processor's features, but LLVM inlines only what needs no more."""
    flags = processor.flags.split(",")
    if f"+{feature}" in flags or f"-{feature}" in flags:
        return f"+{feature}" in flags
    cpu = f'"target-cpu"="{processor.name}" "tune-cpu"="generic"'
    given, needed = processor.flags_with(), processor.flags_with(f"+{feature}")
    text = f"""
        target triple = "{processor.triple}"
        @flag = global i8 0
        define internal void @needy() {cpu} "target-features"="{needed}" {{
            store volatile i8 1, ptr @flag
            ret void
        }}
        define void @caller() {cpu} "target-features"="{given}" {{
            call void @needy()
            ret void
        }}"""
    with LOCK, llvm.parse_assembly(text, llvm.create_context()) as module:
        optimize(module, Processor(processor.triple, "generic").machine())
        return "needy" not in {function.name for function in module.functions}
