"""Mapping an object file into this process on Windows.

LLVM's JIT won't do there. It may put sections out of each other's reach, registers no unwind data,
and takes `malloc` from whichever C library it meets first.
"""

import ctypes
from ctypes import c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any, Final

from onnx_ferry.ops.compiler.code import Compiled
from onnx_ferry.ops.compiler.coff import link

_COMMIT_AND_RESERVE: Final = 0x3000
_READ, _READ_WRITE, _READ_EXECUTE = 0x02, 0x04, 0x20
_PROTECTIONS: Final = {".text": _READ_EXECUTE, ".data": _READ_WRITE}
_FUNCTION_ENTRY_BYTES: Final = 12


def map_code(code: Compiled) -> int:
    """Gives the address of its symbol, or raises RuntimeError as the JIT does."""
    image = link([code.object_code])
    for library, slots in image.imports.items():
        for function, slot in slots.items():
            image.add("<q", slot, _imported(library, function))
    size = len(image.memory)
    base = _call(c_void_p, "VirtualAlloc", None, c_size_t(size), _COMMIT_AND_RESERVE, _READ_WRITE)
    for place in image.pointers:
        image.add("<q", place, base)
    ctypes.memmove(base, bytes(image.memory), size)
    for name, span in image.sections.items():
        pages, old = (c_void_p(base + span.start), c_size_t(len(span))), ctypes.byref(c_uint32())
        _call(ctypes.c_int, "VirtualProtect", *pages, _PROTECTIONS.get(name, _READ), old)
    if table := image.sections.get(".pdata"):
        entries = c_void_p(base + table.start), len(table) // _FUNCTION_ENTRY_BYTES
        _call(ctypes.c_bool, "RtlAddFunctionTable", *entries, c_void_p(base))
    return base + image.symbols[code.symbol]


def _imported(library: str, function: str) -> int:
    for source in (_system_library(library), ctypes.pythonapi):
        if hasattr(source, function):
            return ctypes.cast(source[function], c_void_p).value or 0
    raise RuntimeError(f"{library} has no function {function}")


def _call(result: Any, name: str, *arguments: object) -> int:
    function = _system_library("kernel32.dll")[name]
    function.restype = result
    if not (answer := function(*arguments)):
        raise RuntimeError(f"{name} failed")
    return int(answer)


@cache
def _system_library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(name)
