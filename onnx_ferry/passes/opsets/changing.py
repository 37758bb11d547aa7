"""The pass: first what the target opset lacks is built from other nodes, then all are respelled.

onnx's version converter is of no use here. It changes results, and writes invalid nodes.
"""

import onnx_ir as ir

from onnx_ferry.errors import located
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.inspection import describe, standard_type
from onnx_ferry.passes.opsets.spelling import respell, state_defaults
from onnx_ferry.passes.opsets.substitutes import (
    ADDED_IN,
    BEFORE,
    FOR_OLD_RUNTIMES,
    NEWER_RUNTIMES_OPSET,
)


def change_opset(model: ir.Model, opset: int) -> None:
    """Change the standard nodes of a typed graph and its subgraphs, or refuse one by name."""
    old = model.opset_imports[""]
    if old == opset:
        return
    originals = set(model.graph.all_nodes())
    if opset < old:
        for node in list(model.graph.all_nodes()):  # The table knows our own opset alone.
            if old < OPSET and ADDED_IN.get(standard_type(node) or "", 0) > opset:
                with located(describe(node)):
                    respell(node, old, OPSET)
        for node in originals:  # The substitutes read a node with the defaults of our own opset.
            state_defaults(node, old, OPSET)
        substitutes = (rewrites for version, rewrites in BEFORE.items() if version > opset)
        Rewrites(*substitutes, opset=OPSET)(model)
        if opset < NEWER_RUNTIMES_OPSET:
            FOR_OLD_RUNTIMES(model)
    for node in list(model.graph.all_nodes()):
        if not node.domain:
            with located(describe(node)):
                respell(node, old if node in originals else OPSET, opset)
    model.opset_imports[""] = opset
