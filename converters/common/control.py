"""Branches and loops whose bodies are source graphs, on tensors and compounds alike."""

from collections.abc import Callable, Sequence
from functools import partial

from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.converters.compounds import Compound
from onnx_ferry.converters.rules import Context
from onnx_ferry.converters.source import SourceGraph
from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building import control_flow
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.value import Value


def choose(
    context: Context,
    condition: Value,
    *arguments: Value,
    then_graph: SourceGraph,
    else_graph: SourceGraph,
) -> list[Value]:
    """A branch that is known not to run isn't lowered: it need not fit the shapes."""
    builder, condition = context.builder, condition.astype(bool)
    if (known := _truth(condition)) is not None:
        return context.lower_body(then_graph if known else else_graph, arguments)
    models: list[list[Value]] = []
    if any(map(_unsettled, arguments)):
        with control_flow.trial(builder):
            models = [context.lower_body(body, arguments) for body in (then_graph, else_graph)]

    def branch(body: SourceGraph) -> list[Value]:
        results = context.lower_body(body, arguments)
        for model in models:
            results = _settled(results, model)
        models.append(results)
        return _parts(results)

    parts = control_flow.cond(
        builder, condition, partial(branch, then_graph), partial(branch, else_graph)
    )
    _check_alike(*models[-2:])
    return _joined(models[-1], parts)


def repeat(
    context: Context,
    *arguments: Value,
    cond_graph: SourceGraph,
    body_graph: SourceGraph,
    captured: int = 0,
    stacked: int = 0,
) -> list[Value]:
    """The last values of all but the `captured` arguments, then the body's `stacked` outputs.

    What the body only passes on stays outside the loop, so that weights remain constants.
    """
    builder, count = context.builder, len(arguments) - captured
    if {len(cond_graph.inputs), len(body_graph.inputs)} != {len(arguments)}:
        raise FerryError(f"the body and the condition must take {count} values")
    if len(body_graph.outputs) != count + stacked or len(cond_graph.outputs) != 1:
        raise FerryError(f"the body must have {count} outputs, and the condition one")
    ports = zip(body_graph.inputs[:count], body_graph.outputs, strict=False)
    changed = [index for index, (given, result) in enumerate(ports) if given[1] != result[1]]

    def merged(state: Sequence[Value]) -> list[Value]:
        latest = dict(zip(changed, state, strict=False))
        return [latest.get(index, value) for index, value in enumerate(arguments)]

    def proceed(state: Sequence[Value]) -> Value:
        return context.lower_body(cond_graph, merged(state))[0].astype(bool)

    def step(state: Sequence[Value]) -> list[Value]:
        results = context.lower_body(body_graph, merged(state))
        return [*(results[index] for index in changed), *results[count:]]

    start = [x for index, x in enumerate(arguments) if index in changed]
    with control_flow.trial(builder):
        once = _truth(proceed(start)) and _truth(proceed(step(start))) is False
    if once:  # As a map over a batch of one is. Without the Loop, every size stays known.
        results = step(start)
        return [*merged(results)[:count], *(expand_dims(x, 0) for x in results[len(start) :])]

    start = _settled_by(builder, step, start)

    def body(iteration: Value, *parts: Value) -> list[Value]:
        results = step(_joined(start, parts))
        _check_alike(start, results[: len(start)])
        return _parts(results)

    initial = _parts(start)
    parts = control_flow.loop(
        builder, body, initial, condition=lambda *parts: proceed(_joined(start, parts))
    )
    return [*merged(_joined(start, parts))[:count], *parts[len(initial) :]]


def _settled_by(
    builder: Builder, step: Callable[[Sequence[Value]], list[Value]], state: list[Value]
) -> list[Value]:
    """A list that starts empty has no type until the body shows what it puts there."""
    while unsettled := sum(map(_unsettled, state)):
        with control_flow.trial(builder, [x.type for x in _parts(state)]) as parts:
            following = step(_joined(state, parts))
        state = _settled(state, following[: len(state)])
        if sum(map(_unsettled, state)) == unsettled:
            break
    return state


def _truth(flag: Value) -> bool | None:
    return None if flag.constant is None or flag.constant.size != 1 else bool(flag.constant.item())


def _unsettled(value: Value) -> bool:
    return isinstance(value, Compound) and not value.parts


def _settled(values: Sequence[Value], models: Sequence[Value]) -> list[Value]:
    if len(values) != len(models):
        raise FerryError(f"the branches give {len(models)} and {len(values)} values")
    return [
        x.settled_like(x.expected(model)) if isinstance(x, Compound) and not x.parts else x
        for x, model in zip(values, models, strict=True)
    ]


def _check_alike(first: Sequence[Value], second: Sequence[Value]) -> None:
    for a, b in zip(first, second, strict=True):
        if not (a.is_like(b) if isinstance(a, Compound) else b.is_tensor):
            other = "one of another size" if repr(a) == repr(b) else repr(b)
            raise FerryError(f"one value is {a!r} on one path, and {other} on another")


def _parts(values: Sequence[Value]) -> list[Value]:
    return [part for x in values for part in (x.parts if isinstance(x, Compound) else [x])]


def _joined(models: Sequence[Value], parts: Sequence[Value]) -> list[Value]:
    """Values of the kinds of `models`, from the first of `parts`."""
    rest = iter(parts)
    return [
        x.with_parts([next(rest) for _ in x.parts]) if isinstance(x, Compound) else next(rest)
        for x in models
    ]
