"""Putting machine code into this process, where it stays until the end."""

import ctypes
import os
from functools import cache
from typing import TypeVar

import llvmlite.binding as llvm

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.compiler.cache import object_code
from onnx_ferry.ops.compiler.code import Code, Compiled, Loaded, Staged
from onnx_ferry.ops.compiler.lock import LOCK
from onnx_ferry.ops.compiler.processor import default_processor

_Object = TypeVar("_Object")
_addresses: dict[str, int] = {}


def address_of(code: Code) -> int:
    if isinstance(code, Loaded):
        return code.address
    if code.symbol not in _addresses:
        with LOCK:
            if code.symbol not in _addresses:
                if isinstance(code, Staged):
                    code = Compiled(code.symbol, object_code(code, default_processor()))
                _addresses[code.symbol] = _link(code)
    return _addresses[code.symbol]


def immortal(thing: _Object) -> _Object:
    """Make `thing` outlive the interpreter: sessions run even as that shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def _link(code: Compiled) -> int:
    try:
        if os.name == "nt":
            from onnx_ferry.ops.compiler.windows_loader import map_code

            return map_code(code)
        return _link_by_jit(code)
    except RuntimeError as error:
        raise FerryError(f"cannot load the kernel {code}: {error}") from None


def _link_by_jit(code: Compiled) -> int:
    library = llvm.JITLibraryBuilder().add_object_img(code.object_code).add_current_process()
    name = f"{code.symbol}.{os.urandom(4).hex()}"
    linked = library.export_symbol(code.symbol).link(_engine(), name)
    linked.detach()
    return int(linked[code.symbol])


@cache
def _engine() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section apart, perhaps beyond the 4 GB that Arm's code reaches.
    is_arm = default_processor().architecture == "aarch64"
    engine = llvm.create_lljit_compiler(use_jit_link=is_arm, suppress_errors=True)
    return immortal(engine)
