"""Writing the middle graph as a TOSA 1.0 flatbuffer.

1. `ARRANGE` rules turn layers into TOSA's channels-last operators between transposes. What TOSA
   lacks comes from the table of decompositions.
2. The planner cancels those transposes.
3. `FUSE` rules find the operators that ONNX needs several nodes for, and `SELECT` rules lower the
   rest, once `CHECK` rules have refused what needs 64 bits. Any rule may build standard nodes,
   which are lowered in turn.
4. int64 narrows, the graph is checked, and the emitter writes it.
"""

from collections.abc import Mapping
from functools import partial
from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.converters.tosa.writer import elements, obstacles
from onnx_ferry.converters.tosa.writer.emitter import emit
from onnx_ferry.graphs.decompositions import DECOMPOSITIONS
from onnx_ferry.graphs.rewriting.doubles import without_doubles
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY
from onnx_ferry.graphs.rewriting.lowerings import Lowerings, by_body, stage, until_done
from onnx_ferry.graphs.rewriting.range_analysis import analyse
from onnx_ferry.graphs.rewriting.targets import add_decompositions
from onnx_ferry.graphs.rewriting.transposes import CancelTransposes
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.ops import OPERATORS
from onnx_ferry.passes.pipeline import simplify
from onnx_ferry.passes.quantized import compute_in_integers
from onnx_ferry.passes.quantized.operators import AS_QDQ
from onnx_ferry.passes.quantized.ports import make_ports_integer
from onnx_ferry.passes.quantized.target import IntegerTarget
from onnx_ferry.passes.simplifying import RULES as SIMPLIFYING
from onnx_ferry.passes.tables import BYTE_TABLES

_FILES: Final = """
    unsigned casts integers
    arithmetic bits control convolutions division indexing movement pooling products reductions
    rescaling resize
""".split()
"""The first three change a node's types, so their rules go before the others."""

_stage: Final = partial(stage, __name__, _FILES)

_TABLE: Final = Lowerings()
add_decompositions(_TABLE, DECOMPOSITIONS.keys() - {"GreaterOrEqual"})
_ARRANGE: Final = Rewrites(_stage("ARRANGE"), _TABLE)
_FUSE: Final = _stage("FUSE")
_SELECT: Final = Rewrites(_ARRANGE, _stage("CHECK"), _stage("SELECT"))
_BODIES: Final = by_body(OPERATORS.keys() - _SELECT.operators)
_MOST_TRIPS: Final = 2**30
"""Of a loop, whose counter is an int32."""
_INTEGERS: Final = IntegerTarget(
    has_bilinear=lambda axis: axis.unit <= 2048 and 1 / 256 <= axis.step < 8,
    averages_by_reciprocal=True,
)


LOWERED: Final = Rewrites(_BODIES, _SELECT, AS_QDQ).operators
"""The operators that have a rule."""


def write(
    model: ir.Model,
    state: Mapping[str | None, Array],
    ranges: elements.InputRanges,
    integer_ports: bool,
) -> bytes:
    """The file for a typed graph, which is used up. Its warnings are left in the model."""
    if not obstacles.has_usable_shapes(model.graph):
        obstacles.refuse(model.graph, LOWERED)
    elements.assume_ranges(model, ranges)
    if integer_ports:
        make_ports_integer(model, state)
    run_passes(
        model, [*without_doubles(LOWERED - {*OPERATORS}, "TOSA"), common.RemoveUnusedNodesPass()]
    )
    compute_in_integers(model, _INTEGERS)
    simplify(model)
    run_passes(model, [BYTE_TABLES])
    elements.assume_ports(model, state)
    arrange = [_BODIES, until_done(_ARRANGE), SIMPLIFYING, CancelTransposes(), SIMPLIFYING]
    for passes in (arrange, [_FUSE], [until_done(_SELECT), common.RemoveUnusedNodesPass()]):
        analyse(model, _MOST_TRIPS)
        run_passes(model, passes)
    model.meta.setdefault(WARNINGS_KEY, []).extend(elements.narrow(model))
    obstacles.refuse(model.graph, obstacles.FINISHED)
    elements.drop_idle_casts(model)
    return emit(model.graph, state)
