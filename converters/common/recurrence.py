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


def scan(cell: Cell, steps: Value, state: Sequence[Value], backwards: bool = False) -> list[Value]:
    """The outputs along the first axis, in the order of `steps`, and then the last state."""
    builder, time = steps.builder, [0] if backwards else []
    if steps.shape[0] == 1:
        state = cell(builder.op.Squeeze(steps, [0]), *state)
        return [expand_dims(state[0], 0), *state]
    ordered = reverse(steps, time)

    def body(index: Value, *state: Value) -> list[Value]:
        following = cell(builder.op.Gather(ordered, index), *state)
        return [*following, following[0]]

    *last, outputs = loop(builder, body, state, size_of(steps, 0))
    return [reverse(builder.refine(outputs, (steps.shape[0], *outputs.shape[1:])), time), *last]
