"""What stands for Python's objects while a function is translated.

Whatever is known by then, such as a literal, a type or a tuple, stands for itself.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from types import CodeType
from typing import Any, Final, TypeAlias

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.types import Type, boolean
from onnx_ferry.ops.compiler.values import Value

Kind: TypeAlias = type[Any]
"""A class of numbers: Python's `bool`, `int` or `float`, or one of NumPy's."""

PYTHON_KINDS: Final = (bool, int, float)
NUMPY_KINDS: Final = {x: np.dtype(x).type for x in "b1 i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()}


class UnsupportedError(FerryError):
    """Names a thing whose meaning the translation doesn't vouch for."""

    is_located = False

    def at(self, code: CodeType, line: int) -> "UnsupportedError":
        if not self.is_located:
            self.args = (f"{PurePath(code.co_filename).name}, line {line}: can't compile {self}",)
            self.is_located = True
        return self


class Dynamic:
    """An object with parts that exist only as the kernel runs."""


@dataclass(frozen=True, eq=False)
class Number(Dynamic):
    kind: Kind
    value: Value
    """A Python integer has 64, 128 or 256 bits."""


@dataclass(frozen=True, eq=False)
class Shaped(Dynamic):
    kind: Kind
    shape: tuple[Value, ...]
    ordered: bool
    """Whether NumPy would have the axes in C's order in memory. Sums and views depend on that."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, eq=False)
class Strided(Shaped):
    strides: tuple[Value, ...]
    """In elements."""
    data: Value
    owner: Value
    """The allocation that it lies in, or zero."""
    dense: bool
    """Whether it is surely contiguous here."""
    writable: bool

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.data, Type.of(np.dtype(self.kind)))


@dataclass(frozen=True, eq=False)
class Lazy(Shaped):
    """An array that is not computed yet, so that a whole expression becomes one loop."""

    leaves: tuple[Strided, ...]
    element: Callable[..., Value]
    """Given an element of each leaf."""


@dataclass(frozen=True, eq=False)
class Flat(Dynamic):
    """`a.flat`. A loop uses it up, which a second reference would not see."""

    vector: Strided
    is_shared: bool = False


@dataclass(frozen=True, eq=False)
class Message(Dynamic):
    """A string or an exception, of which a function can only make an error."""

    parts: tuple[Any, ...]
    is_exception: bool = False


@dataclass(frozen=True, eq=False)
class Deferred(Dynamic):
    """`function` with its first arguments: a method, or a call that the interpreter must make."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def numpy_kind(dtype: Any) -> Kind:
    found = np.dtype(dtype)
    if not found.isnative or found.str[1:] not in NUMPY_KINDS:
        raise UnsupportedError(f"the type {found}")
    return NUMPY_KINDS[found.str[1:]]


def kind_of(x: Any) -> Kind:
    if isinstance(x, (Number, Shaped)):
        return x.kind
    if not is_number(x):
        raise UnsupportedError(f"{described(x)} in place of a number or an array")
    return numpy_kind(x.dtype) if isinstance(x, np.generic) else type(x)


def letter(kind: Kind) -> str:
    """One of "biuf"."""
    return str(np.dtype(kind).kind)


def register(kind: Kind) -> Type:
    return boolean if letter(kind) == "b" else Type.of(np.dtype(kind))


def is_number(x: Any) -> bool:
    return type(x) in PYTHON_KINDS or isinstance(x, (Number, np.number, np.bool_))


def described(x: Any) -> str:
    if isinstance(x, Shaped):
        return f"an array of {x.kind.__name__} and rank {x.ndim}"
    if isinstance(x, Number):
        return f"a variable {x.kind.__name__}"
    return str(getattr(x, "__name__", None) or f"a {type(x).__name__}")


def mapped(x: Any, change: Callable[[Any], Any], whole: Any = ()) -> Any:
    """`x` with `change` made to each innermost part, and to each of the classes `whole`."""
    if isinstance(x, whole):
        return change(x)
    if isinstance(x, tuple):  # It may be a named one.
        return tuple.__new__(type(x), [mapped(item, change, whole) for item in x])
    if isinstance(x, list):
        return [mapped(item, change, whole) for item in x]
    if isinstance(x, dict):
        return {name: mapped(item, change, whole) for name, item in x.items()}
    if isinstance(x, slice):
        return slice(*mapped((x.start, x.stop, x.step), change, whole))
    if isinstance(x, Dynamic):
        return dataclasses.replace(x, **mapped(vars(x), change, whole))  # type: ignore[type-var]
    return change(x)


def parts(x: Any, kind: Any) -> list[Any]:
    """Those of a class."""
    found: list[Any] = []
    mapped(x, lambda part: found.append(part) if isinstance(part, kind) else None, kind)
    return found


def is_known(x: Any) -> bool:
    return not parts(x, Dynamic)
