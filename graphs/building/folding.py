"""A builder that computes at once whatever doesn't depend on the model's inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper

from onnx_ferry.graphs.building.builder import Builder
from onnx_ferry.graphs.building.meanings import MEANINGS
from onnx_ferry.graphs.operator import Operator
from onnx_ferry.graphs.rewriting.probing import evaluate
from onnx_ferry.graphs.types import shape_arithmetic
from onnx_ferry.graphs.types.tensor_type import BFLOAT16, STRING, Array, TensorType, static
from onnx_ferry.graphs.value import Value

# A folded result may outgrow its inputs by this many elements; larger ones stay nodes.
_MAX_GROWTH = 4096
# Likewise for all the given constants together, or a chain of Concats would double without end.
_MAX_TOTAL_GROWTH = 1 << 20
# Folding as a whole reads and writes this many times as much; later nodes stay, unless tiny.
_MAX_PASSES = 16
_RESHAPES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# Folding DequantizeLinear would undo a model's quantization; the others are random.
_NEVER_FOLDED = frozenset(
    {"Bernoulli", "DequantizeLinear", "Dropout", "Multinomial"}
    | {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
# The time and memory that these take can far exceed the size of their inputs and results.
_COSTLY = frozenset(
    {"Conv", "ConvInteger", "ConvTranspose", "Gemm", "LSTM", "MatMul", "MatMulInteger"}
    | {"AveragePool", "LRN", "MaxPool"}
)
# Where inference finds no size for one of these, it may be any.
_SIZED_BY_NUMBERS = frozenset({"ConstantOfShape", "Expand", "Pad", "Range", "Resize", "Tile"})


class FoldingBuilder(Builder):
    """Folds constants, and follows symbolic sizes through the arithmetic of shapes.

    Reshapes and transposes of a constant are views of it. Other nodes are folded by onnxruntime,
    so that folding never changes a result.
    """

    admits_meanings = True
    _given_elements = 0
    _folded_elements = 0

    def constant(self, data: npt.ArrayLike, name: str | None = None) -> Value:
        value = super().constant(data, name)
        self._given_elements += value.type.size or 0
        return value

    def apply(self, operator: Operator, inputs: Sequence[Value]) -> tuple[Value, ...]:
        if all(x.constant is not None or x.dims is not None for x in inputs):
            types = self._infer(operator, inputs)
            if all(result.size is not None for result in types) and self._worthwhile(inputs, types):
                return tuple(operator.body(inputs))
        return super().apply(operator, inputs)

    def add_standard(
        self, node: onnx.NodeProto, inputs: Sequence[Value | None], types: Sequence[onnx.TypeProto]
    ) -> tuple[Value, ...]:
        if not all(proto.tensor_type.elem_type for proto in types):
            return super().add_standard(node, inputs, types)
        results = [TensorType.from_proto(proto) for proto in types]
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if arrays := self._fold(node, inputs, attributes, results):
            self._folded_elements += sum(array.size for array in arrays)
            return tuple(self._adopt(array) for array in arrays)

        dims = shape_arithmetic.contents(node.op_type, inputs, attributes, results[0])
        if dims is not None and static(list(dims.flat)) is not None:
            return (self._adopt(dims.astype(results[0].dtype)),)
        outputs = super().add_standard(node, inputs, types)
        outputs[0].dims = dims
        if shape := shape_arithmetic.shape(node.op_type, inputs, attributes):
            self.refine(outputs[0], shape)
        return outputs

    def _fold(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Value | None],
        attributes: dict[str, Any],
        results: Sequence[TensorType],
    ) -> list[Array] | None:
        given = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
        arrays = {name: x.constant for name, x in given.items() if x.constant is not None}
        if len(arrays) < len(given) or node.op_type in _NEVER_FOLDED | _COSTLY:
            return None
        if not self._affordable(list(arrays.values())):
            return None
        if node.op_type == "Transpose":
            return [arrays[node.input[0]].transpose(attributes.get("perm"))]
        if node.op_type in _RESHAPES and (shape := static(results[0].shape)) is not None:
            return [arrays[node.input[0]].reshape(shape)]
        if node.op_type == "Cast" and BFLOAT16 in (arrays[node.input[0]].dtype, results[0].dtype):
            pair = {arrays[node.input[0]].dtype, results[0].dtype}
            if pair == {BFLOAT16, np.dtype(np.float32)}:  # Python gets no bfloat16 from a session.
                return [arrays[node.input[0]].astype(results[0].dtype)]
        if any(result.dtype in (BFLOAT16, STRING) or result.shape is None for result in results):
            return None
        unbounded = node.op_type in _SIZED_BY_NUMBERS and results[0].size is None
        if unbounded or not self._worthwhile(list(given.values()), results):
            return None
        self._folded_elements += sum(array.size for array in arrays.values())
        if "nan" in attributes and any(np.isnan(array).any() for array in arrays.values()):
            return None
        standard = [item for item in node.attribute if item.name not in MEANINGS]
        plain = onnx.NodeProto(
            op_type=node.op_type, input=node.input, output=node.output, attribute=standard
        )
        return evaluate(plain, arrays, self.opset)

    def _affordable(self, inputs: Sequence[Array]) -> bool:
        if any(array.dtype == STRING for array in inputs):  # An element may have any length.
            return False
        budget = _MAX_PASSES * (self._given_elements + _MAX_TOTAL_GROWTH)
        return self._folded_elements <= budget or sum(x.size for x in inputs) <= _MAX_GROWTH

    def _worthwhile(self, inputs: Sequence[Value], results: Sequence[TensorType]) -> bool:
        produced = sum(result.size or 0 for result in results)
        consumed = sum(x.type.size or 0 for x in inputs)
        return produced <= min(consumed + _MAX_GROWTH, self._given_elements + _MAX_TOTAL_GROWTH)
