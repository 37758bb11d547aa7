"""The pass: first what the target opset lacks is built from other nodes, then all are respelled.

onnx's version converter is of no use here. It changes results, and writes invalid nodes.
"""

import onnx_ir as ir

from onnx_ferry.errors import located
from onnx_ferry.graphs.decompositions import DECOMPOSITIONS
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.inspection import describe, standard_type
from onnx_ferry.graphs.rewriting.targets import add_decompositions
from onnx_ferry.passes.opsets.spelling import has_operator, respell, state_defaults
from onnx_ferry.passes.opsets.substitutes import BEFORE, FOR_OLD_RUNTIMES, NEWER_RUNTIMES_OPSET


def change_opset(model: ir.Model, opset: int) -> None:
    """Change the standard nodes of a typed graph and its subgraphs, or refuse one by name."""
    old = model.opset_imports[""]
    if old == opset:
        return
    originals = set(model.graph.all_nodes())
    if opset < old:
        # What came up to opset 11, such as Range, has entries that need fixed shapes.
        lacked = {op for op in DECOMPOSITIONS if not has_operator(op, max(opset, 11))}
        for node in list(model.graph.all_nodes()):  # The rewrites know our own opset alone.
            if old < OPSET and standard_type(node) in lacked:
                with located(describe(node)):
                    respell(node, old, OPSET)
            state_defaults(node, old, OPSET)
        substitutes = Rewrites(*(x for since, x in BEFORE.items() if since > opset), opset=OPSET)
        add_decompositions(substitutes, lacked)
        substitutes(model)
        if opset < NEWER_RUNTIMES_OPSET:
            FOR_OLD_RUNTIMES(model)
    for node in list(model.graph.all_nodes()):
        if not node.domain:
            with located(describe(node)):
                respell(node, old if node in originals else OPSET, opset)
    model.opset_imports[""] = opset
