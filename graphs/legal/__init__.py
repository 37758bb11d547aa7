"""From what a graph means to what onnxruntime 1.18 and later compute correctly.

Rules and portable bodies say only what they mean. All that onnxruntime lacks or gets wrong is
here: `kernels` has the table of element types, and each other file repairs one family of nodes.
`FAULTS` are the repairs that a session makes in a caller's own nodes.
"""

import onnx_ir as ir

from onnx_ferry.graphs.legal import (
    arithmetic,
    kernels,
    movement,
    nans,
    quantized,
    reductions,
    windows,
)
from onnx_ferry.graphs.legal.faults import FAULTS
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes

__all__ = ["FAULTS", "legalise"]

# Repairs come before widening only where they make it needless, so most see no narrow type.
_REWRITES = Rewrites(
    arithmetic.SUBSTITUTES,
    kernels.WIDENING,
    windows.REPAIRS,
    nans.REPAIRS,
    arithmetic.REPAIRS,
    arithmetic.FAULTS,
    reductions.REPAIRS,
    reductions.FAULTS,
    movement.REPAIRS,
    movement.FAULTS,
    quantized.REPAIRS,
)


def legalise(model: ir.Model) -> None:
    """Leave only nodes of ONNX's schemas that onnxruntime has kernels for, or refuse."""
    run_passes(model, [_REWRITES])
    for node in model.graph.all_nodes():
        kernels.require_kernel(node)
