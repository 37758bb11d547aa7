"""A builder that computes at once whatever doesn't depend on the model's inputs."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.inference import Call
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.rewriting.evaluator import evaluate
from onnx_ferry.graphs.types import shape_arithmetic
from onnx_ferry.graphs.types.families import RESHAPES, SELECTIONS
from onnx_ferry.graphs.types.quantization import Quantization
from onnx_ferry.graphs.types.tensor_type import STRING, Array, TensorType, static
from onnx_ferry.graphs.value import Value

# A folded result may outgrow its inputs by this many elements; larger ones stay nodes.
_MAX_GROWTH = 4096
# Likewise for all the given constants together, or a chain of Concats would double without end.
_MAX_TOTAL_GROWTH = 1 << 20
# Folding as a whole reads and writes this many times as much; later nodes stay, unless tiny.
_MAX_PASSES = 16
_VIEWS = RESHAPES | {"Transpose"}
_MOVES = _VIEWS | SELECTIONS
# Where inference finds no size for one of these, it may be any.
_SIZED_BY_NUMBERS = frozenset({"ConstantOfShape", "Expand", "Pad", "Range", "Resize", "Tile"})


class FoldingBuilder(Builder):
    """Folds constants, and follows symbolic sizes through the arithmetic of shapes.

    Reshapes and transposes of a constant are views of it. Our operators fold through their
    portable bodies. Integers that are only moved keep their quantization.
    """

    admits_semantics = folds = True
    _given_elements = 0
    _folded_elements = 0

    def constant(self, data: npt.ArrayLike, name: str | None = None) -> Value:
        value = super().constant(data, name)
        self._given_elements += value.type.size or 0
        return value

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> tuple[Value, ...]:
        outputs = self._apply(operator, inputs)
        rank = len(inputs[0].type.shape or ()) if inputs and inputs[0].is_quantized else 0
        if rank and (perm := operator.permutation(rank)):
            outputs[0].quantization = _moved(inputs[0], outputs[0], "Transpose", perm)
        return outputs

    def add_standard(self, call: Call, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        outputs = self._add_standard(call, inputs)
        if call.op_type in _MOVES and inputs[0] is not None and inputs[0].is_quantized:
            for y in outputs:
                y.quantization = _moved(inputs[0], y, call.op_type, call.values.get("perm"))
        return outputs

    def _apply(self, operator: Operator, inputs: Sequence[Value]) -> tuple[Value, ...]:
        if operator.has_body and all(x.constant is not None or x.dims is not None for x in inputs):
            types = self._infer(operator, inputs)
            if all(result.size is not None for result in types) and self._worthwhile(inputs, types):
                with self.own_code():
                    return tuple(operator.body(inputs))
        return super().apply(operator, inputs)

    def _add_standard(self, call: Call, inputs: Sequence[Value | None]) -> tuple[Value, ...]:
        results = [result for result in call.types if isinstance(result, TensorType)]
        if len(results) < len(call.types) or not all(x is None or x.is_tensor for x in inputs):
            return super().add_standard(call, inputs)
        if arrays := self._fold(call, inputs, results):
            self._folded_elements += sum(array.size for array in arrays)
            return tuple(self._adopt(array) for array in arrays)

        dims = shape_arithmetic.contents(call.op_type, inputs, call.values, results[0])
        if dims is not None and static(list(dims.flat)) is not None:
            return (self._adopt(dims.astype(results[0].dtype)),)
        outputs = super().add_standard(call, inputs)
        outputs[0].dims = dims
        if shape := shape_arithmetic.shape(call.op_type, inputs, call.values):
            self.refine(outputs[0], shape)
        return outputs

    def _fold(
        self, call: Call, inputs: Sequence[Value | None], results: Sequence[TensorType]
    ) -> list[Array] | None:
        given = [x for x in inputs if x is not None]
        arrays = [x.constant for x in given if x.constant is not None]
        if len(arrays) < len(given) or not self._affordable(arrays):
            return None
        if "nan" in call.values and any(np.isnan(array).any() for array in arrays):
            return None
        unbounded = call.op_type in _SIZED_BY_NUMBERS and results[0].size is None
        if call.op_type not in _VIEWS:
            if unbounded or not self._worthwhile(given, results):
                return None
            self._folded_elements += sum(array.size for array in arrays)
        operands = [None if x is None else x.constant for x in inputs]
        return evaluate(call.op_type, operands, call.values, results)

    def _affordable(self, inputs: Sequence[Array]) -> bool:
        if any(array.dtype == STRING for array in inputs):  # An element may have any length.
            return False
        budget = _MAX_PASSES * (self._given_elements + _MAX_TOTAL_GROWTH)
        return self._folded_elements <= budget or sum(x.size for x in inputs) <= _MAX_GROWTH

    def _worthwhile(self, inputs: Sequence[Value], results: Sequence[TensorType]) -> bool:
        produced = sum(result.size or 0 for result in results)
        consumed = sum(x.type.size or 0 for x in inputs)
        return produced <= min(consumed + _MAX_GROWTH, self._given_elements + _MAX_TOTAL_GROWTH)


def _moved(x: Value, y: Value, op_type: str, perm: Sequence[int] | None) -> Quantization | None:
    """Scales by channel follow their axis, where it stays whole."""
    if (record := x.quantization) is None or record.channels == 1:
        return record
    if op_type == "Transpose":
        return record.transposed(perm or range(x.ndim)[::-1])
    old, new = static(x.type.shape), static(y.type.shape)
    return record.reshaped(old, new) if op_type in RESHAPES and old and new else None
