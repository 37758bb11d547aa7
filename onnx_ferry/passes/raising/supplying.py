"""Other standard nodes for those of a caller's model that onnxruntime has no kernel for."""

from typing import Final

import onnx_ir as ir

from onnx_ferry.graphs.files.versions import ir_version_for, require_ir_version
from onnx_ferry.graphs.legal import supply_kernels, without_kernels
from onnx_ferry.graphs.legal.kernels import why_it_cannot_run
from onnx_ferry.graphs.operator import OPSET
from onnx_ferry.graphs.rewriting.inspection import describe
from onnx_ferry.passes.bodies import recognize
from onnx_ferry.passes.lowering import OLDEST_OPSET
from onnx_ferry.passes.opsets.spelling import NEWEST_OPSET, respell_all
from onnx_ferry.passes.opsets.stand_ins import raise_opset
from onnx_ferry.passes.preparing import inline_user_functions, our_nodes, user_functions

_LEAST_OPSET: Final = 18


def supply(model: ir.Model) -> tuple[set[str], list[str], list[str]]:
    """The operators that a typed model lacked, the changes, and notices of the nodes that stay.

    It keeps its opset if that is 13 or later, and can express the new nodes.
    """
    old = model.opset_imports.get("", OPSET)
    if old > NEWEST_OPSET or not (lacking := without_kernels(model, old)):
        return set(), [], []
    changes, raised = [], max(old, _LEAST_OPSET)
    require_ir_version(model)
    if raised != old:
        changes += inline_user_functions(model, user_functions(model))
        raise_opset(model, raised)
    supply_kernels(model)
    notices = [f"kept {why_it_cannot_run(x)}" for x in without_kernels(model, raised)]
    changes += [f"replaced {describe(x)}, which lacks a kernel" for x in lacking if not x.graph]
    if not respell_all(model, max(old, OLDEST_OPSET)):
        raise_opset(model, raised)
    if (new := model.opset_imports[""]) != old:
        require_ir_version(model, ir_version_for(new))
        recognize(our_nodes(model))  # For bodies of that opset.
        changes.append(f"converted opset {old} to {new}")
    return {node.op_type for node in lacking}, changes, notices
