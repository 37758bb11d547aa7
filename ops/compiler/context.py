"""Settings that hold for all that a block calls, on its own thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_Setting = TypeVar("_Setting")


@contextmanager
def holding(variable: ContextVar[_Setting], setting: _Setting) -> Iterator[_Setting]:
    token = variable.set(setting)
    try:
        yield setting
    finally:
        variable.reset(token)
