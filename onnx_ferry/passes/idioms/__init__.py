"""One standard operator in place of the several that a source spells it with.

The result is the same up to rounding, NaN included.
"""

from typing import Final

from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.passes.idioms import activations, layers, normalizations

IDIOMS: Final = Rewrites(activations.RULES, normalizations.RULES, layers.RULES)
