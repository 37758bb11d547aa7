"""The one table of standard operators in terms of simpler ones.

An entry is a function `(op, *inputs, **attributes)`. Its keyword-only parameters are the attributes
that it reads, and `results` for the node's output types. It returns a value or one for each output,
or None for a node that is simple already. It may use other entries' operators, but not in a circle.

A target takes the entries for what it lacks from `graphs.rewriting.targets`. The `FORMULAS` use
only `op` and Python's operators, so they also run on arrays, or on a kernel's terms.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Final

from onnx_ferry.graphs.decompositions import (
    grids,
    indexing,
    movement,
    normalizations,
    patches,
    precise,
    products,
    quantization,
    recurrent,
    reductions,
    spectra,
    windows,
)
from onnx_ferry.graphs.decompositions.formulas import FORMULAS
from onnx_ferry.graphs.decompositions.steps import Entries

ROUNDING: Final[Entries] = {
    **FORMULAS,
    **grids.ENTRIES,
    **normalizations.ENTRIES,
    **products.ENTRIES,
    **recurrent.ENTRIES,
    **reductions.ENTRIES,
    **spectra.ENTRIES,
    **windows.ENTRIES,
}
"""Their steps would round and overflow too much in 16-bit floats, so they are given float32."""
DECOMPOSITIONS: Final[Entries] = {
    **ROUNDING,
    **indexing.ENTRIES,
    **movement.ENTRIES,
    **quantization.ENTRIES,
}
LAST_RESORTS: Final[Entries] = {
    **patches.ENTRIES,
    **precise.ENTRIES,
    "Det": products.determinant,
    "MeanVarianceNormalization": normalizations.by_mean_and_variance,
}
"""For a target that has these operators, but not in every type. They come before the others."""


def attributes_for(function: Callable[..., Any], available: Mapping[str, Any]) -> dict[str, Any]:
    """Those that it has a keyword-only parameter for. One called `attributes` gets them all."""
    found = {**available, "attributes": available}
    return {name: found[name] for name in _keywords(function) if name in found}


@functools.cache
def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    return [name for name, item in parameters.items() if item.kind is item.KEYWORD_ONLY]
