"""Writing the middle graph as a TOSA 1.0 flatbuffer.

1. `ARRANGE` rules turn layers into TOSA's channels-last operators between transposes. What TOSA
   lacks comes from the table of decompositions.
2. The planner cancels those transposes.
3. `FUSE` rules find the operators that ONNX needs several nodes for, and `SELECT` rules lower the
   rest, once `CHECK` rules have refused what needs 64 bits. Any rule may build standard nodes,
   which are lowered in turn.
4. int64 narrows, the graph is checked, and the emitter writes it.
"""

import importlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

import onnx_ir as ir
from onnx_ir.passes import common

from onnx_ferry.converters.tosa.writer import elements, obstacles
from onnx_ferry.converters.tosa.writer.emitter import emit
from onnx_ferry.converters.tosa.writer.instructions import Lowerings
from onnx_ferry.graphs.decompositions import DECOMPOSITIONS
from onnx_ferry.graphs.rewriting.doubles import MULTIPLY_ADD, in_float32
from onnx_ferry.graphs.rewriting.driver import Rewrites, run_passes
from onnx_ferry.graphs.rewriting.editor import WARNINGS_KEY, Node
from onnx_ferry.graphs.rewriting.range_analysis import analyse
from onnx_ferry.graphs.rewriting.targets import add_decompositions
from onnx_ferry.graphs.rewriting.transposes import CancelTransposes
from onnx_ferry.graphs.types.tensor_type import Array
from onnx_ferry.graphs.value import Value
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


def _stage(name: str) -> Rewrites:
    """The tables of this name, from each file that has one."""
    files = (importlib.import_module(f"{__name__}.{file}") for file in _FILES)
    return Rewrites(*(getattr(file, name) for file in files if hasattr(file, name)))


_TABLE: Final = Lowerings()
add_decompositions(_TABLE, DECOMPOSITIONS.keys() - {"GreaterOrEqual"})
_ARRANGE: Final = Rewrites(_stage("ARRANGE"), _TABLE)
_FUSE: Final = _stage("FUSE")
_SELECT: Final = Rewrites(_ARRANGE, _stage("CHECK"), _stage("SELECT"))
_BODIES: Final = Lowerings()
_MOST_ROUNDS: Final = 16
_MOST_TRIPS: Final = 2**30
"""Of a loop, whose counter is an int32."""
_INTEGERS: Final = IntegerTarget(
    has_bilinear=lambda axis: axis.unit <= 2048 and 1 / 256 <= axis.step < 8,
    averages_by_reciprocal=True,
)


@_BODIES.add(*OPERATORS.keys() - _SELECT.operators)
def _by_body(node: Node) -> Sequence[Value]:
    """For an operator of ours that TOSA has nothing like."""
    assert node.operator is not None
    return node.operator.body(node.operands)


LOWERED: Final = Rewrites(_BODIES, _SELECT, AS_QDQ).operators
"""The operators that have a rule."""

_DOUBLES: Final = Lowerings()
_DOUBLES.add(*filter(None, LOWERED - {*OPERATORS, "If", "Loop"}))(
    partial(in_float32, target="TOSA")
)


def write(
    model: ir.Model,
    state: Mapping[str | None, Array],
    ranges: elements.InputRanges,
    integer_ports: bool,
) -> tuple[bytes, list[str]]:
    """The file for a typed graph, which is used up, and the warnings that go with it."""
    if not obstacles.has_usable_shapes(model.graph):
        obstacles.refuse(model.graph, LOWERED)
    elements.assume_ranges(model, ranges)
    if integer_ports:
        make_ports_integer(model, state)
    run_passes(model, [MULTIPLY_ADD, _DOUBLES, common.RemoveUnusedNodesPass()])
    compute_in_integers(model, _INTEGERS)
    simplify(model)
    run_passes(model, [BYTE_TABLES])
    elements.assume_ports(model, state)
    arrange = [_BODIES, _until_done(_ARRANGE), SIMPLIFYING, CancelTransposes(), SIMPLIFYING]
    for passes in (arrange, [_FUSE], [_until_done(_SELECT), common.RemoveUnusedNodesPass()]):
        analyse(model, _MOST_TRIPS)
        run_passes(model, passes)
    changed_ports = elements.narrow(model)
    obstacles.refuse(model.graph, obstacles.FINISHED)
    elements.drop_idle_casts(model)
    warnings = dict.fromkeys([*model.meta.get(WARNINGS_KEY, ()), *changed_ports])
    return emit(model.graph, state), list(warnings)


def _until_done(rules: Rewrites) -> ir.passes.PassBase:
    """A rule doesn't see the nodes that it made until the next round."""
    return ir.passes.PassManager([rules], steps=_MOST_ROUNDS)
