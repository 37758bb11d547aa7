"""Machine code on demand: compiled on first use, cached on disk, and loaded without numba.

Importing numba and reading its own cache takes several times as long as starting onnxruntime.
Kernels use none of its run-time support, so a plain object file and LLVM's linker suffice.
"""

import contextlib
import hashlib
import importlib.util
import logging
import os
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.files.saving import staged
from onnx_ferry.ops.kernels.abi import ENTRY_SYMBOL, Kernel
from onnx_ferry.ops.kernels.target import processor, target_machine

_CHECKSUM_BYTES = hashlib.sha256().digest_size

_log = logging.getLogger("onnx_ferry")
_lock = threading.Lock()
_addresses: dict[Kernel, int] = {}


def address_of(kernel: Kernel) -> int:
    """The address of the kernel's C function, valid until the process ends."""
    if kernel not in _addresses:
        with _lock:
            if kernel not in _addresses:
                _addresses[kernel] = _link(_object_code(kernel))
    return _addresses[kernel]


def _object_code(kernel: Kernel) -> bytes:
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir(), "onnx-ferry")
    name = f"{kernel}-{_fingerprint(kernel.module)}.o"
    with contextlib.suppress(OSError):
        stored = (folder / name).read_bytes()
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(code).digest():
            return code

    _log.info("compiling %s for this processor; later runs reuse it", kernel)
    code = _compile(kernel)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with staged(folder) as scratch:
            (scratch / name).write_bytes(hashlib.sha256(code).digest() + code)
    except (FerryError, OSError):
        _log.info("cannot cache it in %s; set NUMBA_CACHE_DIR to a writable folder", folder)
    return code


def _compile(kernel: Kernel) -> bytes:
    arguments = [kernel.module, *(str(int(number)) for number in kernel.variant)]
    environment = {name: value for name, value in os.environ.items() if name[:6] != "NUMBA_"}
    environment["NUMBA_OPT"] = "0"
    _, environment["NUMBA_CPU_NAME"], environment["NUMBA_CPU_FEATURES"] = processor()
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    compiler = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.compiler", *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if compiler.returncode:
        raise FerryError(f"cannot compile {kernel}:\n{compiler.stderr.decode(errors='replace')}")
    return compiler.stdout


@cache
def _fingerprint(module: str) -> str:
    """Changes with anything that the machine code depends on."""
    spec = importlib.util.find_spec(module)
    assert spec is not None
    assert spec.origin is not None
    digest = hashlib.sha256(repr((llvmlite.__version__, processor())).encode())
    for source in [Path(spec.origin), *sorted(Path(__file__).parent.glob("*.py"))]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _link(code: bytes) -> int:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = int(engine.get_function_address(ENTRY_SYMBOL))
    engine.detach()  # Never freed: sessions call this code even as the interpreter shuts down.
    return address
