"""From a builder's graph to a finished model."""

from collections.abc import Callable, Sequence

import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.files.functions import attach_bodies
from onnx_ferry.graphs.files.versions import ir_version_for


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
    for rewrite in rewrites:
        rewrite(model)
    passes.DeduplicateInitializersPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    attach_bodies(model)
    for value in model.graph.initializers.values():
        value.type = value.shape = None  # The tensor says as much.
    return model
