"""A function together with all that it reads, as it is now.

The values of globals and closures are compiled in. Machine code goes by a digest of the bytecode
and those values, so it is never stale, and a function needs no file. Arrays are the exception: a
kernel is given them as it runs, so their elements are in neither the digest nor the code.
"""

import builtins
import dis
import hashlib
import importlib.metadata
import sys
from collections import namedtuple
from functools import cache, lru_cache
from pathlib import PurePath
from types import CellType, CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, Final

import numpy as np

from onnx_ferry.graphs.types.tensor_type import Array

_PLAIN: Final = (NoneType, EllipsisType, bool, int, float, str)
_LIBRARIES: Final = frozenset("builtins math numba numpy operator _operator".split())
_NAMED_TUPLE: Final = set(vars(namedtuple("Empty", "")))
_MOST_DEPTH: Final = 16


class Snapshot:
    """`function` is a copy that later assignments don't reach."""

    def __init__(self, function: FunctionType) -> None:
        self.arrays: list[Array] = []
        self.holds_data = False
        """Whether a tuple from outside the function may end up in the code."""
        self._hash = hashlib.sha256(_toolchain())
        self._copies: dict[FunctionType, FunctionType] = {}
        self.function = self._function(function, 0)
        self.digest = self._hash.hexdigest()

    def _function(self, function: FunctionType, depth: int) -> FunctionType:
        if function in self._copies:
            self._note(list(self._copies).index(function))
            return self._copies[function]
        digest, read, names = _summary(function.__code__, function.__code__.co_filename)
        self._note(digest)
        cells = tuple(CellType() for _ in function.__closure__ or ())
        # Without `__builtins__`, NumPy's C code can't import when Python runs the copy.
        scope = {"__name__": function.__module__, "__builtins__": vars(builtins)}
        copy = self._copies[function] = FunctionType(function.__code__, scope, closure=cells)
        scope |= self._members(function.__globals__, read, names, depth)
        for new, old in zip(cells, function.__closure__ or (), strict=True):
            self._note(is_set := old != CellType())
            if is_set:
                new.cell_contents = self._value(old.cell_contents, names, depth)
        if depth:  # The operator's own defaults are attributes.
            defaults = function.__defaults__ or ()
            copy.__defaults__ = tuple(self._value(x, names, depth) for x in defaults)
            keywords = function.__kwdefaults__ or {}
            copy.__kwdefaults__ = self._members(keywords, tuple(keywords), names, depth)
        return copy

    def _members(
        self, scope: dict[str, Any], read: tuple[str, ...], names: tuple[str, ...], depth: int
    ) -> dict[str, Any]:
        self._note(present := [name for name in read if name in scope])
        return {name: self._value(scope[name], names, depth) for name in present}

    def _value(self, thing: Any, names: tuple[str, ...], depth: int) -> Any:
        """`names` are the attributes that may be read from it."""
        if type(thing).__name__ == "CPUDispatcher":  # Under numba's decorator.
            thing = thing.py_func
        self._note(type(thing).__name__)
        if type(thing) is np.ndarray:
            if not any(thing is x for x in self.arrays):
                self.arrays.append(thing)
            place = [thing is x for x in self.arrays].index(True)
            self._note(place, thing.dtype.str, thing.ndim, thing.flags.c_contiguous)
        elif not is_immutable(thing):
            pass  # It is never translated.
        elif depth > _MOST_DEPTH:
            return object()
        elif isinstance(thing, tuple):
            self._note(len(thing), getattr(thing, "_fields", None))
            self.holds_data |= not all(isinstance(x, (np.ndarray, tuple)) for x in thing)
            return tuple.__new__(type(thing), [self._value(x, names, depth + 1) for x in thing])
        elif is_helper(thing):
            return self._function(thing, depth + 1)
        elif isinstance(thing, ModuleType) and not _is_from_library(thing):
            copy = ModuleType(thing.__name__)
            # Modules may import each other in a ring.
            vars(copy).update(self._members(vars(thing), names, names, depth + 4))
            return copy
        elif isinstance(thing, np.generic):
            self._note(thing.tobytes())
        else:
            self._note(getattr(thing, "__module__", None), getattr(thing, "__name__", thing))
        return thing

    def _note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())


def is_immutable(thing: Any) -> bool:
    """Whether a digest can vouch for it, given that it does for any items and members."""
    kind = type(thing)
    if isinstance(thing, tuple):
        is_named = kind.__bases__ == (tuple,) and hasattr(kind, "_fields")
        special = {name for name, x in vars(kind).items() if name.endswith("__") and callable(x)}
        return kind is tuple or (is_named and special <= _NAMED_TUPLE)
    if kind is slice:
        return all(type(x) in _PLAIN for x in (thing.start, thing.stop, thing.step))
    if isinstance(thing, (np.number, np.bool_, np.dtype)):
        return _is_from_library(kind)
    is_exception = kind is type and issubclass(thing, Exception)
    return kind in (*_PLAIN, FunctionType, ModuleType) or is_exception or _is_from_library(thing)


def is_helper(thing: object) -> bool:
    return type(thing) is FunctionType and not _is_from_library(thing)


def _is_from_library(thing: Any) -> bool:
    """Whether it is a library's module, function or type, which the version vouches for."""
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0] in _LIBRARIES
    if not callable(thing):
        return False
    home = "numpy" if type(thing) is np.ufunc else str(getattr(thing, "__module__", None))
    found = getattr(sys.modules.get(home), str(getattr(thing, "__name__", None)), None)
    return home.partition(".")[0] in _LIBRARIES and found is thing


@lru_cache(maxsize=1024)
def _summary(code: CodeType, file: str) -> tuple[bytes, tuple[str, ...], tuple[str, ...]]:
    """Its digest, the globals that it reads, and every name in it. Messages cite file and line."""
    constants = [x if is_immutable(x) else type(x) for x in code.co_consts]
    facts = (
        (code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags),
        (PurePath(file).name, code.co_firstlineno, code.co_linetable),
    )
    read = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return hashlib.sha256(repr(facts).encode()).digest(), tuple(sorted(read)), code.co_names


@cache
def _toolchain() -> bytes:
    return repr((sys.version, np.__version__, importlib.metadata.version("numba"))).encode()
