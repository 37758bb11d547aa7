"""Functions that are written once, on graph values, and take arrays too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_ferry.errors import FerryError
from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.inference import Call
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.rewriting.evaluator import evaluate
from onnx_ferry.graphs.types.tensor_type import DType, TensorType, as_array, static
from onnx_ferry.graphs.value import Operand, Value


class _EagerBuilder(Builder):
    """Adds no node, but computes each: a standard one by the evaluator, ours by its kernel."""

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> tuple[Value, ...]:
        assert callable(operator)
        return tuple(map(self._adopt, operator(*(x.constant for x in inputs))))

    def add_standard(self, call: Call, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        types = [x for x in call.types if isinstance(x, TensorType)]
        if all(x.size == 0 for x in types):
            return tuple(self._adopt(np.empty(static(x.shape) or (), x.dtype)) for x in types)
        arrays = [None if x is None else x.constant for x in inputs]
        if (results := evaluate(call.op_type, arrays, call.values, types)) is None:
            # Inside `checked`, the prefix is its message.
            raise FerryError(self._prefix[:-1] or f"{call.op_type} is undefined for these arrays")
        return tuple(map(self._adopt, results))


def as_values(*operands: Operand) -> list[Value]:
    """Values of the graph that any of them belongs to. If none does, nodes compute at once."""
    for operand in operands:
        if isinstance(operand, Value):
            return [operand.builder.value(x) for x in operands]
    builder = _EagerBuilder("arrays")
    return [builder._adopt(as_array(np.asarray(x))) for x in operands]


def result(value: Value) -> Any:
    """What the caller of `as_values` returns: a graph's value, or else a new array."""
    return np.array(value.constant) if isinstance(value.builder, _EagerBuilder) else value


def cast(x: Any, dtype: DType) -> Any:
    """A graph value or an array. Like a node, it warns of no overflow."""
    if isinstance(x, Value):
        return x.astype(dtype)
    with np.errstate(all="ignore"):
        return x.astype(dtype, copy=False)
