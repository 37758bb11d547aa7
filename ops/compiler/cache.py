"""Object code, compiled on first use and kept on disk."""

import contextlib
import hashlib
import importlib.util
import logging
import os
import time
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.saving import staged
from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.compiler.processor import Processor

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_MOST_BYTES = 1 << 29
_KEPT_SECONDS = 30 * 24 * 3600
"""Entries go by age, since another installation may share the folder and still use its own."""

_log = logging.getLogger("onnx_ferry")


def object_code(code: Staged, processor: Processor) -> bytes:
    name = entry_name(code.symbol, code.module, processor)
    if not (compiled := read(name)):
        announce(code)
        write(name, compiled := _compile(code, processor))
    return compiled


def entry_name(symbol: str, module: str, processor: Processor) -> str:
    """For code that the sources beside `module` shape."""
    return f"{symbol}-{fingerprint(module, processor)}.o"


def announce(kernel: object) -> None:
    _log.info("compiling %s for this processor; later runs reuse it", kernel)


def write(name: str, compiled: bytes, *, private: bool = False) -> None:
    """Only its owner can read a `private` entry."""
    folder = _folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if private:  # Replacing a file would keep its permissions and its owner.
            (folder / name).unlink(missing_ok=True)
        with staged(folder) as scratch:
            (scratch / name).touch(0o600 if private else 0o666)
            (scratch / name).write_bytes(_checksum(folder / name, compiled) + compiled)
        _remove_unused(folder)
    except (FerryError, OSError):
        _log.info("cannot cache it in %s; set NUMBA_CACHE_DIR to a writable folder", folder)


def read(name: str) -> bytes | None:
    entry = _folder() / name
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    checksum, compiled = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return compiled if checksum == _checksum(entry, compiled) else None


def _folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir(), "onnx-ferry")


def _checksum(entry: Path, compiled: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + compiled).digest()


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
