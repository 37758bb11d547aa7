"""A function together with all that it reads, as it is now.

numba compiles in the values of globals and closures, and its own cache sees only the source file's
date. Here machine code goes by a digest of the bytecode and those values, so it is never stale, and
a function needs no file.
"""

import dis
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, Final

import numpy as np

_PLAIN: Final = (type(None), bool, int, float, complex, str, bytes, slice, np.generic, np.dtype)
_LIBRARIES: Final = frozenset("builtins cmath math numba numpy operator _operator random".split())


@dataclass(frozen=True)
class Identity:
    digest: str
    lasting: bool
    """Whether the digest means the same in another process."""


def identify(function: FunctionType) -> Identity:
    walk = _Walk(None)
    walk.function(function)
    return Identity(walk.hash.hexdigest()[:32], walk.lasting)


def copied(function: FunctionType, jit: Callable[[FunctionType, Any], Any]) -> FunctionType:
    """A copy that later changes don't reach. `jit(copy, old)` makes a jitted helper anew; `old` is
    None for a plain function."""
    return _Walk(jit).function(function)


def is_jitted(thing: object) -> bool:
    return type(thing).__module__.startswith("numba.") and hasattr(thing, "py_func")


class _Walk:
    def __init__(self, jit: Callable[[FunctionType, Any], Any] | None) -> None:
        self.hash, self.lasting = hashlib.sha256(_toolchain()), True
        self._jit = jit
        self._open: list[object] = []

    def function(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        digest, read, names = _summary(code)
        self.hash.update(digest)
        self._open.append(function)
        scope = {"__name__": function.__module__} | self._members(function.__globals__, read, names)
        cells = [self._cell(cell, names) for cell in function.__closure__ or ()]
        defaults = self._value(function.__defaults__, names)
        self._open.pop()
        # numba names machine code after the function, and takes code of one name for the same.
        name = f"{code.co_name}_{self.hash.hexdigest()[:32]}"
        copy = FunctionType(code.replace(co_qualname=name), scope, None, defaults, tuple(cells))
        copy.__kwdefaults__ = self._members(function.__kwdefaults__ or {}, code.co_varnames, names)
        return copy

    def _cell(self, cell: CellType, names: tuple[str, ...]) -> CellType:
        return cell if cell == CellType() else CellType(self._value(cell.cell_contents, names))

    def _members(
        self, scope: dict[str, Any], read: tuple[str, ...], names: tuple[str, ...]
    ) -> dict[str, Any]:
        present = [name for name in read if name in scope]
        self._note(present)
        return {name: self._value(scope[name], names) for name in present}

    def _value(self, thing: Any, names: tuple[str, ...]) -> Any:
        """`names` are the attributes that may be read from it."""
        kind = type(thing)
        if isinstance(thing, np.generic):
            self._note(thing.dtype, thing.tobytes())
        elif kind in _PLAIN or isinstance(thing, np.dtype):
            self._note(thing)
        elif kind is tuple:
            self._note(kind, len(thing))
            return tuple(self._value(item, names) for item in thing)
        elif kind is np.ndarray:
            self._note(thing.dtype, thing.shape, thing.strides)
            self.hash.update(thing.tobytes())
            return thing.copy("K") if self._jit else thing
        elif name := _library_name(thing):
            self._note(name)
        elif isinstance(thing, ModuleType) and thing not in self._open:
            self._open.append(thing)
            copy = ModuleType(thing.__name__)
            vars(copy).update(self._members(vars(thing), names, names))
            self._open.pop()
            return copy
        elif is_jitted(thing) and thing._can_compile and thing.py_func not in self._open:
            self._note(thing.targetoptions, thing.locals)
            helper = self.function(thing.py_func)
            return self._jit(helper, thing) if self._jit else thing
        elif kind is FunctionType and thing not in self._open and not _is_overloaded(thing):
            helper = self.function(thing)
            return self._jit(helper, None) if self._jit else thing
        else:  # The copy keeps it alive, so nothing else gets its `id`.
            self._note(id(thing))
            self.lasting = False
        return thing

    def _note(self, *facts: object) -> None:
        self.hash.update(repr(facts).encode())


def _is_overloaded(function: FunctionType) -> bool:
    """Whether numba has been given other code for it, which takes importing numba."""
    templates = sys.modules.get("numba.core.typing.templates")
    return bool(templates and any(x is function for x, _ in templates.builtin_registry.globals))


def _library_name(thing: Any) -> str | None:
    """The name of a library's module, function or type, which the library's version vouches for."""
    if isinstance(thing, ModuleType):
        return thing.__name__ if thing.__name__.partition(".")[0] in _LIBRARIES else None
    home = str(getattr(thing, "__module__", None) or type(thing).__module__)
    name = str(getattr(thing, "__name__", None) or getattr(thing, "name", None))
    modules = (home, home.partition(".")[0]) if home.partition(".")[0] in _LIBRARIES else ()
    if any(getattr(sys.modules.get(module), name, None) is thing for module in modules):
        return f"{home}.{name}"
    return None


@lru_cache(maxsize=1024)
def _summary(code: CodeType) -> tuple[bytes, tuple[str, ...], tuple[str, ...]]:
    """Its digest, the globals that it reads, and every name in it; inner functions included."""
    codes = list(_with_inner_code(code))
    facts = [
        (x.co_code, x.co_exceptiontable, x.co_names, x.co_varnames, x.co_freevars, x.co_argcount)
        for x in codes
    ]
    constants = [[_constant(item) for item in x.co_consts] for x in codes]
    steps = [step for x in codes for step in dis.get_instructions(x)]
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    names = {name for x in codes for name in x.co_names}
    digest = hashlib.sha256(repr((facts, constants)).encode()).digest()
    return digest, tuple(sorted(read)), tuple(sorted(names))


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for item in code.co_consts:
        if isinstance(item, CodeType):
            yield from _with_inner_code(item)


def _constant(item: object) -> object:
    if isinstance(item, frozenset):
        return sorted(map(repr, item))
    return CodeType if isinstance(item, CodeType) else item


@cache
def _toolchain() -> bytes:
    settings = {key: x for key, x in os.environ.items() if key.startswith("NUMBA_")}
    settings.pop("NUMBA_CACHE_DIR", None)
    versions = sys.version, np.__version__, importlib.metadata.version("numba")
    return repr((versions, sorted(settings.items()))).encode()
