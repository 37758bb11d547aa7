"""If and Loop, for a target whose control flow has a condition, a body and nothing else."""

import functools
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.builder import set_type
from onnx_ferry.graphs.rewriting.editor import Node
from onnx_ferry.graphs.rewriting.inspection import original
from onnx_ferry.graphs.rewriting.range_analysis import range_of
from onnx_ferry.graphs.types.ranges import Range, assume
from onnx_ferry.graphs.types.tensor_type import TensorType
from onnx_ferry.graphs.value import Value

MOST_TRIPS: Final = 2**31 - 1


class Carried(NamedTuple):
    """A further part of a loop's state, such as what it has stacked so far."""

    initial: Value
    type: TensorType
    following: Callable[[Value, Value, Sequence[Value]], Value]
    """From its value, the turn's number, and the body's result for each output of the Loop."""


class While(NamedTuple):
    initial: list[Value]
    """The turn's number, the Loop's own state, the further parts, and perhaps a flag."""
    types: list[TensorType]
    bodies: dict[str, ir.Graph]
    """They still read from around them."""


def taken_branches(node: Node) -> dict[str, ir.Graph]:
    for y in node.outputs:
        range_of(y)  # While it has them.
    return {f"{x}_graph": _taken(node, f"{x}_branch") for x in ("then", "else")}


def as_while(node: Node, extra: Sequence[Carried]) -> While:
    """The Loop gives up its body."""
    builder, body, (count, flag, *_) = node.builder, _taken(node, "body"), node.inputs
    if count is not None and range_of(count).low > MOST_TRIPS:  # Exporters say so for no limit.
        count = None
    turn, proceeds, *state = map(builder.lookup, body.inputs)
    again, *results = map(builder.lookup, body.outputs)
    initial = [builder.constant(np.int64(0)), *node.operands[len(node.operands) - len(state) :]]
    initial += [item.initial for item in extra]
    types = [*(x.type for x in (turn, *state)), *(item.type for item in extra)]
    assert flag is not None
    always = flag.constant and builder.lookup(original(again.ir)).constant
    has_flag = count is None or not always or bool(proceeds.ir.uses())
    if has_flag:
        initial, types = [*initial, flag], [*types, proceeds.type]

    with builder.subgraph("condition", types) as (condition, parameters):
        number = assume(parameters[0], range_of(turn) + Range(0, 1))
        tests = [parameters[-1]] * has_flag + ([] if count is None else [number < count])
        condition.outputs.append(builder.copy(functools.reduce(builder.op.And, tests)).ir)

    builder.open_graphs.append(body)
    del body.inputs[1]
    following = [turn + 1, *results[: len(state)]]
    for index, item in enumerate(extra):
        body.inputs.append(port := ir.Value(name=f"{body.name}:extra{index}"))
        set_type(port, item.type)
        following.append(item.following(builder.lookup(port), turn, results))
    body.inputs.extend([proceeds.ir] * has_flag)
    body.outputs.clear()
    body.outputs.extend(y.ir for y in (*following, *[again] * has_flag))
    builder.open_graphs.pop()
    return While(initial, types, {"cond_graph": condition, "body_graph": body})


def _taken(node: Node, name: str) -> ir.Graph:
    """A body that the old node gives up, so that it outlives that."""
    return node.ir.attributes.pop(name).as_graph()
