"""Running a recurrent cell along a sequence."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx_ferry.converters.common.operands import size_of
from onnx_ferry.converters.common.shaping import expand_dims
from onnx_ferry.converters.common.slicing import reverse
from onnx_ferry.graphs.building.control_flow import loop
from onnx_ferry.graphs.value import Value

Cell: TypeAlias = Callable[..., Sequence[Value]]
"""From one step's input and the state to the next state, whose first part is the step's output."""


def scan(
    cell: Cell,
    steps: Value,
    state: Sequence[Value],
    backwards: bool = False,
    mask: Value | None = None,
) -> list[Value]:
    """The outputs along the first axis, in the order of `steps`, and then the last state.

    Where `mask`, which has the same first axis, is false, a step leaves the state as it was.
    """
    builder, op, time = steps.builder, steps.builder.op, [0] if backwards else []
    sequences = [steps] if mask is None else [steps, mask]

    def advance(state: Sequence[Value], step: Value, counts: Value | None = None) -> list[Value]:
        pairs = zip(cell(step, *state), state, strict=True)
        return [new if counts is None else op.Where(counts, new, old) for new, old in pairs]

    if steps.shape[0] == 1:
        state = advance(state, *(op.Squeeze(x, [0]) for x in sequences))
        return [expand_dims(state[0], 0), *state]
    ordered = [reverse(x, time) for x in sequences]

    def body(index: Value, *state: Value) -> list[Value]:
        following = advance(state, *(op.Gather(x, index) for x in ordered))
        return [*following, following[0]]

    *last, outputs = loop(builder, body, state, size_of(steps, 0))
    return [reverse(builder.refine(outputs, (steps.shape[0], *outputs.shape[1:])), time), *last]
