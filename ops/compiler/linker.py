"""Joining object files into a shared library, for this system or another."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, TypeAlias

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.saving import scratch_folder
from onnx_ferry.ops.compiler.codegen import compile_module
from onnx_ferry.ops.compiler.dll import write_dll
from onnx_ferry.ops.compiler.processor import Processor

Link: TypeAlias = Callable[[Sequence[bytes]], bytes]
"""From object files to the library."""

_LINUX_LIBRARIES: Final = ("libm.so.6", "libgcc_s.so.1")
"""onnxruntime needs both, and they need the C library."""
_LIBSYSTEM: Final = b"""--- !tapi-tbd
tbd-version: 4
targets: [arm64-macos]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [arm64-macos]
    symbols: [dyld_stub_binder]
...
"""
"""Stands in for Apple's SDK. macOS loads no library that doesn't name this one."""
_INSTALLERS: Final = {
    "debian": "apt install",
    "ubuntu": "apt install",
    "fedora": "dnf install",
    "suse": "zypper install",
    "arch": "pacman -S",
    "alpine": "apk add",
}
"""By the distribution, or the one that it derives from."""


@dataclass(frozen=True)
class LibraryFormat:
    file: str
    linker: Callable[[Processor], Link]
    """It refuses at once if a tool is missing, before anything is compiled."""


def _linux_linker(processor: Processor) -> Link:
    is_native = _is_native(processor)
    if is_native and (compiler := _on_path("cc", "gcc", "clang")):
        # It adds the system's libraries, and can then tell whether anything else is needed.
        flags = ["-shared", "-lm", "-lpthread", "-Wl,--no-undefined"]
        return lambda objects: _run(compiler, objects, flags)
    linker = _required(processor, *["ld"] * is_native, "ld.lld")

    def link(objects: Sequence[bytes]) -> bytes:
        """Empty libraries stand in for the system's, so that ours names them. A function that is
        missing then fails the loading, not a run."""
        nothing = [compile_module(lambda: None, processor)]
        stubs = {x: _run(linker, nothing, ["-shared", "-soname", x]) for x in _LINUX_LIBRARIES}
        errata = ["--fix-cortex-a53-843419"] * (processor.architecture == "aarch64")
        return _run(linker, objects, ["-shared", "-z", "now", *errata], stubs)

    return link


def _macos_linker(processor: Processor) -> Link:
    export = ["-exported_symbol", "_RegisterCustomOps"]  # Here a hidden reference hides nothing.
    if _is_native(processor) and (compiler := _on_path("cc", "clang")):
        return lambda objects: _run(compiler, objects, ["-dynamiclib", ",".join(["-Wl", *export])])
    linker = _required(processor, "ld64.lld")
    flags = "-dylib -arch arm64 -platform_version macos 11.0 11.0 -undefined dynamic_lookup".split()
    return lambda objects: _run(linker, objects, flags + export, {"libSystem.tbd": _LIBSYSTEM})


def _is_native(processor: Processor) -> bool:
    return processor.platform == Processor.named("host").platform


def _on_path(*names: str) -> str | None:
    """A link stays as it is, since lld acts by the name that it is called by."""
    return next(map(os.path.abspath, filter(None, map(shutil.which, names))), None)


def _required(processor: Processor, *names: str) -> str:
    if linker := _on_path(*names):
        return linker
    raise FerryError(
        f"making a library for {processor.platform} needs a linker, and PATH has no "
        f"{' or '.join(names)}; {_remedy(_is_native(processor))}"
    )


def _remedy(is_native: bool) -> str:
    if sys.platform == "darwin" and is_native:
        return "install Apple's tools, with `xcode-select --install`"
    if sys.platform == "darwin":
        return "install lld, as with `brew install lld`"
    if sys.platform == "win32":
        return "install lld, as with `winget install LLVM.LLVM`, and add LLVM's bin to PATH"
    systems: list[str] = []
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        systems = f"{release['ID']} {release.get('ID_LIKE', '')}".split()
    installer = next(filter(None, map(_INSTALLERS.get, systems)), "conda install -c conda-forge")
    return f"install {'gcc or ' * is_native}lld, as with `{installer} lld`"


def _run(
    program: str,
    objects: Sequence[bytes],
    flags: Sequence[str],
    libraries: Mapping[str, bytes] | None = None,
) -> bytes:
    files = {f"{number}.o": code for number, code in enumerate(objects)} | dict(libraries or {})
    with scratch_folder() as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        try:
            result = subprocess.run(
                [program, "-o", "library", *files, *flags],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise FerryError(f"cannot run {program}: {error.strerror}") from None
        if result.returncode:
            raise FerryError(f"{program} cannot link the library: {result.stderr.strip()}")
        return (folder / "library").read_bytes()


LIBRARY_FORMATS: Final = {
    "COFF": LibraryFormat("kernels.dll", lambda _: write_dll),
    "ELF": LibraryFormat("kernels.so", _linux_linker),
    "MachO": LibraryFormat("kernels.so", _macos_linker),  # macOS loads it by any name.
}
"""By `Processor.object_format`."""
