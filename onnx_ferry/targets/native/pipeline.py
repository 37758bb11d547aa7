"""The passes from a typed graph to one with kernel nodes, in their order."""

import onnx_ir as ir

from onnx_ferry.graphs.operator import DOMAIN, operator_name
from onnx_ferry.graphs.rewriting.driver import Rewrites
from onnx_ferry.graphs.rewriting.inspection import OBSTACLE_KEY
from onnx_ferry.graphs.rewriting.scopes import EachGraph
from onnx_ferry.graphs.types.families import RESHAPES
from onnx_ferry.passes.migrations import MIGRATIONS
from onnx_ferry.passes.quantized.narrowing import NARROWING
from onnx_ferry.targets.native.attention import fuse_attention
from onnx_ferry.targets.native.attention_nodes import spell_out_attention
from onnx_ferry.targets.native.costs import LeaveToOnnxruntime
from onnx_ferry.targets.native.elementwise import OPERATORS, MarkDecisiveFloats
from onnx_ferry.targets.native.kernels import verdict_on
from onnx_ferry.targets.native.layers.placing import LAYERS, place_layers
from onnx_ferry.targets.native.layers.products import STORED_WEIGHTS
from onnx_ferry.targets.native.layers.resizes import BY_AXIS
from onnx_ferry.targets.native.loops import fuse_loops
from onnx_ferry.targets.native.movement import MOVEMENTS
from onnx_ferry.targets.native.pieces import REDUCTIONS
from onnx_ferry.targets.native.recurrences import CELLS, fuse_recurrences
from onnx_ferry.targets.native.regions import fuse_regions
from onnx_ferry.targets.native.rows import WHOLE
from onnx_ferry.targets.native.sequences import join_sequences
from onnx_ferry.targets.native.sizes import ShortenSizes
from onnx_ferry.targets.native.spectra import SPECTRA


def fusion_passes(*, sequences: bool = True) -> list[ir.passes.PassBase]:
    """Without `sequences`, each kernel stays a node, and has a row in a profile."""
    joining = [fuse_loops, join_sequences] if sequences else [fuse_loops]
    return [
        MIGRATIONS,
        Rewrites(BY_AXIS, STORED_WEIGHTS),
        NARROWING,
        ShortenSizes(spell_out_attention),
        MarkDecisiveFloats(),
        LeaveToOnnxruntime(),
        SPECTRA,
        EachGraph(fuse_attention, fuse_recurrences, place_layers, fuse_regions, *joining),
    ]


def why_it_stays(node: ir.Node) -> str:
    """For a node that these passes have left."""
    if verdict := verdict_on(node):
        return verdict.reason
    if obstacle := node.meta.get(OBSTACLE_KEY):
        return str(obstacle)
    op_type = operator_name(node.op_type) if node.domain == DOMAIN else node.op_type
    if op_type in RESHAPES:
        return "it costs onnxruntime no copy"
    if op_type in MOVEMENTS:
        return "it has a kernel only among other kernels, and for fixed sizes or one axis"
    if op_type in {
        *OPERATORS,
        *REDUCTIONS,
        *WHOLE,
        *CELLS,
        "Attention",
        *LAYERS,
        *SPECTRA.operators,
        "Loop",
    }:
        return "its kernel doesn't take these types, shapes or attributes"
    return "no kernel computes this operator"
