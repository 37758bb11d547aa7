"""Joining object files into a shared library, for this system or another."""

import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final, TypeAlias

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.saving import scratch_folder
from onnx_ferry.ops.compiler.dll import write_dll
from onnx_ferry.ops.compiler.processor import Processor

Link: TypeAlias = Callable[[Sequence[bytes]], bytes]
"""From object files to the library."""


@dataclass(frozen=True)
class LibraryFormat:
    file: str
    linker: Callable[[Processor], Link]
    """It refuses at once if a tool is missing, before anything is compiled."""


def _elf_linker(processor: Processor) -> Link:
    linkers = {"ld.lld": ["-shared"]}
    if processor.triple == Processor.named("host").triple:
        # A C compiler adds the system's libraries, and can then tell if anything else is needed.
        flags = ["-shared", "-lm", "-lpthread", "-Wl,--no-undefined"]
        linkers = dict.fromkeys(["cc", "gcc", "clang"], flags) | {"ld": ["-shared"]} | linkers
    return _first_on_path(linkers)


def _first_on_path(linkers: Mapping[str, Sequence[str]]) -> Link:
    for name, flags in linkers.items():
        if program := shutil.which(name):
            return partial(_run, program, flags)
    raise FerryError(
        f"making this library needs a linker, and PATH has none of {', '.join(linkers)}; "
        "install gcc or lld, as with `apt install lld`"
    )


def _run(program: str, flags: Sequence[str], objects: Sequence[bytes]) -> bytes:
    names = [f"{number}.o" for number in range(len(objects))]
    with scratch_folder() as folder:
        for name, code in zip(names, objects, strict=True):
            (folder / name).write_bytes(code)
        result = subprocess.run(
            [program, "-o", "library", *names, *flags],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            raise FerryError(f"{program} cannot link the library: {result.stderr.strip()}")
        return (folder / "library").read_bytes()


LIBRARY_FORMATS: Final = {
    "ELF": LibraryFormat("kernels.so", _elf_linker),
    "COFF": LibraryFormat("kernels.dll", lambda _: write_dll),
}
"""By `Processor.object_format`."""
