"""Building, rewriting and saving ONNX graphs. Nothing here knows a particular operator of ours."""

import importlib
import sys
from types import ModuleType
from typing import Any


def _import_onnx_ir_without_sympy() -> None:
    """onnx-ir imports SymPy for arithmetic on symbolic sizes, which we never ask of it.

    That would take longer than all the rest of opening a session, so it waits for its first use.
    """

    def attribute(name: str) -> Any:
        if sys.modules.get("sympy") is not deferred:
            return getattr(importlib.import_module("sympy"), name)
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *arguments: attribute(name)(*arguments)  # For its table of functions.

    deferred = sys.modules["sympy"] = ModuleType("sympy")
    deferred.__getattr__ = attribute  # type: ignore[method-assign]
    try:
        importlib.import_module("onnx_ir")
    finally:
        del sys.modules["sympy"]


if "sympy" not in sys.modules:
    _import_onnx_ir_without_sympy()
