"""How often a loop runs, where counters alone decide that.

Sources state most counted loops as a condition on a variable. With the count, what a loop stacks
has a fixed size.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np
import onnx_ir as ir

from onnx_ferry.graphs.building.inference import attribute_values
from onnx_ferry.graphs.rewriting.evaluator import evaluate
from onnx_ferry.graphs.rewriting.inspection import original, standard_type
from onnx_ferry.graphs.types.families import ELEMENTWISE, RESHAPES
from onnx_ferry.graphs.types.tensor_type import FLOATS, Array, TensorType
from onnx_ferry.graphs.value import Value

_MOST_TRIPS: Final = 2**16


class Counters:
    """The scalars of a loop's body that follow from its constants and counters, on every trip."""

    def __init__(
        self,
        body: ir.Graph,
        parameters: Sequence[Value],
        initial: Sequence[Value],
        following: Sequence[Value],
    ) -> None:
        """The body takes the Loop's `parameters`, and makes the `following` state of them."""
        self._builder, self._carried = parameters[0].builder, len(initial)
        self._known: dict[ir.Value, Array] = {parameters[0].ir: np.arange(_MOST_TRIPS)}
        for start, x, y in zip(initial, parameters[2:], following, strict=True):
            if (first := _number(start)) is not None and (step := _step(x, y)) is not None:
                terms = np.full(_MOST_TRIPS, step)
                terms[0] = first
                with np.errstate(all="ignore"):
                    self._known[x.ir] = np.cumsum(terms, dtype=x.dtype)
        for node in body:
            if standard_type(node) in ELEMENTWISE or standard_type(node) in RESHAPES:
                self._follow(node)

    def _of(self, x: Value) -> Array | None:
        if (number := _number(x)) is not None:
            return np.broadcast_to(number, _MOST_TRIPS)
        return self._known.get(x.ir) if x.constant is None else None

    def trips(self, proceed: Value, most: int | None) -> int | None:
        """Of a loop that is entered, and goes on while `proceed` holds, up to `most` times."""
        if (flags := self._of(proceed)) is None:
            return None
        if not flags[:most].all():
            return int(flags.argmin()) + 1
        return most if most is not None and most <= _MOST_TRIPS else None

    def outputs(self, results: Sequence[Value], trips: int) -> dict[int, Array]:
        """By index, those of the Loop that are known: the last state, or the stack of a result."""
        found = {}
        for index, y in enumerate(results):
            if (numbers := self._of(y)) is not None and y.type.size == 1:
                stack = numbers[:trips].reshape(trips, *y.static_shape)
                found[index] = stack[-1] if index < self._carried else stack
        return found

    def _follow(self, node: ir.Node) -> None:
        given = node.inputs[:1] if node.op_type in RESHAPES else node.inputs
        inputs = [None if x is None else self._of(self._builder.lookup(x)) for x in given]
        if any(x is not None and known is None for x, known in zip(given, inputs, strict=True)):
            return
        y, opset = self._builder.lookup(node.outputs[0]), self._builder.opset
        types = [TensorType(y.dtype, (_MOST_TRIPS,))]
        if results := evaluate(node.op_type, inputs, attribute_values(node, opset), types):
            self._known[y.ir] = results[0]


def _number(x: Value) -> Array | None:
    if x.constant is None or x.constant.size != 1:
        return None
    return x.constant.reshape(()) if x.dtype.kind in "biu" or x.dtype in FLOATS else None


def _step(x: Value, y: Value) -> Array | None:
    """The constant that is added to `x` to make `y`."""
    if y.constant is not None or x.type.size != 1:
        return None
    if (result := original(y.ir)) is x.ir:
        return np.zeros((), x.dtype)
    node = result.producer()
    if node is None or standard_type(node) not in ("Add", "Sub"):
        return None
    a, b = (x.builder.lookup(original(item)) for item in node.inputs if item is not None)
    a, b = (b, a) if node.op_type == "Add" and b is x else (a, b)
    if a is not x or (step := _number(b)) is None:
        return None
    return step if node.op_type == "Add" else np.negative(step)
