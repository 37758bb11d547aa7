"""Joining object files into a shared library, with the system's linker."""

import shutil
import subprocess
from collections.abc import Sequence

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.saving import scratch_folder

# A C compiler adds the system's libraries, and can then tell whether anything else is needed.
_DRIVER_FLAGS = ("-lm", "-lpthread", "-Wl,--no-undefined")
_LINKERS = {"cc": _DRIVER_FLAGS, "gcc": _DRIVER_FLAGS, "clang": _DRIVER_FLAGS, "ld": ()}


def find_linker() -> list[str]:
    """Its command, with flags."""
    for name, flags in _LINKERS.items():
        if program := shutil.which(name):
            return [program, *flags]
    raise FerryError(
        "making a library needs a linker, and PATH has none of cc, gcc, clang and ld; "
        "install gcc or binutils, as with `apt install gcc`"
    )


def link_library(linker: Sequence[str], objects: Sequence[bytes]) -> bytes:
    program, *flags = linker
    names = [f"{number}.o" for number in range(len(objects))]
    with scratch_folder() as folder:
        for name, code in zip(names, objects, strict=True):
            (folder / name).write_bytes(code)
        result = subprocess.run(
            [program, "-shared", "-o", "library", *names, *flags],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            raise FerryError(f"{program} cannot link the library: {result.stderr.strip()}")
        return (folder / "library").read_bytes()
