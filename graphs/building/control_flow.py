"""If and Loop nodes whose bodies are traced from Python functions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.types.tensor_type import TensorType, type_name, unite_shapes
from onnx_ferry.graphs.value import Operand, Value

Body: TypeAlias = Callable[..., Operand | Sequence[Operand]]

_FLAG = TensorType(np.dtype(np.bool_), ())
_COUNT = TensorType(np.dtype(np.int64), ())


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

    The body returns the next state, then any values to stack over the iterations.
    """
    if count is None and condition is None:
        raise FerryError("a loop needs a count, a condition or both")

    def proceed(state: Sequence[Value]) -> Value:
        flag = np.True_ if condition is None else condition(*state)
        return _scalar(builder, flag, _FLAG, "a loop's condition")

    start = [builder.value(operand) for operand in initial]
    limit = None if count is None else _scalar(builder, count, _COUNT, "a loop's count")
    inputs = [limit, proceed(start), *start]
    carried = [value.type for value in start]
    while True:  # Trace again, with less assumed, while the body changes a shape.
        with builder.subgraph("body", [_COUNT, _FLAG, *carried]) as (graph, parameters):
            results = _values(builder, body(parameters[0], *parameters[2:]))
            state = results[: len(carried)]
            widened = _unite(carried, [x.type for x in state], "a loop's state and its body")
            if widened == carried:
                _close(builder, graph, [proceed(state), *results])
                break
        _discard(graph)
        carried = widened
    fixed = None if limit is None or condition is not None else limit.constant
    turns = None if fixed is None else max(fixed.item(), 0)
    stacked = [
        TensorType(x.dtype, None if x.type.shape is None else (turns, *x.shape))
        for x in results[len(carried) :]
    ]
    used = [None if value is None else builder.use(value) for value in inputs]
    node = ir.node("Loop", used, {"body": graph}, num_outputs=len(results))
    return builder.append(node, carried + stacked)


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
