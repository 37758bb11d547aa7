"""From what a graph means to what onnxruntime 1.18 and later compute correctly.

Rules and portable bodies say only what they mean. All that onnxruntime lacks or gets wrong is
here: `kernels` has the table of element types, and each other file repairs one family of nodes.
`FAULTS` are the repairs that a session makes in a caller's own nodes, and `supply_kernels`
legalises those of them that onnxruntime can't run at all.
"""

import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.legal import (
    arithmetic,
    kernels,
    missing,
    movement,
    nans,
    quantized,
    reductions,
    spectra,
    windows,
)
from onnx_ferry.graphs.legal.faults import FAULTS
from onnx_ferry.graphs.legal.pairs import PAIRS
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.inspection import all_nodes
from onnx_ferry.graphs.rewriting.targets import add_decompositions

__all__ = ["FAULTS", "FINISHING", "legalise", "supply_kernels", "without_kernels"]

# Repairs come before widening only where they make it needless, so most see no narrow type.
_REWRITES = Rewrites(
    arithmetic.SUBSTITUTES,
    kernels.WIDENING,
    windows.REPAIRS,
    nans.REPAIRS,
    arithmetic.REPAIRS,
    arithmetic.FAULTS,
    arithmetic.SCALES,
    reductions.REPAIRS,
    reductions.FAULTS,
    movement.REPAIRS,
    movement.FAULTS,
    quantized.REPAIRS,
    spectra.REPAIRS,
    missing.SUBSTITUTES,
)
FINISHING = Rewrites(PAIRS, arithmetic.SCALES, movement.FAULTS)
"""The repairs in a graph that a user builds, even in their own nodes and called models."""
_ONE_HOT = Rewrites()  # Its kernels are for a few combinations of three types.
add_decompositions(_ONE_HOT, ["OneHot"])


def legalise(model: ir.Model, only: set[ir.Node] | None = None) -> None:
    """Leave only nodes of ONNX's schemas that onnxruntime has kernels for, or refuse.

    With `only`, the model's other nodes stay as they are.
    """
    others = set() if only is None else set(model.graph.all_nodes()) - only
    run_passes(model, [_REWRITES if only is None else Rewrites(_REWRITES, only=only)])
    for node in model.graph.all_nodes():
        if node not in others and not kernels.has_type(node):
            raise FerryError(kernels.why_it_cannot_run(node))


def without_kernels(model: ir.Model, opset: int) -> list[ir.Node]:
    """The nodes of a typed model that onnxruntime can't run at `opset`. Unique has a repair."""
    nodes = (node for node in all_nodes(model.graph) if node.op_type != "Unique")
    return [node for node in nodes if kernels.lacks_kernel(node, opset)]


def supply_kernels(model: ir.Model) -> None:
    """Legalise just those nodes, in a model of opset 18 or later. One that can't be, stays."""
    nodes = set(without_kernels(model, model.opset_imports[""]))
    run_passes(model, [Rewrites(_REWRITES, _ONE_HOT, only=nodes)])
