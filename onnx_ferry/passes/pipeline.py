"""The passes between any source and any target, in their order."""

from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.transposes import CancelTransposes
from onnx_ferry.passes import simplifying
from onnx_ferry.passes.idioms import IDIOMS
from onnx_ferry.passes.tables import TABLES

# Patterns know a value by its identity. Besides, onnxruntime merges no equal nodes of ours.
_MERGE_EQUALS: Final = (
    common.DeduplicateInitializersPass(),
    common.CommonSubexpressionEliminationPass(),
)
_SHORTEN: Final = Rewrites(simplifying.RULES, IDIOMS)


def simplify(model: ir.Model) -> None:
    """From what a source's rules built to the middle graph, which every target reads."""
    # Some patterns hold only in the source's layout, and some only once transposes have cancelled.
    passes = [simplifying.RULES, *_MERGE_EQUALS, _SHORTEN, CancelTransposes(), _SHORTEN]
    run_passes(model, passes)


def tabulate(model: ir.Model) -> None:
    """For onnxruntime, on which one lookup is faster than a chain of integer steps."""
    run_passes(model, [TABLES, *_MERGE_EQUALS])
