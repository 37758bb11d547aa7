"""Importing a dependency without a slow part of it that we never use."""

import importlib
import sys
from types import ModuleType
from typing import Any


def import_deferring(module: str, slow: str) -> None:
    """Import `module`, but leave the module `slow`, which it imports, until its first use."""

    def attribute(name: str) -> Any:
        if sys.modules.get(slow) is not deferred:
            return getattr(importlib.import_module(slow), name)
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *arguments, **options: attribute(name)(*arguments, **options)

    if slow in sys.modules:
        return
    deferred = sys.modules[slow] = ModuleType(slow)
    deferred.__getattr__ = attribute  # type: ignore[method-assign]
    try:
        importlib.import_module(module)
    finally:
        del sys.modules[slow]
