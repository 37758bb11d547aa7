"""The processor that code is compiled for: this one, unless the user names another."""

import difflib
import importlib.util
import os
import re
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import llvmlite.binding as llvm

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.compiler import isa
from onnx_ferry.ops.compiler.context import holding
from onnx_ferry.ops.compiler.cores import CORES
from onnx_ferry.ops.compiler.isa.generic import InstructionSet
from onnx_ferry.ops.compiler.lock import LOCK

_MACOS_TRIPLE = "arm64-apple-macosx11.0"
_SYSTEMS = {"ELF": "Linux", "MachO": "macOS", "COFF": "Windows"}


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    flags: str = ""
    """What to add to the name's features or take from them, as in "+avx2,-fma"."""

    @staticmethod
    def named(name: str, flags: str | None = None) -> "Processor":
        """By LLVM's name for it, or "host". It is under this system if that runs on such a core,
        and otherwise under Linux, or macOS for one of Apple's."""
        host = _host()
        if any(name.lower() in names for names in (["host", "generic"], *CORES.values())):
            name = name.lower()
        if name != "host":
            return Processor(_triple_for(name, host), name, flags or "")
        return host if flags is None else Processor(host.triple, host.name, flags)

    @property
    def architecture(self) -> str:
        """As LLVM names it: "x86_64", "aarch64"."""
        return str(_parts(self.triple).Arch)

    @property
    def object_format(self) -> str:
        """Its system's: "ELF", "MachO" or "COFF"."""
        return str(_parts(self.triple).ObjectFormat)

    @property
    def platform(self) -> str:
        """Where a library for it loads: "Linux on aarch64"."""
        return f"{_SYSTEMS[self.object_format]} on {self.architecture}"

    @property
    def isa(self) -> InstructionSet:
        return _instruction_set(self)

    def checked(self) -> "Processor":
        """Refuse a name that LLVM would ignore."""
        if self.name not in ("generic", _host().name, *CORES.get(self.architecture, [self.name])):
            raise FerryError(f"no processor is named {self.name!r}; {_advice(self)}")
        if not re.fullmatch(r"[\w.+,-]+", self.name + self.flags, re.ASCII):
            raise FerryError(f"no processor is named {self.name!r} with the flags {self.flags!r}")
        return self

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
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
    named = Processor.named(name, os.environ.get("NUMBA_CPU_FEATURES"))
    return replace(named, triple=_host().triple)


def optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)


@cache
def _host() -> Processor:
    with LOCK:
        triple = llvm.get_process_triple()
        return Processor(triple, llvm.get_host_cpu_name(), _family(triple).host_flags())


def _triple_for(name: str, host: Processor) -> str:
    having = [architecture for architecture, names in CORES.items() if name in names]
    if not having or name == "generic":
        return host.triple
    is_apples = name.startswith("apple-")
    if host.architecture in having and (is_apples or host.object_format != "MachO"):
        return host.triple
    return _MACOS_TRIPLE if is_apples else f"{having[0]}-unknown-linux-gnu"


def _advice(unknown: Processor) -> str:
    names = sorted({name for names in CORES.values() for name in names})
    if unknown.name in names:
        return f"that one is not {unknown.architecture}, so its code can't run here"
    word = re.sub("[_ ]", "-", unknown.name.lower())
    near = [name for name in names if f"-{word}-" in f"-{name}-"]
    swapped = [name for name in names if sorted(name) == sorted(word)]
    close = difflib.get_close_matches(word, names, 5, cutoff=0.7)
    if near := near or [*dict.fromkeys(swapped + close)]:
        return f"the nearest names: {', '.join(near)}"
    return "use 'host', or LLVM's name for one, such as x86-64-v3, cortex-a53 or cortex-a76"


@cache
def _parts(triple: str) -> Any:
    with LOCK:
        return llvm.get_triple_parts(triple)


@cache
def _family(triple: str) -> type[InstructionSet]:
    name = f"{isa.__name__}.{_parts(triple).Arch}"
    found: type[InstructionSet] = InstructionSet
    if importlib.util.find_spec(name):
        found = importlib.import_module(name).InstructionSet
    return found


@cache
def _instruction_set(processor: Processor) -> InstructionSet:
    return _family(processor.triple)(partial(_implies, processor.checked()))


@cache
def _implies(processor: Processor, feature: str) -> bool:
    """llvmlite can't list a processor's features, but LLVM inlines only what needs no more."""
    for flag in reversed(processor.flags_with().split(",")):
        if flag[1:] == feature:
            return flag.startswith("+")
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
