"""The passes between any source and any target, in their order."""

from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.graphs.rewriting.driver import run_passes
from onnx_ferry.graphs.rewriting.transposes import CancelTransposes
from onnx_ferry.passes.legal import Legalise
from onnx_ferry.passes.tables import TabulateChains

_SIMPLIFYING: Final = (
    CancelTransposes(),
    TabulateChains(),
    common.DeduplicateInitializersPass(),
    # onnxruntime merges equal standard nodes as it loads a model, but not equal nodes of ours.
    common.CommonSubexpressionEliminationPass(),
)


def simplify(model: ir.Model) -> None:
    """From what a source's rules built to the middle graph, which every target reads."""
    run_passes(model, _SIMPLIFYING)


def legalise(model: ir.Model) -> None:
    """From the middle graph, or a portable body, to one that onnxruntime computes correctly."""
    run_passes(model, [Legalise()])
