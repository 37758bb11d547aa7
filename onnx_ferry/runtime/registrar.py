"""The library through which onnxruntime learns of the direct bridge's custom ops."""

import ctypes
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Final

from onnxruntime_extensions import default_opset_domain, get_library_path

from onnx_ferry.graphs import operator
from onnx_ferry.graphs.files.saving import scratch_folder
from onnx_ferry.ops.compiler.cache import object_code, private_folder
from onnx_ferry.ops.compiler.code import Staged
from onnx_ferry.ops.compiler.processor import default_processor

IS_OURS: Final = os.name == "nt"
"""Elsewhere it is onnxruntime-extensions."""
DOMAIN: Final[str] = f"{operator.DOMAIN}.direct" if IS_OURS else default_opset_domain()
"""Options can't have one domain from two libraries."""
HOOK: Final = Staged(f"{__package__}.hook", (DOMAIN,))


@dataclass(frozen=True)
class Registrar:
    path: str
    add: Callable[[ctypes.c_void_p], object]
    """Takes a custom op, for the options that load `path` afterwards."""


@cache
def registrar() -> Registrar:
    """Raises OSError if the library may not be loaded, and AttributeError if it has no hook."""
    path, hook = (
        (_own_dll(), HOOK.symbol) if IS_OURS else (get_library_path(), "AddExternalCustomOp")
    )
    return Registrar(path, ctypes.CDLL(path)[hook])  # Never unloaded, so it keeps its list.


def _own_dll() -> str:
    """A loaded DLL can't be replaced or deleted, so processes share one, named by content."""
    from onnx_ferry.ops.compiler.dll import write_dll

    dll = write_dll([object_code(HOOK, default_processor())], ["RegisterCustomOps", HOOK.symbol])
    name = f"hook.{hashlib.sha256(dll).hexdigest()[:16]}.dll"
    with suppress(OSError):
        return _kept(private_folder() / name, dll)
    return _kept(Path(tempfile.mkdtemp(prefix="onnx-ferry-"), name), dll)


def _kept(path: Path, content: bytes) -> str:
    if not path.exists() or path.read_bytes() != content:
        with scratch_folder(path.parent) as scratch:
            (scratch / path.name).write_bytes(content)
            (scratch / path.name).replace(path)
    return str(path.absolute())
