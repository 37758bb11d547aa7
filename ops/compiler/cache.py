"""Object code, compiled on first use and kept on disk.

An entry is run, so only one that nobody else could have written is read. None may hold weights.
"""

import contextlib
import hashlib
import importlib.util
import logging
import os
import shutil
import stat
import time
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from onnx_ferry.graphs.files.saving import SCRATCH_PREFIX, scratch_folder
from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.compiler.processor import Processor, default_processor

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_MOST_BYTES = 1 << 29
_KEPT_SECONDS = 30 * 24 * 3600
"""Entries go by age, since another installation may share the folder and still use its own."""
_FIRST_FORMAT = "*-" + "[0-9a-f]" * 16 + ".o"
"""Those entries may hold weights, and others could read some of them."""

_log = logging.getLogger("onnx_ferry")


def object_code(code: Staged, processor: Processor) -> bytes:
    name = entry_name(code.symbol, code.module, processor)
    if not (compiled := read(name)):
        announce(code, processor)
        write(name, compiled := _compile(code, processor))
    return compiled


def entry_name(symbol: str, module: str, processor: Processor) -> str:
    """For code that the sources beside `module` shape."""
    return f"{symbol}.{fingerprint(module, processor)}.o"


def announce(kernel: object, processor: Processor) -> None:
    name = "this processor" if processor == default_processor() else processor.name
    _log.info("compiling %s for %s; later runs reuse it", kernel, name)


def write(name: str, compiled: bytes) -> None:
    try:
        folder = private_folder()
        with scratch_folder(folder) as scratch:
            (scratch / name).touch(0o600)
            (scratch / name).write_bytes(_checksum(name, compiled) + compiled)
            (scratch / name).replace(folder / name)
        _remove_unused(folder)
    except OSError as error:
        _log.info("cannot cache it (%s); set NUMBA_CACHE_DIR to a folder of your own", error)


def read(name: str) -> bytes | None:
    try:
        with (entry := private_folder() / name).open("rb") as file:
            if _others_may_write(os.fstat(file.fileno())):
                return None
            checksum, compiled = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return compiled if checksum == _checksum(name, compiled) else None


def private_folder() -> Path:
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir(), "onnx-ferry")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_own(facts := folder.stat()):
        raise PermissionError(f"{folder} is another user's")
    if facts.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        folder.chmod(0o700)
    _remove_leftovers(folder)
    return folder


def _is_own(facts: os.stat_result) -> bool:
    """Windows has neither owners nor modes here; its cache folder is in the user's profile."""
    return os.name == "nt" or facts.st_uid == os.geteuid()


def _others_may_write(facts: os.stat_result) -> bool:
    is_shared = os.name != "nt" and facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return bool(is_shared) or not _is_own(facts)


@cache
def _remove_leftovers(folder: Path) -> None:
    """Once in a process. A write that is not killed but under way only loses its entry."""
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(scratch, ignore_errors=True)
    for entry in folder.glob(_FIRST_FORMAT):
        with contextlib.suppress(OSError):
            entry.unlink()


def _checksum(name: str, compiled: bytes) -> bytes:
    return hashlib.sha256(name.encode() + compiled).digest()


def _compile(code: Staged, processor: Processor) -> bytes:
    from onnx_ferry.ops.compiler.codegen import compile_module, stage_entry

    return compile_module(lambda: stage_entry(code), processor)


def _remove_unused(folder: Path) -> None:
    room, oldest = _MOST_BYTES, time.time() - _KEPT_SECONDS
    with contextlib.suppress(OSError):  # Another process is at it too.
        entries = [(entry.stat(), entry) for entry in folder.glob("*.o")]
        for facts, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            room -= facts.st_size
            if room < 0 or facts.st_mtime < oldest:
                entry.unlink()


@cache
def fingerprint(module: str, processor: Processor) -> str:
    """Changes with anything but the variant that the machine code depends on."""
    spec = importlib.util.find_spec(module)
    assert spec is not None
    assert spec.origin is not None
    here = Path(__file__).parent
    sources = [_digest(x) for x in (here, here.with_name("kernels"), Path(spec.origin).parent)]
    facts = (llvmlite.__version__, llvm.llvm_version_info, processor, sources)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@cache
def _digest(folder: Path) -> bytes:
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, sorted(folder.rglob("*.py"))))).digest()
