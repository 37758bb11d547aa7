"""The passes between any source and any target, in their order."""

from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.qdq import RECORD_QUANTIZATION
from onnx_ferry.graphs.rewriting.transposes import CancelTransposes
from onnx_ferry.passes import simplifying
from onnx_ferry.passes.idioms import IDIOMS
from onnx_ferry.passes.tables import TABLES


class _MergeEquals(ir.passes.InPlacePass):
    """Patterns know a value by its identity. Besides, onnxruntime merges no equal nodes of ours."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        ports = [dict(y.meta) for y in model.graph.outputs]  # Equal integers may differ in scale.
        common.DeduplicateInitializersPass()(model)
        common.CommonSubexpressionEliminationPass()(model)
        for y, meta in zip(model.graph.outputs, ports, strict=True):
            y.meta.update(meta)
        return ir.passes.PassResult(model, modified=True)


_SHORTEN: Final = Rewrites(simplifying.RULES, IDIOMS)


def simplify(model: ir.Model) -> None:
    """From what a source's rules built to the middle graph, which every target reads."""
    # Some patterns hold only in the source's layout, and some only once transposes have cancelled.
    passes = [simplifying.RULES, _MergeEquals(), _SHORTEN, CancelTransposes(), _SHORTEN]
    run_passes(model, [RECORD_QUANTIZATION, *passes])


def tabulate(model: ir.Model) -> None:
    """For onnxruntime, on which one lookup is faster than a chain of integer steps."""
    run_passes(model, [TABLES, _MergeEquals()])
