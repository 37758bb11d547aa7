"""If and Loop nodes whose bodies are traced from Python functions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.rewriting.inspection import all_nodes, dependencies, shape_of
from onnx_ferry.graphs.types.tensor_type import TensorType, static, type_name, unite_shapes
from onnx_ferry.graphs.value import Operand, Value

Body: TypeAlias = Callable[..., Operand | Sequence[Operand]]

_FLAG = TensorType(np.dtype(np.bool_), ())
_COUNT = TensorType(np.dtype(np.int64), ())
_MOST_UNROLLED = 2**14
"""Nodes, of one loop."""


def cond(builder: Builder, condition: Operand, then: Body, otherwise: Body) -> tuple[Value, ...]:
    """Add an If node: the results of `then()` where `condition` holds, else of `otherwise()`."""
    flag = _scalar(builder, condition, _FLAG, "an If's condition")
    branches, results = {}, []
    for name, branch in (("then_branch", then), ("else_branch", otherwise)):
        with builder.subgraph(name) as (graph, _):
            results.append(_close(builder, graph, _values(builder, branch())))
        branches[name] = graph
    types = _unite(results[0], results[1], "the two branches")
    node = ir.node("If", [builder.use(flag)], branches, num_outputs=len(types))
    return builder.append(node, types)


def loop(
    builder: Builder,
    body: Body,
    initial: Sequence[Operand],
    count: Operand | None = None,
    condition: Callable[..., Operand] | None = None,
) -> tuple[Value, ...]:
    """Add a Loop node that runs `body(iteration, *state)` while `condition(*state)` holds.

    The body returns the next state, then any values to stack over the iterations. A source's
    condition that only counts becomes a count.
    """
    if count is None and condition is None:
        raise FerryError("a loop needs a count, a condition or both")

    def proceed(state: Sequence[Value]) -> Value:
        flag = np.True_ if condition is None else condition(*state)
        return _scalar(builder, flag, _FLAG, "a loop's condition")

    start = [builder.value(operand) for operand in initial]
    limit = None if count is None else _scalar(builder, count, _COUNT, "a loop's count")
    flag, carried = proceed(start), [value.type for value in start]
    most = None if limit is None or limit.constant is None else max(limit.constant.item(), 0)
    turns, foreseen = most if condition is None else None, {}
    is_entered = flag.constant and (most or limit is None)
    while True:  # Trace again, with less assumed, while the body changes a shape.
        with builder.subgraph("body", [_COUNT, _FLAG, *carried]) as (graph, parameters):
            results = _values(builder, body(parameters[0], *parameters[2:]))
            state = results[: len(carried)]
            widened = _unite(carried, [x.type for x in state], "a loop's state and its body")
            if widened == carried:
                again = proceed(state)
                if condition and is_entered and builder.folds:
                    from onnx_ferry.graphs.building.trips import Counters  # Its imports lead here.

                    counters = Counters(graph, parameters, start, state)
                    if turns := counters.trips(again, most):
                        limit, again = builder.constant(np.int64(turns)), flag
                        foreseen = counters.outputs(results, turns)
                _close(builder, graph, [again, *results])
                break
        _discard(graph)
        carried = widened
    if turns and builder.unrolls and _only_unrolling_fixes(graph, start, turns):
        _discard(graph)
        return _unrolled(builder, body, start, turns)
    stacked = [
        TensorType(x.dtype, None if x.type.shape is None else (turns, *x.type.shape))
        for x in results[len(carried) :]
    ]
    used = [None if value is None else builder.use(value) for value in (limit, flag, *start)]
    node = ir.node("Loop", used, {"body": graph}, num_outputs=len(results))
    outputs = enumerate(builder.append(node, carried + stacked))
    return tuple(builder.constant(foreseen[i]) if i in foreseen else y for i, y in outputs)


def _only_unrolling_fixes(body: ir.Graph, start: Sequence[Value], turns: int) -> bool:
    """Whether a loop of fixed operands has sizes that change from trip to trip, and is short."""
    nodes = all_nodes(body)
    outer = [x for node in body for x in dependencies(node) if x.graph is not body]

    def is_fixed(x: ir.Value) -> bool:
        return static(shape_of(x)) is not None

    return (
        turns * len(nodes) <= _MOST_UNROLLED
        and all(map(is_fixed, (*outer, *(x.ir for x in start if x.constant is None))))
        and not all(is_fixed(y) for node in nodes for y in node.outputs)
    )


def _unrolled(
    builder: Builder, body: Body, state: Sequence[Value], turns: int
) -> tuple[Value, ...]:
    rows = []
    for turn in range(turns):
        results = _values(builder, body(builder.constant(np.int64(turn)), *state))
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return (*state, *stacks(rows))


def stacks(rows: Iterable[Sequence[Value]]) -> list[Value]:
    """A loop's stacked outputs, from what each trip gave."""
    columns = ([x.builder.op.Unsqueeze(x, [0]) for x in xs] for xs in zip(*rows, strict=True))
    return [column[0].builder.op.Concat(*column, axis=0) for column in columns]


@contextmanager
def trial(builder: Builder, parameters: Sequence[TensorType] = ()) -> Iterator[list[Value]]:
    """What is built inside is thrown away, once it has shown its types and constants."""
    with builder.subgraph("trial", parameters) as (graph, values):
        yield values
    _discard(graph)


def _values(builder: Builder, results: Operand | Sequence[Operand]) -> list[Value]:
    operands: Sequence[Any] = results if isinstance(results, (list, tuple)) else [results]
    if not operands:
        raise FerryError("an If or Loop body must return at least one value")
    return [builder.value(operand) for operand in operands]


def _close(builder: Builder, graph: ir.Graph, results: Sequence[Value]) -> list[TensorType]:
    graph.outputs.extend(builder.copy(value).ir for value in results)
    return [value.type for value in results]


def _discard(graph: ir.Graph) -> None:
    """Release the outer values that an abandoned body uses."""
    for node in graph.all_nodes():
        node.resize_inputs(0)


def _scalar(builder: Builder, operand: Operand, wanted: TensorType, role: str) -> Value:
    value = builder.value(operand)
    if value.dtype.kind != wanted.dtype.kind or value.type.size not in (1, None):
        raise FerryError(f"{role} must be one {wanted.dtype}, got {value.type}")
    value = value.astype(wanted.dtype)
    return value if value.type.shape == () else value.reshape([])


def _unite(
    first: Sequence[TensorType], second: Sequence[TensorType], role: str
) -> list[TensorType]:
    names = [[type_name(item.dtype) for item in side] for side in (first, second)]
    if names[0] != names[1]:
        raise FerryError(f"{role} must have the same types, got {names[0]} and {names[1]}")
    return [
        TensorType(a.dtype, unite_shapes(a.shape, b.shape))
        for a, b in zip(first, second, strict=True)
    ]
