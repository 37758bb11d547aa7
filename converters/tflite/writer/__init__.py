"""Writing the middle graph as a TensorFlow Lite flatbuffer.

1. `ARRANGE` rules turn layers into builtin operators between transposes. What TensorFlow Lite
   lacks comes from the table of decompositions.
2. The planner cancels those transposes, and tensors of many axes get fewer.
3. `SELECT` rules lower the rest. Any rule may build standard nodes, which are lowered in turn.
4. What lies between a DequantizeLinear and a QuantizeLinear becomes quantized, and the `FINISH`
   rules lower those of the two that are left.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.converters.options import ConversionOptions
from onnx_ferry.converters.tflite.writer import obstacles
from onnx_ferry.converters.tflite.writer.aliases import protect_shared_memory
from onnx_ferry.converters.tflite.writer.carrying import carried
from onnx_ferry.converters.tflite.writer.conversions import warn_of_spelled_integers
from onnx_ferry.converters.tflite.writer.emitter import emit, ports_of
from onnx_ferry.converters.tflite.writer.infinities import keep_infinities
from onnx_ferry.converters.tflite.writer.instructions import DOMAIN, MOST_AXES
from onnx_ferry.converters.tflite.writer.integer_forms import put_in_integer_forms
from onnx_ferry.converters.tflite.writer.movement import own_tensors
from onnx_ferry.converters.tflite.writer.overflows import CLAMP_HUGE_FLOATS
from onnx_ferry.converters.tflite.writer.quantized import compute_in_integers
from onnx_ferry.converters.tflite.writer.tables import tabulate
from onnx_ferry.graphs.decompositions import DECOMPOSITIONS, LAST_RESORTS, recurrent
from onnx_ferry.graphs.rewriting.doubles import without_doubles
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.lowerings import Lowerings, by_body, stage, until_done
from onnx_ferry.graphs.rewriting.ports import put_channels_last
from onnx_ferry.graphs.rewriting.range_analysis import analyse
from onnx_ferry.graphs.rewriting.ranks import with_at_most
from onnx_ferry.graphs.rewriting.shuffles import EXPOSE, SHORTEN
from onnx_ferry.graphs.rewriting.targets import add_decompositions, decompose
from onnx_ferry.graphs.rewriting.transposes import CancelTransposes
from onnx_ferry.graphs.rewriting.while_loops import MOST_TRIPS
from onnx_ferry.graphs.state import updates_of
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops import OPERATORS
from onnx_ferry.passes.pipeline import simplify
from onnx_ferry.passes.quantized.floats import warn_of_floats
from onnx_ferry.passes.quantized.pairs import PAIRS
from onnx_ferry.passes.quantized.ports import make_ports_integer
from onnx_ferry.passes.simplifying import RULES as SIMPLIFYING

_FILES: Final = """
    elements arithmetic control conversions indexing layers movement reductions resize selections
""".split()
"""The first changes a node's types, so its rules go before the others."""

_stage: Final = partial(stage, __name__, _FILES)

_OWN: Final = Rewrites(_stage("ARRANGE"), _stage("SELECT")).operators
_TABLE: Final = Lowerings()
_TABLE.add(*recurrent.LOOPS)(partial(decompose, table=recurrent.LOOPS))
_TABLE.add("Det", "Erf", "MeanVarianceNormalization")(partial(decompose, table=LAST_RESORTS))
add_decompositions(_TABLE, DECOMPOSITIONS.keys() - _OWN - _TABLE.operators | {"MatMul"})
_ARRANGE: Final = Rewrites(_stage("ARRANGE"), _TABLE, by_body(OPERATORS.keys() - _OWN), PAIRS)
_SELECT: Final = Rewrites(with_at_most(MOST_AXES), _ARRANGE, _stage("SELECT"))
LOWERED: Final = _SELECT.operators | {"Identity"}
"""The operators that have a rule."""


def write(
    model: ir.Model,
    state: Mapping[str | None, Array],
    options: ConversionOptions,
    channels_last: Collection[str],
    integer_ports: bool,
) -> bytes:
    """The file for a typed graph, which is used up. Its warnings are left in the model."""
    graph, unused = model.graph, common.RemoveUnusedNodesPass()
    obstacles.refuse_hidden_ranks(graph, channels_last, LOWERED)
    put_channels_last(model, channels_last, state)
    if integer_ports:
        make_ports_integer(model, state)
    is_integer = not any(
        x.dtype and x.dtype.is_floating_point() for x in (*graph.inputs, *graph.outputs)
    )
    # The passes of the middle would merge operators that differ only in their scales.
    is_kept = any(node.domain == DOMAIN for node in graph.all_nodes())
    run_passes(model, [*without_doubles(LOWERED - {*OPERATORS}, "TensorFlow Lite"), unused])
    if not is_kept:
        run_passes(model, [until_done(PAIRS)])
        simplify(model)
        run_passes(model, [until_done(PAIRS)])  # For weights that lay behind an Identity.
        obstacles.refuse_infinite_scales(graph)
        tabulate(model)
        run_passes(model, [_stage("PREPARE")])
        put_in_integer_forms(model, for_npu=is_integer)
    warn_of_spelled_integers(model)

    analyse(model, MOST_TRIPS)
    run_passes(model, [until_done(_ARRANGE), SIMPLIFYING, EXPOSE, CancelTransposes()])
    run_passes(model, [until_done(Rewrites(PAIRS, SHORTEN, SIMPLIFYING))])
    keep_infinities(model)
    analyse(model, MOST_TRIPS)
    run_passes(model, [until_done(_SELECT), unused])
    if not is_kept:
        obstacles.refuse(graph, LOWERED)  # Behind an obstacle, even a rank may be unknown.
        compute_in_integers(model, insists=is_integer)
    obstacles.refuse(graph, LOWERED)
    warn_of_floats(model)
    if not is_kept:
        run_passes(model, [CLAMP_HUGE_FLOATS])
    run_passes(model, [_stage("FINISH"), own_tensors(updates_of(state)), unused])
    protect_shared_memory(model)
    turned = {*channels_last} ^ {*options.channels_first}
    return emit(graph, state, carried(model, ports_of(graph, state), turned, options.signature))
