"""From a builder's graph to a finished model."""

from collections.abc import Callable, Sequence
from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import OWN_KEY, Builder
from onnx_ferry.graphs.files.functions import attach_bodies
from onnx_ferry.graphs.files.inlining import rename_clashes
from onnx_ferry.graphs.files.versions import ir_version_for, require_ir_version
from onnx_ferry.graphs.legal import legalise

IS_TYPED_KEY: Final = "onnx_ferry.is_typed"
"""Set in the `meta` of a model whose types are a builder's, and so are true."""


def export(
    builder: Builder, rewrites: Sequence[Callable[[ir.Model], object]] = (), *, copy: bool = True
) -> ir.Model:
    """The graph after `rewrites`, without dead code and with portable bodies.

    Without `copy`, the builder is used up.
    """
    if not builder.graph.outputs:
        raise FerryError(f"graph {builder.graph.name!r} has no outputs")
    graph = builder.graph.clone() if copy else builder.graph
    model = ir.Model(graph, ir_version=ir_version_for(builder.opset), producer_name="onnx-ferry")
    passes.RemoveUnusedNodesPass()(model)
    own = () if builder.admits_semantics else [x for x in graph.all_nodes() if OWN_KEY in x.meta]
    if own:
        legalise(model, set(own))
    for rewrite in rewrites:
        rewrite(model)
    require_ir_version(model, ir_version_for(model.opset_imports[""]))
    passes.DeduplicateInitializersPass()(model)
    _unshare_running_statistics(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    rename_clashes(model)
    attach_bodies(model)
    for value in model.graph.initializers.values():
        value.type = value.shape = None  # The tensor says as much.
    model.meta[IS_TYPED_KEY] = True
    return model


def _unshare_running_statistics(graph: ir.Graph) -> None:
    """In training mode, onnxruntime overwrites a BatchNormalization's mean and variance."""
    for node in graph.all_nodes():
        if node.op_type == "BatchNormalization" and node.attributes.get_int("training_mode"):
            for index, x in enumerate(node.inputs[3:], start=3):
                if x is not None and x.const_value is not None and len(x.uses()) > 1:
                    tensor = ir.Tensor(x.const_value.numpy())
                    own = ir.Value(name=f"{node.name}/input{index}", const_value=tensor)
                    graph.register_initializer(own)
                    node.replace_input_with(index, own)
