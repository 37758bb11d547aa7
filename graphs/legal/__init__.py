"""From what a graph means to what onnxruntime 1.18 and later compute correctly.

Rules and portable bodies say only what they mean. All that onnxruntime lacks or gets wrong is
here: `kernels` has the table of element types, and each other file repairs one family of nodes.
"""

import onnx_ir as ir

from onnx_ferry.graphs.legal import arithmetic, kernels, movement, nans, quantized, windows
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes

# Repairs come before widening only where they make it needless, so most see no narrow type.
_REWRITES = Rewrites(
    arithmetic.SUBSTITUTES,
    kernels.WIDENING,
    windows.REPAIRS,
    nans.REPAIRS,
    arithmetic.REPAIRS,
    movement.REPAIRS,
    quantized.REPAIRS,
)


def legalise(model: ir.Model) -> None:
    """Leave only nodes of ONNX's schemas that onnxruntime has kernels for, or refuse."""
    run_passes(model, [_REWRITES])
    for node in model.graph.all_nodes():
        kernels.require_kernel(node)
