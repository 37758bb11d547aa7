"""Exact converters between ONNX and the edge dialects, and fast kernels for onnxruntime.

The names in `__all__`, here and in the modules that it names, are the public surface.
So are those of the dialects in `converters`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from onnx_ferry import converters
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.value import Value
from onnx_ferry.ops.batch_gather import gather
from onnx_ferry.ops.distinct import unique
from onnx_ferry.ops.ordering.cumulative_extreme import cummax, cummin
from onnx_ferry.ops.ordering.cumulative_product import cumprod
from onnx_ferry.ops.ordering.pairwise_distance import cdist
from onnx_ferry.ops.ordering.search_sorted import searchsorted
from onnx_ferry.ops.permute import permute
from onnx_ferry.ops.segment_reduce import segment_reduce
from onnx_ferry.ops.unstack import unstack

if TYPE_CHECKING:
    from onnx_ferry import fft, linalg, special
    from onnx_ferry.converters.formats import convert
    from onnx_ferry.converters.pytorch.exporting import from_torch
    from onnx_ferry.converters.tflite.target import to_tflite
    from onnx_ferry.converters.tosa.target import to_tosa
    from onnx_ferry.decorator import operator
    from onnx_ferry.graph import Graph
    from onnx_ferry.ops.ordering.grouping import histogram, index_reduce, unique_consecutive
    from onnx_ferry.ops.ordering.statistics import kthvalue, median, mode
    from onnx_ferry.passes.lowering import lower
    from onnx_ferry.passes.raising import optimize
    from onnx_ferry.runtime.compiling import compile
    from onnx_ferry.runtime.sessions import bind, register, session
    from onnx_ferry.runtime.streams import Stream

__all__ = [
    "FerryError",
    "Graph",
    "Stream",
    "Value",
    "bind",
    "cdist",
    "compile",
    "convert",
    "converters",
    "cummax",
    "cummin",
    "cumprod",
    "fft",
    "from_torch",
    "gather",
    "histogram",
    "index_reduce",
    "kthvalue",
    "linalg",
    "lower",
    "median",
    "mode",
    "operator",
    "optimize",
    "permute",
    "register",
    "searchsorted",
    "segment_reduce",
    "session",
    "special",
    "to_tflite",
    "to_tosa",
    "unique",
    "unique_consecutive",
    "unstack",
]

# Imported on first use: a process that only runs a model shouldn't wait for the graph library.
_HOME_MODULES = {
    "Graph": "graph",
    "Stream": "runtime.streams",
    "bind": "runtime.sessions",
    "compile": "runtime.compiling",
    "convert": "converters.formats",
    "from_torch": "converters.pytorch.exporting",
    "histogram": "ops.ordering.grouping",
    "index_reduce": "ops.ordering.grouping",
    "kthvalue": "ops.ordering.statistics",
    "lower": "passes.lowering",
    "median": "ops.ordering.statistics",
    "mode": "ops.ordering.statistics",
    "operator": "decorator",
    "optimize": "passes.raising",
    "register": "runtime.sessions",
    "session": "runtime.sessions",
    "to_tflite": "converters.tflite.target",
    "to_tosa": "converters.tosa.target",
    "unique_consecutive": "ops.ordering.grouping",
}
_SUBMODULES = ("fft", "linalg", "special")
Value.numpy_tables += [f"{__name__}.ops.{x}.numpy" for x in ("linalg", "ordering", "spectral")]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _HOME_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOME_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
